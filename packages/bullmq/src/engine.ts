import { AsyncConfigurationError } from 'nestjs-async';
import { endsWithin } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import {
  JOB_STATES,
  waitOutUnaskedStarts,
  type EngineContext,
  type JobEngine,
  type MethodDeclaration,
  type NewJob,
  type QueueControls,
  type Watcher,
} from 'nestjs-async/internal/engine';
import { Claims, LEASE_DURATION } from './claims.js';
import { LookUps } from './look-ups.js';
import { fromLua, wellFormed, type LuaList } from './lua/scripts.js';
import { Poller, type PollResult } from './poller.js';
import { RedisUnavailableError } from './redis/connection.js';
import { RedisScheduleStore } from './schedule-store.js';
import { scriptBatchesOf, type Store } from './store.js';

/** For work that another process can do just as well, so a silent Redis holds up no shutdown. */
const CLOSING_WAIT = 500;

function toScriptJob(job: NewJob): object {
  const { id, queue, name, call, tags, keys, delay, parent, scheduledFor, isAnnounced } = job;
  return {
    ...{ id, queue, name, delay, parent, scheduledFor, isAnnounced },
    call: JSON.stringify(call),
    classes: call.classes?.length ? call.classes : undefined,
    tags: tags?.length ? tags.map(wellFormed) : undefined,
    priority: job.priority ?? 0,
    runAt: job.runAt,
    dedupe: keys?.dedupe,
    debounce: keys?.debounce?.key,
    maxWait: keys?.debounce?.maxWait,
    concurrency: keys?.concurrency,
    rate: keys?.rate,
  };
}

export class BullmqEngine implements JobEngine {
  readonly leaseDuration = LEASE_DURATION;
  readonly schedules: RedisScheduleStore;
  readonly #claims: Claims;
  readonly #lookUps: LookUps;
  #watcher: Pick<Watcher, 'canRun' | 'onJobs'> = { canRun: () => true, onJobs: () => {} };
  #poller: Poller | undefined;

  constructor(
    private readonly store: Store,
    private readonly context: EngineContext,
  ) {
    this.schedules = new RedisScheduleStore(store);
    this.#claims = new Claims(store, (queue) => context.keepFinished(queue));
    this.#lookUps = new LookUps(store);
  }

  claim: JobEngine['claim'] = (queue, limit) => this.#claims.claim(queue, limit, this.#watcher);
  start: JobEngine['start'] = (claims) => this.#claims.start(claims);
  renew: JobEngine['renew'] = (claims) => this.#claims.renew(claims);
  save: JobEngine['save'] = (claim, patch) => this.#claims.save(claim, patch);
  settle: JobEngine['settle'] = (settlements) => this.#claims.settle(settlements);

  get: JobEngine['get'] = (ids) => this.#lookUps.get(ids);
  list: JobEngine['list'] = (filter, page) => this.#lookUps.list({ filter }, page);
  listIds: JobEngine['listIds'] = (filter, page) => this.#lookUps.listIds({ filter }, page);
  count: JobEngine['count'] = (filter) => this.#lookUps.count(filter);
  deadLetters: JobEngine['deadLetters'] = (queue, page) =>
    this.#lookUps.list({ filter: { queue, states: ['dead'] }, byFailure: true }, page);
  deadLetterGroups: JobEngine['deadLetterGroups'] = () => this.#lookUps.deadLetterGroups();
  queues: JobEngine['queues'] = () => this.#lookUps.queues();

  promote: JobEngine['promote'] = (ids) => this.#change('promote', ids);
  retry: JobEngine['retry'] = (ids) => this.#change('retry', ids);
  delete: JobEngine['delete'] = (ids, states = JOB_STATES) =>
    this.#change('remove', ids, { states });

  async declare(queues: readonly string[], methods: readonly MethodDeclaration[]): Promise<void> {
    for (const method of methods) this.store.limits.declare(method);
    const unknown = await this.store.run<LuaList<string>>('register', { queues });
    await Promise.all(fromLua(unknown).map((queue) => this.#requireUnused(queue)));
    await this.store.run('register', { queues, adds: true });
  }

  async close(): Promise<void> {
    await endsWithin(CLOSING_WAIT, Promise.all([this.unwatch(), this.store.fetcher.flush()]));
    this.store.close();
  }

  isOutage(error: unknown): boolean {
    return causeChain(error).some((cause) => cause instanceof RedisUnavailableError);
  }

  async ping(): Promise<{ backlog: number }> {
    await this.store.use(({ connection }) => connection.client.ping());
    return { backlog: 0 };
  }

  joins(): Promise<boolean> {
    return Promise.resolve(false);
  }

  addIn(): Promise<void> {
    return Promise.reject(new Error('Redis cannot join a transaction. Use an outbox.'));
  }

  async add(jobs: readonly NewJob[]): Promise<string[]> {
    const ids: string[] = [];
    for (const batch of scriptBatchesOf(jobs, ({ call }) => call.payload.length)) {
      ids.push(...(await this.store.run<string[]>('add', batch.map(toScriptJob))));
    }
    return ids;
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
    do result = await this.store.run('poll', {});
    while (result.hasMore);
    this.#poller?.tellControls(result);
  }

  async cancel(allIds: readonly string[]): Promise<number> {
    type Cancelled = { count: number; wasClaimed: boolean; queues: Record<string, true> };
    let count = 0;
    let wasClaimed = false;
    for (const ids of scriptBatchesOf(allIds.map(wellFormed))) {
      const { queues } = await this.store.run<Cancelled>('cancel', { ids });
      const keep = Object.fromEntries(
        Object.keys(queues).map((queue) => [queue, this.context.keepFinished(queue)]),
      );
      const cancelled = await this.store.run<Cancelled>('cancel', { ids, keep });
      count += cancelled.count;
      wasClaimed ||= cancelled.wasClaimed;
    }
    if (wasClaimed) await waitOutUnaskedStarts();
    return count;
  }

  queueNames(): Promise<string[]> {
    return this.store.use(({ connection }) =>
      connection.client.smembers(`${this.store.base}queues`),
    );
  }

  async control(queue: string, change: QueueControls): Promise<void> {
    // BullMQ is paused last and resumed first, so a crash never leaves it alone paused.
    if (change.isPaused === false) await this.store.use((session) => session.queue(queue).resume());
    await this.store.run('control', { queue, change });
    if (!change.isPaused) return;
    await this.store.use((session) => session.queue(queue).pause());
    await waitOutUnaskedStarts();
  }

  fastForward(limit: number): Promise<number> {
    return this.store.run('fastForward', limit);
  }

  async clear(): Promise<void> {
    let queues: LuaList<string> | undefined;
    while (!queues) ({ queues } = await this.store.run<{ queues?: string[] }>('clear', JOB_STATES));
    for (const queue of fromLua(queues)) {
      await this.store.use((session) => session.queue(queue).resume());
    }
  }

  async #change(
    script: 'promote' | 'retry' | 'remove',
    ids: readonly string[],
    input: object = {},
  ): Promise<number> {
    let count = 0;
    for (const batch of scriptBatchesOf(ids.map(wellFormed))) {
      count += await this.store.run<number>(script, { ...input, ids: batch });
    }
    return count;
  }

  /** A job that has no record of ours would be removed when it came up. */
  async #requireUnused(queue: string): Promise<void> {
    const counts = await this.store.use((session) => session.queue(queue).getJobCounts());
    if (Object.values(counts).every((count) => count === 0)) return;
    // Another process may have declared the queue, and added a job, since we looked.
    const unknown = await this.store.run<LuaList<string>>('register', { queues: [queue] });
    if (fromLua(unknown).length === 0) return;
    throw new AsyncConfigurationError(
      `The BullMQ queue '${queue}' under the prefix '${this.store.settings.prefix}' has jobs that ` +
        'are not durable jobs. Give bullmqEngine a `prefix` of its own, or rename the queue.',
    );
  }
}
