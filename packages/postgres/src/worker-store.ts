import { endsWithin, MAX_BATCH_BYTES } from 'nestjs-async/internal';
import type { Payload } from 'nestjs-async/internal/codec';
import type { Claim, ClaimRequest, JobKind, Revision } from 'nestjs-async/internal/engine';
import type { Settlement, Watcher, WorkerStore } from 'nestjs-async/internal/engine';
import { Claims, type ClaimedPart } from './claims.js';
import { Housekeeping } from './housekeeping.js';
import type { Inbox } from './inbox.js';
import type { Kinds } from './kinds.js';
import type { Registry } from './registry.js';
import { asJson, SLOW, type Store } from './store.js';
import { Watch } from './watch.js';
import { keyColumns } from './writer.js';

/** How long upkeep that is under way may delay a shutdown. Any other process can finish it. */
export const CLOSE_WAIT_MILLIS = 1_000;

/** What `durable_claim` gives. */
interface Claimed {
  readonly refusal?: 'unregistered' | 'inbox' | 'paused';
  readonly parts?: ClaimedPart[] | null;
  /** In how many milliseconds a limit has room for a job that waits. */
  readonly nextIn?: number | null;
}

export class PostgresWorkerStore implements WorkerStore {
  readonly #claims: Claims;
  readonly #watch: Watch;
  readonly #housekeeping: Housekeeping;

  constructor(
    private readonly store: Store,
    private readonly kinds: Kinds,
    private readonly inbox: Inbox,
    private readonly registry: Registry,
  ) {
    this.#claims = new Claims(store, kinds);
    this.#watch = new Watch(store, kinds, inbox, () => registry.workerId);
    this.#housekeeping = new Housekeeping(store);
  }

  heartbeat: WorkerStore['heartbeat'] = (worker, outcomes) =>
    this.registry.heartbeat(worker, outcomes);
  start: WorkerStore['start'] = (claims) => this.#claims.start(claims);
  save: WorkerStore['save'] = (patches) => this.#claims.save(patches);
  catchUp: WorkerStore['catchUp'] = () => this.#watch.catchUp();

  async evict(worker: string, silentFor: number): Promise<void> {
    await this.store.call('durable_evict', [worker, silentFor]);
  }

  async watch(watcher: Watcher): Promise<void> {
    this.#housekeeping.start();
    await this.#watch.start(watcher);
  }

  async unwatch(): Promise<void> {
    await endsWithin(
      CLOSE_WAIT_MILLIS,
      Promise.all([this.#watch.stop(), this.#housekeeping.stop()]),
    );
  }

  async claim({ queue, token, limit, freeSlots }: ClaimRequest): Promise<Claim[]> {
    const send = (hasRelayed: boolean): Promise<Claimed> => {
      const kinds = this.#watch.runnableKinds(queue);
      if (kinds.length === 0 || limit < 1) return Promise.resolve({});
      const values = [this.registry.workerId, token, queue, kinds, limit, freeSlots, hasRelayed];
      return this.store.call('durable_claim', values);
    };
    let claimed = await send(false);
    if (claimed.refusal === 'unregistered') {
      await this.registry.registerAgain();
      claimed = await send(false);
    }
    if (claimed.refusal === 'inbox') {
      await this.inbox.flushFor([]);
      claimed = await send(true);
    }
    if (typeof claimed.nextIn === 'number') this.#watch.wakeIn(queue, claimed.nextIn);
    return this.#claims.read(claimed.parts ?? [], token);
  }

  settle(settlements: readonly Settlement[]): Promise<boolean[]> {
    this.#housekeeping.noteJobs(settlements.length);
    return this.#claims.settle(settlements);
  }

  jobsOf(kind: JobKind, limit: number): Promise<{ id: string; call: Payload }[]> {
    return this.store.rows(
      `SELECT id, call FROM (
         SELECT *, sum(length(call::text)) OVER (ORDER BY created_at, seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
           FROM (SELECT j.* FROM unnest('{behind,delayed,ready}'::text[]) s,
                        LATERAL (SELECT id, call, created_at, seq FROM ${this.store.schema}.durable_jobs
                                  WHERE worker IS NULL AND kind = $1 AND stage = s ORDER BY created_at, seq LIMIT $2) j
                  ORDER BY created_at, seq LIMIT $2) oldest) sized
        WHERE coalesce(before, 0) < ${MAX_BATCH_BYTES} ORDER BY created_at, seq`,
      [this.kinds.learn(kind).id, limit],
      { ...SLOW, settings: { enable_seqscan: 'off', enable_bitmapscan: 'off' } },
    );
  }

  async revise(kind: JobKind, revisions: readonly Revision[]): Promise<void> {
    const rows = revisions.map(({ id, queue, name, setup, priority, keys = {} }) => {
      const revised = this.kinds.learn({ queue, name, setup, classes: kind.classes });
      return { id, kind: revised.id, queue, name, setup, priority, ...keyColumns(keys) };
    });
    if (rows.length > 0)
      await this.store.call('durable_revise', [this.kinds.learn(kind).id, asJson(rows)]);
  }
}
