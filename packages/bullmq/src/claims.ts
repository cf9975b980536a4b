import { randomBytes } from 'node:crypto';
import type { Payload } from 'nestjs-async/internal/codec';
import type {
  Claim,
  ClaimPatch,
  ClaimStatus,
  Settlement,
  Watcher,
} from 'nestjs-async/internal/engine';
import type { FetchedTicket } from './fetcher.js';
import { BATCH } from './lua/prelude.js';
import { fromLua, wellFormed, type LuaList } from './lua/scripts.js';
import { scriptBatchesOf, type Store } from './store.js';

/** With the poll, a killed worker's job runs again within 10 s. */
export const LEASE_DURATION = 8000;

/** For how many milliseconds one `claim` may look past jobs that cannot run. */
const LONGEST_SEARCH = 1000;

/** Parked jobs that need the same method, classes and limits. */
export interface Lane {
  readonly lane: string;
  readonly name: string;
  readonly classes?: string[];
  /** How many of them their limits let start now. */
  readonly room: number;
  /** The milliseconds until their rate limit lets one start. */
  readonly opensIn?: number;
}

export interface Backlog {
  /** The waiting jobs that are not parked. */
  readonly ready: number;
  readonly lanes: LuaList<Lane>;
}

type Worker = Pick<Watcher, 'canRun' | 'onJobs'>;
type TakenJob = Pick<Claim, 'id' | 'name' | 'priority' | 'attempt'> &
  Partial<Omit<Claim, 'call'>> & { readonly call: string };

interface TokenClaim extends Claim {
  readonly token: string;
}

function referenceTo(claim: Claim): { id: string; token: string } {
  return { id: claim.id, token: (claim as TokenClaim).token };
}

/** As the arguments of HSET. */
function fieldsOf(values: Record<string, object | undefined>): string[] {
  const fields = [];
  for (const name in values) if (values[name]) fields.push(name, JSON.stringify(values[name]));
  return fields;
}

/** A worker's side of the engine. */
export class Claims {
  readonly #tokenPrefix = randomBytes(9).toString('base64url');
  #tokens = 0;

  constructor(
    private readonly store: Store,
    private readonly keepFinished: (queue: string) => number,
  ) {}

  async claim(queue: string, limit: number, worker: Worker): Promise<Claim[]> {
    const claims: Claim[] = [];
    const began = performance.now();
    let reach = 0;
    while (claims.length < limit) {
      const room = Math.min(limit - claims.length, BATCH);
      const available = await this.#prepare(queue, room, worker);
      if (available === 0) break;
      const count = Math.min(Math.max(room, reach), available);
      const tickets = await this.store.fetcher.fetch(queue, count);
      if (tickets.length === 0) break;
      const taken = await this.#take(queue, tickets, room, worker);
      claims.push(...taken);
      if (taken.length === tickets.length && tickets.length < room) break;
      // Where some jobs cannot run there are often thousands, so look past them in growing steps.
      reach = Math.min(4 * (tickets.length - taken.length), BATCH);
      if (claims.length < limit && performance.now() - began > LONGEST_SEARCH) {
        worker.onJobs(queue);
        break;
      }
    }
    return claims;
  }

  start(claims: readonly Claim[]): Promise<boolean[]> {
    return this.store.runForEach('start', claims.map(referenceTo));
  }

  async renew(claims: readonly Claim[]): Promise<ClaimStatus[]> {
    const renewals = [...scriptBatchesOf(claims.map(referenceTo))].map((batch) =>
      this.store.run<ClaimStatus[]>('renew', { claims: batch, leaseDuration: LEASE_DURATION }),
    );
    return (await Promise.all(renewals)).flat();
  }

  async save(claim: Claim, { startedAt, isAlone, progress }: ClaimPatch): Promise<void> {
    const fields = fieldsOf({ progress });
    await this.store.run('patch', { ...referenceTo(claim), startedAt, isAlone, fields });
  }

  settle(settlements: readonly Settlement[]): Promise<boolean[]> {
    const inputs = settlements.map(({ claim, outcome, progress, result, error, ...rest }) => {
      const keep = this.keepFinished(claim.queue);
      const keepsNothing = keep === 0 && outcome.type === 'completed';
      return {
        id: claim.id,
        token: (claim as TokenClaim).token,
        type: outcome.type,
        delay: 'delay' in outcome ? outcome.delay : undefined,
        keep,
        fields: fieldsOf(keepsNothing ? { error } : { progress, result, error }),
        errorName: error && wellFormed(error.name),
        attempt: rest.attempt && JSON.stringify(rest.attempt),
        recovered: rest.recovered,
      };
    });
    return this.store.runForEach('settle', inputs);
  }

  /** Brings forward the parked jobs that can run. Gives how many tickets are worth fetching. */
  async #prepare(queue: string, limit: number, worker: Worker): Promise<number> {
    const backlog = await this.store.run<Backlog>('survey', queue);
    const lanes = fromLua(backlog.lanes).filter(
      ({ name, classes = [], room }) => room > 0 && worker.canRun(name, classes),
    );
    if (lanes.length === 0) return backlog.ready;
    return backlog.ready + (await this.store.run<number>('unpark', { queue, lanes, limit }));
  }

  async #take(
    queue: string,
    tickets: FetchedTicket[],
    limit: number,
    worker: Worker,
  ): Promise<Claim[]> {
    const runnable: Record<string, boolean> = {};
    for (const { name, data } of tickets) {
      const { classes = [] } = data;
      runnable[[name, ...classes].join('\n')] = worker.canRun(name, classes);
    }
    const token = `${this.#tokenPrefix}${this.#tokens++}`;
    const ids = [...new Set(tickets.map(({ id }) => id))];
    const input = { queue, ids, limit, runnable, token, leaseDuration: LEASE_DURATION };
    return fromLua(await this.store.run<LuaList<TakenJob>>('take', input)).map(
      (job): TokenClaim => ({
        id: job.id,
        queue,
        name: job.name,
        call: JSON.parse(job.call) as Payload,
        priority: job.priority,
        attempt: job.attempt,
        crashes: job.crashes ?? 0,
        loneCrashes: job.loneCrashes ?? 0,
        scheduledFor: job.scheduledFor,
        mustAsk: job.mustAsk ?? false,
        token,
      }),
    );
  }
}
