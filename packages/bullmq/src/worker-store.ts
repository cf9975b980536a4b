import { endsWithin } from 'nestjs-async/internal';
import type { Payload } from 'nestjs-async/internal/codec';
import type {
  Claim,
  ClaimPatch,
  ClaimRequest,
  Heartbeat,
  JobKind,
  OutcomeCount,
  Revision,
  Settlement,
  Watcher,
  WorkerInfo,
  WorkerStore,
} from 'nestjs-async/internal/engine';
import { BATCH } from './lua/prelude.js';
import { fromLua, parseKind, toText, type LuaList } from './lua/scripts.js';
import { Poller, type PollResult } from './poller.js';
import type { Registry } from './registry.js';
import { scriptBatchesOf, type Store } from './store.js';
import { toScriptKeys } from './writer.js';

/** For work that another process can do just as well, so a silent Redis holds up no shutdown. */
export const CLOSING_WAIT = 500;

/** Past this many, the kinds of a queue that have no due jobs are forgotten. */
const KINDS_KEPT = 200;

interface RedisClaim extends Claim {
  /** Tells the job from a later one with its id. */
  readonly created: string;
}

interface ClaimedJob
  extends
    Pick<RedisClaim, 'id' | 'name' | 'created'>,
    Partial<Omit<Claim, 'call' | 'id' | 'name'>> {
  readonly call: string;
  readonly hasLapsed?: boolean;
}

interface Claimed {
  readonly jobs: LuaList<ClaimedJob>;
  /** Given in place of jobs, if the request lacked one of them. */
  readonly kinds?: string[];
  readonly hasMore?: boolean;
  readonly opensIn?: number;
}

/** The token is text, because cjson keeps only 14 digits of a number. */
export function referenceTo({ id, token }: Settlement['claim']): { id: string; token: string } {
  return { id, token: String(token) };
}

export class RedisWorkerStore implements WorkerStore {
  /** By queue, the kinds that Redis has named. `canRun` is asked about them at each claim. */
  readonly #kinds = new Map<string, Map<string, JobKind>>();
  #watcher: Watcher | undefined;
  #poller: Poller | undefined;

  constructor(
    private readonly store: Store,
    private readonly registry: Registry,
  ) {
    registry.onClaimsChanged = () => this.#watcher?.onClaimsChanged();
  }

  heartbeat(worker: WorkerInfo, outcomes: readonly OutcomeCount[]): Promise<Heartbeat> {
    return this.registry.heartbeat(worker, outcomes);
  }

  evict(worker: string, silentFor: number): Promise<void> {
    return this.store.run('evict', { worker, silentFor });
  }

  async watch(watcher: Watcher): Promise<void> {
    await this.unwatch();
    this.#watcher = watcher;
    this.#poller = new Poller(this.store, watcher);
    await this.#poller.start();
  }

  async unwatch(): Promise<void> {
    const poller = this.#poller;
    this.#poller = undefined;
    if (poller) await endsWithin(CLOSING_WAIT, poller.stop());
  }

  async catchUp(): Promise<void> {
    let result: PollResult;
    do result = await this.store.run('poll', { withDelayedKinds: true });
    while (result.hasMore);
    this.#poller?.tell(result);
  }

  async claim({ queue, token, limit, freeSlots }: ClaimRequest): Promise<Claim[]> {
    const worker = this.registry.id;
    if (worker === undefined) throw new Error('A worker must send a heartbeat before it claims.');
    const claims: Claim[] = [];
    let answer: Claimed;
    do {
      answer = await this.store.run<Claimed>('claim', {
        ...{ queue, worker, token: String(token), kinds: this.#verdicts(queue) },
        limit: Math.min(limit - claims.length, BATCH),
        freeSlots: freeSlots - claims.length,
      });
      if (answer.kinds) this.#learn(queue, answer.kinds);
      const jobs = fromLua(answer.jobs);
      for (const job of jobs) claims.push(toClaim(job, queue, token, claims.length < freeSlots));
      // A short batch of large jobs is enough once the slots are filled.
      if (jobs.length < BATCH && claims.length >= Math.max(freeSlots, 1)) break;
    } while ((answer.kinds ?? answer.hasMore) && claims.length < limit);

    if (answer.hasMore && claims.length < limit) this.#poller?.pollIn(0);
    if (answer.opensIn !== undefined) this.#poller?.pollIn(answer.opensIn);
    return claims;
  }

  start(claims: readonly Claim[]): Promise<boolean[]> {
    return this.store.runForEach('start', claims.map(referenceTo));
  }

  async save(patches: readonly ClaimPatch[]): Promise<void> {
    const inputs = patches.map(({ claim, startedAt, isAlone, progress }) => ({
      ...referenceTo(claim),
      ...{ startedAt, isAlone, progress: toText(progress) },
    }));
    await this.store.runForEach('patch', inputs, ({ progress }) => progress?.length ?? 0);
  }

  settle(settlements: readonly Settlement[]): Promise<boolean[]> {
    const inputs = settlements.map((settlement) => ({
      id: settlement.claim.id,
      created: (settlement.claim as RedisClaim).created,
      token: String(settlement.claim.token),
      state: settlement.state,
      keep: settlement.keep,
      delay: settlement.delay,
      suspension: settlement.suspension,
      spendsAttempt: settlement.spendsAttempt,
      resetsCrashes: settlement.resetsCrashes,
      holdsRate: settlement.holdsRate,
      givesWay: settlement.givesWay,
      recovered: settlement.recovered || undefined,
      progress: toText(settlement.progress),
      result: toText(settlement.result),
      attempt: toText(settlement.attempt),
      error: toText(settlement.error),
      errorName: settlement.error?.name,
    }));
    return this.store.runForEach('settle', inputs, ({ result }) => result?.length ?? 0);
  }

  async jobsOf(kind: JobKind, limit: number): Promise<{ id: string; call: Payload }[]> {
    const input = { kind, limit: Math.min(limit, BATCH) };
    const jobs = await this.store.run<LuaList<{ id: string; call: string }>>('jobsOf', input);
    return fromLua(jobs).map(({ id, call }) => ({ id, call: JSON.parse(call) as Payload }));
  }

  async revise(kind: JobKind, all: readonly Revision[]): Promise<void> {
    for (const batch of scriptBatchesOf(all)) {
      const revisions = batch.map(({ keys, priority = 0, ...rest }) => ({
        ...rest,
        ...toScriptKeys(keys),
        priority,
      }));
      await this.store.run('revise', { kind, revisions });
    }
  }

  #verdicts(queue: string): Record<string, boolean> {
    const verdicts: Record<string, boolean> = {};
    for (const [text, kind] of this.#kinds.get(queue) ?? []) {
      verdicts[text] = this.#watcher?.canRun(kind) ?? true;
    }
    return verdicts;
  }

  #learn(queue: string, texts: readonly string[]): void {
    const known = this.#kinds.get(queue);
    const kinds =
      known && known.size < KINDS_KEPT + texts.length ? known : new Map<string, JobKind>();
    for (const text of texts) kinds.set(text, parseKind(text));
    this.#kinds.set(queue, kinds);
  }
}

function toClaim(job: ClaimedJob, queue: string, token: number, isStarted: boolean): RedisClaim {
  return {
    id: job.id,
    created: job.created,
    token,
    queue,
    name: job.name,
    call: JSON.parse(job.call) as Payload,
    priority: job.priority ?? 0,
    attempt: job.attempt ?? 1,
    crashes: job.crashes ?? 0,
    loneCrashes: job.loneCrashes ?? 0,
    scheduledFor: job.scheduledFor,
    isStarted,
    mustAsk: !isStarted && job.hasLapsed === true,
    hasHistory: job.hasHistory,
  };
}
