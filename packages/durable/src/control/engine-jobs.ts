import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import { MAX_PAGE_LIMIT, parseFlag, parseText, readOptions } from 'nestjs-async/internal';
import { INEXACT_JOB_NAME, quoted, trackWait } from 'nestjs-async/internal';
import { JOB_STATES, UNFINISHED } from 'nestjs-async/internal/engine';
import { isFinished, type DeadLetterGroup, type JobAction } from 'nestjs-async/internal/engine';
import type { JobEngine, Page, StoredJob } from 'nestjs-async/internal/engine';
import { currentTransaction } from 'nestjs-async/transactions';
import { concatMap, distinctUntilChanged, Observable } from 'rxjs';
import { DurableJobs } from '../durable-jobs.js';
import type { DeadLetterPage, DeadLetterQuery, DurableHealth } from '../durable-jobs.js';
import type { FinishedOptions, JobFilter, JobQuery, JobRecord } from '../durable-jobs.js';
import type { MethodOutcomes, PauseOptions } from '../durable-jobs.js';
import type { QueueCounts, QueueStats, WorkerRecord } from '../durable-jobs.js';
import { parseQueueName } from '../durable-options.js';
import { onlyAfter } from '../enqueue/receipt.js';
import type { TransactionWriter } from '../enqueue/transaction-writer.js';
import { JobNotFoundError } from '../errors.js';
import type { Subjects } from '../outbox/relay.js';
import { parseSleep, type WorkflowControls } from '../workflows/workflow-controls.js';
import type { RetryJobOptions, SignalOptions, SignalTarget } from '../workflows/workflow-step.js';
import type { PromoteJobOptions, StepsOptions, WorkflowStep } from '../workflows/workflow-step.js';
import { hasCodeFor, hasWorker } from './backlog.js';
import { ACTS_ON, type FindTerms, type JobActions } from './job-actions.js';
import { toRecord } from './job-record.js';
import type { JobResults } from './job-results.js';
import { shutDown, type JobWatches } from './job-watches.js';
import { countParsers, filterParsers, listParsers, pageParsers } from './queries.js';
import { parseTime, toJobId } from './queries.js';
import { requireNarrowing, toSelection, withDefaultLimit } from './queries.js';
import { Queues, type QueuesParts } from './queues.js';
import { findJobs, isMatch, listJobs, spellingOf, subjectsOf, subjectsOfIds } from './selection.js';

export interface JobsParts extends QueuesParts {
  readonly actions: JobActions;
  readonly workflows: WorkflowControls;
  readonly watches: JobWatches;
  readonly results: JobResults;
  readonly hasWorkers: boolean;
  readonly transactions: TransactionWriter;
  readonly health: () => Promise<DurableHealth>;
  readonly runDue: () => Promise<number>;
}

/** `DurableJobs` on any engine. It reads what people give it, and shows what the engine has. */
export class EngineJobs extends DurableJobs {
  readonly hasWorkers: boolean;
  readonly #parts: JobsParts;
  readonly #engine: JobEngine;
  readonly #queues: Queues;
  readonly #streams = new Set<{ error(error: unknown): void }>();
  #areStreamsEnded = false;

  constructor(parts: JobsParts) {
    super();
    this.#parts = parts;
    this.#engine = parts.engine;
    this.#queues = new Queues(parts);
    this.hasWorkers = parts.hasWorkers;
  }

  async get(id: string): Promise<JobRecord | undefined> {
    return this.#parts.transactions.read(subjectsOfId(id), async () => {
      const job = await this.#find(id, false);
      return job && (await this.#recordsOf([job]))[0];
    });
  }

  async list(query: JobQuery = {}): Promise<Page<JobRecord>> {
    const { limit, after, order, withArguments, ...filter } = readOptions(
      query,
      listParsers,
      'list',
    );
    const request = { ...withDefaultLimit({ limit, after }), order, withCall: withArguments };
    const selection = toSelection(filter, this.#parts.methods);
    return this.#parts.transactions.read(subjectsOf(selection), async () => {
      await this.#refuseInexactName('list', filter.name);
      const page = await listJobs(this.#engine.reader, selection, request);
      return { items: await this.#recordsOf(page.items), next: page.next };
    });
  }

  async count(given: JobFilter & Pick<JobQuery, 'join'> = {}): Promise<number> {
    const filter = readOptions(given, countParsers, 'count');
    const selection = toSelection(filter, this.#parts.methods);
    const { reader } = this.#engine;
    return this.#parts.transactions.read(subjectsOf(selection), async () => {
      await this.#refuseInexactName('count', filter.name);
      if (!selection.ids) return reader.count(selection);
      return (await listJobs(reader, selection, { limit: MAX_PAGE_LIMIT })).items.length;
    });
  }

  finished(given: string, options: FinishedOptions = {}): Promise<JobRecord> {
    const { results, methods, transactions } = this.#parts;
    const wait = (stored?: () => Promise<boolean>): Promise<JobRecord> =>
      trackWait(async (tracked) => {
        const job = await results.finished(await this.#requireId(given), options, tracked, stored);
        return toRecord(job, methods);
      });
    const scope = currentTransaction();
    const id = toJobId(given);
    if (!scope?.isOpen || id === undefined) return wait();

    const needsCommit = (): Promise<boolean> =>
      transactions.concerns(scope, id, async () => (await this.#find(id, false))?.id ?? id);
    const result = wait(async () => {
      if (await needsCommit()) await new Promise((end) => scope.afterCompletion(end));
      return false;
    });
    return onlyAfter(scope.outermost, result, async () => {
      if (!(await needsCommit())) return;
      throw new Error(
        `finished() was awaited in a transaction that stores or changes the job '${id}', which ` +
          'happens only at the commit. Await it after the transaction.',
      );
    });
  }

  watch(given: string): Observable<JobRecord> {
    const isSame = (a: StoredJob, b: StoredJob): boolean =>
      a.state === b.state &&
      a.attempts.length === b.attempts.length &&
      a.progress?.payload === b.progress?.payload;
    return new Observable<StoredJob>((stream) => {
      if (this.#areStreamsEnded) throw shutDown();
      const error = (cause: unknown): void => stream.error(cause);
      const next = (job: StoredJob): void => {
        stream.next(job);
        if (isFinished(job.state)) stream.complete();
      };
      this.#streams.add(stream);
      this.#requireId(given)
        .then((id) => stream.add(this.#parts.watches.observe(id, { next, error })))
        .catch(error);
      return () => this.#streams.delete(stream);
    }).pipe(
      distinctUntilChanged(isSame),
      concatMap(async (job) => {
        // A stream outlasts an outage, and then only lacks the word on missing workers.
        const [told] = await this.#withWaitReasons([job]).catch(() => [job]);
        return toRecord(told!, this.#parts.methods);
      }),
    );
  }

  /** An open stream of server-sent events would keep the HTTP server from closing. */
  endStreams(): void {
    this.#areStreamsEnded = true;
    for (const stream of this.#streams) stream.error(shutDown());
  }

  async argumentsOf(id: string): Promise<unknown[] | undefined> {
    const job = await this.#parts.transactions.read(subjectsOfId(id), () => this.#find(id, true));
    if (!job?.call) return undefined;
    const codec = this.#parts.methods.codecFor(job.name);
    if (codec.canDecode(job.call)) return codec.decode(job.call).args as unknown[];
    throw new Error(`This process has no @Durable method that can read '${job.name}'.`);
  }

  cancel(id: string): Promise<boolean> {
    // An engine cancels a dead workflow only if the terms name that state.
    return this.#actOnOne('cancel', id, () => Promise.resolve({ states: ACTS_ON.cancel }));
  }

  async promote(id: string, options: PromoteJobOptions = {}): Promise<boolean> {
    const { sleep } = readOptions(options, { sleep: parseSleep }, 'promote');
    if (sleep === undefined) return this.#actOnOne('promote', id);
    return this.#actOnOne('promote', id, (found) =>
      this.#parts.workflows.termsOfSleep(found, sleep),
    );
  }

  async retry(id: string, options: RetryJobOptions = {}): Promise<boolean> {
    const { from, finishedBefore } = readOptions(
      options,
      { from: parseText, finishedBefore: parseTime },
      'retry',
    );
    if (from === undefined && finishedBefore === undefined) return this.#actOnOne('retry', id);
    return this.#actOnOne('retry', id, async (found) => {
      const job = await this.#find(found, false);
      if (!job || !isMatch(job, { states: ACTS_ON.retry, finishedBefore })) return undefined;
      const entries =
        from === undefined ? undefined : await this.#parts.workflows.rewound(job, from);
      // They fit the history of this failure, and of no later one.
      return { entries, finishedBefore: job.finishedAt! + 1 };
    });
  }

  signal(to: SignalTarget, signal: object, options: SignalOptions = {}): Promise<number> {
    return this.#parts.workflows.signal(to, signal, options);
  }

  async steps(id: string, options: StepsOptions = {}): Promise<WorkflowStep[]> {
    const { withValues = false } = readOptions(options, { withValues: parseFlag }, 'steps');
    return this.#parts.transactions.read(subjectsOfId(id), async () => {
      const job = await this.#find(id, false);
      return job?.isWorkflow ? this.#parts.workflows.steps(job, withValues) : [];
    });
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

  pause(queue: string, options: PauseOptions = {}): Promise<void> {
    return this.#queues.setPaused('pause', queue, options);
  }

  resume(queue: string, options: PauseOptions = {}): Promise<void> {
    return this.#queues.setPaused('resume', queue, options);
  }

  setConcurrency(queue: string, concurrency: Numeric | null): Promise<void> {
    return this.#queues.setConcurrency(queue, concurrency);
  }

  queues(): Promise<QueueCounts[]> {
    return this.#queues.counts();
  }

  queueStats(): Promise<QueueStats[]> {
    return this.#queues.stats();
  }

  outcomes(query: { readonly minutes?: Numeric } = {}): Promise<MethodOutcomes[]> {
    return this.#queues.outcomes(query);
  }

  workers(): Promise<WorkerRecord[]> {
    return this.#queues.workers();
  }

  async deadLetters(query: DeadLetterQuery = {}): Promise<DeadLetterPage> {
    const options = readOptions(query, { queue: parseQueueName, ...pageParsers }, 'deadLetters');
    const page = await this.#engine.reader.deadLetters(options.queue, withDefaultLimit(options));
    const items = this.#withPresentNames(page.items).map((job) => {
      const { id, queue, name, attempt, finishedAt, error } = job;
      return { id, queue, name, attempts: attempt, failedAt: new Date(finishedAt!), error: error! };
    });
    return { items, next: page.next };
  }

  async deadLetterGroups(): Promise<DeadLetterGroup[]> {
    const groups = new Map<string, DeadLetterGroup>();
    for (const group of this.#withPresentNames(await this.#engine.reader.deadLetterGroups())) {
      const key = JSON.stringify([group.queue, group.name, group.error]);
      groups.set(key, { ...group, count: group.count + (groups.get(key)?.count ?? 0) });
    }
    return [...groups.values()].sort((a, b) => b.count - a.count);
  }

  health(): Promise<DurableHealth> {
    return this.#parts.health();
  }

  runDue(): Promise<number> {
    return this.#parts.runDue();
  }

  async #find(given: string, withCall: boolean): Promise<StoredJob | undefined> {
    const id = toJobId(given);
    if (id === undefined) return undefined;
    const { reader } = this.#engine;
    return (await findJobs(reader, [await spellingOf(reader, id)], withCall))[0];
  }

  async #requireId(given: string): Promise<string> {
    const id = toJobId(given);
    if (id === undefined) throw new JobNotFoundError(String(given).slice(0, 80));
    return spellingOf(this.#engine.reader, id);
  }

  async #recordsOf(jobs: readonly StoredJob[]): Promise<JobRecord[]> {
    const { methods } = this.#parts;
    return (await this.#withWaitReasons(jobs)).map((job) => toRecord(job, methods));
  }

  async #withWaitReasons(jobs: readonly StoredJob[]): Promise<readonly StoredJob[]> {
    if (!jobs.some(({ waitingFor }) => waitingFor === 'worker')) return jobs;
    const workers = await this.#queues.liveWorkers();
    return jobs.map((job) =>
      job.waitingFor !== 'worker' || hasWorker(workers, job)
        ? job
        : { ...job, waitingFor: 'no-worker' },
    );
  }

  #withPresentNames<Item extends { name: string }>(items: readonly Item[]): Item[] {
    return items.map((item) => ({ ...item, name: this.#parts.methods.presentName(item.name) }));
  }

  async #actOnOne(action: JobAction, given: string, findTerms?: FindTerms): Promise<boolean> {
    const id = toJobId(given);
    return id !== undefined && (await this.#parts.actions.actOnOne(action, id, findTerms)) > 0;
  }

  async #actOnAll(action: JobAction, given: JobFilter): Promise<number> {
    const fields = readOptions(given, filterParsers, `${action}All`);
    if (action === 'cancel' || action === 'delete') requireNarrowing(given, `${action}All()`);
    const { actions, methods } = this.#parts;
    // A wide filter must not undo old dead letters that nobody has thought of.
    const states = action === 'cancel' && !fields.state ? UNFINISHED : ACTS_ON[action];
    return actions.actOnAll(action, toSelection(fields, methods, states), () =>
      this.#refuseInexactName(`${action}All`, fields.name),
    );
  }

  /** `'remind'` for `'Mail.remind'` would match nothing in silence. But it may be another service's. */
  async #refuseInexactName(call: string, name: string | undefined): Promise<void> {
    if (name === undefined) return;
    const meant = this.#parts.methods.namesLike(name);
    if (meant.length === 0) return;
    const { reader } = this.#engine;
    const stored = await reader.listIds({ name, states: JOB_STATES }, { limit: 1 });
    if (stored.items.length > 0) return;
    if ((await reader.workers()).some((worker) => hasCodeFor(worker, { name }))) return;
    const error = new AsyncConfigurationError(
      `${call}() was given the name '${name}', which no job has. Use the full name: ` +
        `${quoted(meant)}. If '${name}' is another service's method, declare it with ` +
        'DurableModule.forProducers().',
    );
    throw Object.assign(error, { code: INEXACT_JOB_NAME });
  }
}

const subjectsOfId = (given: string): Subjects => subjectsOfIds([toJobId(given) ?? '']);
