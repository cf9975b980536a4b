import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, parseDuration, quoted } from 'nestjs-async/internal';
import { MAX_PAGE_LIMIT, readOptions } from 'nestjs-async/internal';
import { DurableJobs } from '../durable-jobs.js';
import type { DeadLetterPage, DeadLetterQuery, DurableHealth } from '../durable-jobs.js';
import type { FinishedOptions, JobFilter, JobRecord, PageQuery } from '../durable-jobs.js';
import type { QueueCounts, QueueStats } from '../durable-jobs.js';
import type { DurableMethods } from '../durable-methods.js';
import { parseQueueName } from '../durable-options.js';
import { waitOutUnaskedStarts } from 'nestjs-async/internal/engine';
import type { DeadLetterGroup, JobEngine, QueueControls } from 'nestjs-async/internal/engine';
import type { JobState, StoredJob, StoredJobFilter } from 'nestjs-async/internal/engine';
import type { Page } from 'nestjs-async/internal/engine';
import { JobNotFoundError } from '../errors.js';
import { MAX_SLOTS } from '../worker/queue-worker.js';
import type { FinishWaits } from './finish-waits.js';
import { toRecord } from './job-record.js';
import { filterParsers, pageParsers, toJobId } from './queries.js';
import { requireNarrowing, toStoredFilter, withDefaultLimit } from './queries.js';

type Action = 'cancel' | 'promote' | 'retry' | 'delete';

const ACTS_ON: Record<Action, JobState[]> = {
  cancel: ['waiting', 'delayed', 'running'],
  promote: ['delayed'],
  retry: ['dead'],
  delete: ['waiting', 'delayed', 'completed', 'dead', 'cancelled'],
};

const DELETE_ROUNDS = 3;

export interface JobsParts {
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly waits: FinishWaits;
  readonly hasWorkers: boolean;
  /** Moves what the outbox holds to the engine, so that a job is found once it is committed. */
  readonly flush: () => Promise<void>;
  readonly health: () => Promise<DurableHealth>;
  readonly runDue: () => Promise<number>;
}

/** `DurableJobs` on any engine. It reads what people give it, and shows what the engine has. */
export class EngineJobs extends DurableJobs {
  readonly hasWorkers: boolean;
  readonly #parts: JobsParts;
  readonly #engine: JobEngine;

  constructor(parts: JobsParts) {
    super();
    this.#parts = parts;
    this.#engine = parts.engine;
    this.hasWorkers = parts.hasWorkers;
  }

  async get(id: string): Promise<JobRecord | undefined> {
    const job = await this.#find(id);
    return job && this.#recordOf(job);
  }

  async list(query: JobFilter & PageQuery = {}): Promise<Page<JobRecord>> {
    const { limit, after, ...filter } = readOptions(
      query,
      { ...filterParsers, ...pageParsers },
      'list',
    );
    await this.#parts.flush();
    const page = await this.#engine.list(
      toStoredFilter(filter),
      withDefaultLimit({ limit, after }),
    );
    return { items: page.items.map((job) => this.#recordOf(job)), next: page.next };
  }

  async count(given: JobFilter = {}): Promise<number> {
    const filter = toStoredFilter(readOptions(given, filterParsers, 'count'));
    await this.#parts.flush();
    return this.#engine.count(filter);
  }

  async finished(given: string, options: FinishedOptions = {}): Promise<JobRecord> {
    const parsers = { timeout: parseDuration, signal: (value: unknown) => value as AbortSignal };
    const { timeout, signal } = readOptions(options, parsers, 'finished');
    const id = toJobId(given);
    if (!id) throw new JobNotFoundError(String(given).slice(0, 80));
    return this.#recordOf(await this.#parts.waits.wait(id, timeout, signal));
  }

  async argumentsOf(id: string): Promise<unknown[] | undefined> {
    const job = await this.#find(id);
    if (!job?.call) return undefined;
    const codec = this.#parts.methods.codecFor(job.name);
    if (codec.canDecode(job.call)) return codec.decode(job.call).args as unknown[];
    throw new Error(`This process has no @Durable method that can read '${job.name}'.`);
  }

  cancel(id: string): Promise<boolean> {
    return this.#actOnOne('cancel', id);
  }

  promote(id: string): Promise<boolean> {
    return this.#actOnOne('promote', id);
  }

  retry(id: string): Promise<boolean> {
    return this.#actOnOne('retry', id);
  }

  delete(id: string): Promise<boolean> {
    return this.#actOnOne('delete', id);
  }

  retryAll(filter: JobFilter = {}): Promise<number> {
    return this.#actOnAll('retry', filter);
  }

  promoteAll(filter: JobFilter = {}): Promise<number> {
    return this.#actOnAll('promote', filter);
  }

  cancelAll(filter: JobFilter = {}): Promise<number> {
    return this.#actOnAll('cancel', filter);
  }

  deleteAll(filter: JobFilter = {}): Promise<number> {
    return this.#actOnAll('delete', filter);
  }

  pause(queue: string): Promise<void> {
    return this.#control('pause', queue, { isPaused: true });
  }

  resume(queue: string): Promise<void> {
    return this.#control('resume', queue, { isPaused: false });
  }

  async setConcurrency(queue: string, given: Numeric | null): Promise<void> {
    const label = `The concurrency of '${queue}'`;
    const concurrency = given === null ? null : integerFrom(1)(given, label);
    if ((concurrency ?? 0) > MAX_SLOTS) throw invalidOption(label, `at most ${MAX_SLOTS}`, given);
    await this.#control('setConcurrency', queue, { concurrency });
  }

  async queues(): Promise<QueueCounts[]> {
    return (await this.queueStats()).map(({ queue, ready, delayed, active, deadLetters }) => {
      return { queue, ready, delayed, active, deadLetters };
    });
  }

  async queueStats(): Promise<QueueStats[]> {
    return (await this.#engine.queues()).map((queue) => ({
      queue: queue.queue,
      ready: queue.waiting,
      delayed: queue.delayed,
      active: queue.running,
      deadLetters: queue.dead,
      isPaused: queue.controls.isPaused ?? false,
      concurrency: queue.controls.concurrency ?? undefined,
      oldestWaiting: queue.oldestWaiting,
      lastHour: queue.lastHour,
    }));
  }

  async deadLetters(query: DeadLetterQuery = {}): Promise<DeadLetterPage> {
    const options = readOptions(query, { queue: parseQueueName, ...pageParsers }, 'deadLetters');
    const page = await this.#engine.deadLetters(options.queue, withDefaultLimit(options));
    const items = page.items.map(({ id, queue, name, attempt, finishedAt, error }) => {
      return { id, queue, name, attempts: attempt, failedAt: new Date(finishedAt!), error: error! };
    });
    return { items, next: page.next };
  }

  deadLetterGroups(): Promise<DeadLetterGroup[]> {
    return this.#engine.deadLetterGroups();
  }

  health(): Promise<DurableHealth> {
    return this.#parts.health();
  }

  runDue(): Promise<number> {
    return this.#parts.runDue();
  }

  async #find(given: string): Promise<StoredJob | undefined> {
    const id = toJobId(given);
    if (!id) return undefined;
    await this.#parts.flush();
    const [job] = await this.#engine.get([id]);
    return job?.isExpired ? undefined : job;
  }

  #recordOf(job: StoredJob): JobRecord {
    return toRecord(job, this.#parts.methods.codecFor(job.name));
  }

  async #actOnOne(action: Action, given: string): Promise<boolean> {
    const id = toJobId(given);
    if (!id) return false;
    await this.#parts.flush();
    const count = await this.#act(action, [id], ACTS_ON[action]);
    this.#parts.waits.checkNow(id);
    return count > 0;
  }

  async #actOnAll(action: Action, given: JobFilter): Promise<number> {
    const fields = readOptions(given, filterParsers, `${action}All`);
    const isDestructive = action === 'cancel' || action === 'delete';
    if (isDestructive) requireNarrowing(given, `${action}All()`);
    await this.#parts.flush();
    const filter = toStoredFilter(fields, ACTS_ON[action]);
    const pages = this.#idPages(filter);
    let count = 0;
    for await (const ids of isDestructive ? pages : await oldestFirst(pages)) {
      count += await this.#act(action, ids, filter.states);
    }
    return count;
  }

  #act(action: Action, ids: string[], states: readonly JobState[]): Promise<number> {
    return action === 'delete' ? this.#delete(ids, states) : this.#engine[action](ids);
  }

  /** A job that a worker has claimed ahead is soon either started or given back, so we wait and see. */
  async #delete(ids: string[], states: readonly JobState[]): Promise<number> {
    let count = await this.#engine.delete(ids, states);
    for (let round = 0; count < ids.length && round < DELETE_ROUNDS; round++) {
      const jobs = states.includes('waiting') ? await this.#engine.get(ids) : [];
      const claimed = jobs.flatMap((job) => (job?.state === 'waiting' ? job.id : []));
      if (claimed.length === 0) break;
      await waitOutUnaskedStarts();
      count += await this.#engine.delete(claimed, ['waiting']);
    }
    return count;
  }

  /** The newest first. */
  async *#idPages(filter: StoredJobFilter): AsyncGenerator<string[]> {
    let after: string | undefined;
    do {
      const page = await this.#engine.listIds(filter, { limit: MAX_PAGE_LIMIT, after });
      if (page.items.length > 0) yield page.items;
      after = page.next;
    } while (after !== undefined);
  }

  async #control(action: string, given: string, change: QueueControls): Promise<void> {
    const queue = parseQueueName(given, `The queue of ${action}()`);
    const known = (await this.#engine.queueNames()).sort();
    if (known.includes(queue)) return this.#engine.control(queue, change);
    throw new AsyncConfigurationError(
      `${action}() was given the queue '${queue}', which does not exist. ` +
        `Known queues: ${quoted(known) || 'none'}.`,
    );
  }
}

async function oldestFirst(pages: AsyncIterable<string[]>): Promise<string[][]> {
  const all: string[][] = [];
  for await (const ids of pages) all.push(ids.reverse());
  return all.reverse();
}
