import { setMaxListeners } from 'node:events';
import { currentTask, TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import type { AsyncRuntime, ContextSnapshot } from 'nestjs-async/extension';
import { FoldedLog, inCleanContext, invalidOption, type Page } from 'nestjs-async/internal';
import { LeaseLostError, logError, startTimer } from 'nestjs-async/internal';
import { encodeCanonical } from 'nestjs-async/internal/codec';
import { migrate, quoteIdentifier, type Database } from 'nestjs-async/internal/sql';
import type { BatchSettings } from '../batch-options.js';
import { JobAlreadyCompletedError, JobAlreadyRunningError, JobNotFoundError } from '../errors.js';
import { requestStop } from '../repository/execution-store.js';
import { ExecutionHistory } from '../repository/execution-history.js';
import { LockedInstance } from '../repository/launch.js';
import { BATCH_SCHEMA } from '../repository/schema.js';
import { AwaitingTasks, isHandedOver } from './awaiting-tasks.js';
import { BatchWorker, EXECUTOR } from './batch-worker.js';
import type { ExecutionQuery, JobExecution, JobResult, PageQuery } from './job-execution.js';
import type { PruneOptions, SkippedItem, StartedJob } from './job-execution.js';
import { JobLauncher } from './job-launcher.js';
import { BatchJobRegistry } from './batch-job-registry.js';
import type { BatchParts, LocalExecution } from './local-execution.js';
import { awaitResult } from './remote-result.js';
import { storeContext } from './stored-context.js';

/** The longest pause between two looks at an execution that another process runs. */
const MAX_RESULT_INTERVAL = 1_000;

/** A worker with a free slot takes a launch at its next poll. */
const POLLS_BEFORE_WARNING = 6;

interface Launched {
  readonly executionId: string;
  /** `undefined` if it is waiting for another process. */
  readonly local: LocalExecution | undefined;
  readonly context: ContextSnapshot;
}

export class DatabaseJobLauncher extends JobLauncher {
  readonly #parts: BatchParts;
  readonly #registry: BatchJobRegistry;
  readonly #history: ExecutionHistory;
  readonly #worker: BatchWorker;
  readonly #shutdown = new AbortController();

  constructor(runtime: AsyncRuntime, database: Database, settings: BatchSettings) {
    super();
    const repository = { database, schema: quoteIdentifier(settings.schema) };
    const log = new FoldedLog('BatchModule');
    this.#parts = { runtime, repository, settings, log };
    this.#registry = new BatchJobRegistry(runtime);
    this.#history = new ExecutionHistory(repository);
    this.#worker = new BatchWorker(this.#parts, this.#registry);
    setMaxListeners(0, this.#shutdown.signal);

    runtime.lifecycle.add({
      init: () => migrate(database, BATCH_SCHEMA, settings.schema),
      start: () => {
        if (settings.workers !== false) this.#worker.startPolling();
      },
      stop: () => {
        this.#shutdown.abort();
        this.#worker.shutDown();
      },
      drained: () => this.#worker.endOverdue(),
      close: () => {
        log.flush();
        return database.close();
      },
    });
  }

  run(job: string, params: object = {}): Promise<JobResult> {
    const awaiting = this.#awaitingTasks(job, params);
    return awaiting.watch(this.#run(job, params, awaiting.cancellation));
  }

  async start(job: string, params: object = {}): Promise<StartedJob> {
    const { executionId, local, context } = await this.#launch(job, params);
    const awaiting = this.#awaitingTasks(job, params);
    const { cancellation } = awaiting;
    if (local) {
      this.#stopOn(cancellation, executionId);
      return { executionId, result: awaiting.watch(this.#worker.runInBackground(local, context)) };
    }
    // The database is polled only for a caller who asks for the result.
    let result: Promise<JobResult> | undefined;
    const poll = (): Promise<JobResult> => this.#awaitResult(executionId, cancellation);
    const resultOnce = (): Promise<JobResult> => (result ??= awaiting.watch(inCleanContext(poll)));
    return Object.defineProperty({ executionId } as StartedJob, 'result', { get: resultOnce });
  }

  async restart(executionId: string): Promise<StartedJob> {
    const execution = await this.execution(executionId);
    if (!execution)
      throw new JobNotFoundError(executionId, `There is no execution '${executionId}'.`);
    return this.start(execution.job, execution.params);
  }

  async stop(executionId: string): Promise<boolean> {
    const local = this.#worker.find(executionId);
    local?.stop('user');
    return (await requestStop(this.#parts.repository, executionId)) || local !== undefined;
  }

  jobs(): string[] {
    return this.#registry.names();
  }

  executions(query: ExecutionQuery = {}): Promise<Page<JobExecution>> {
    return this.#history.executions(query);
  }

  execution(executionId: string): Promise<JobExecution | undefined> {
    return this.#history.execution(executionId);
  }

  latestExecution(executionId: string): Promise<JobExecution | undefined> {
    return this.#history.latestOf(executionId);
  }

  skippedItems(executionId: string, query: PageQuery = {}): Promise<Page<SkippedItem>> {
    return this.#history.skippedItems(executionId, query);
  }

  prune(options: PruneOptions): Promise<number> {
    return this.#history.prune(options);
  }

  #awaitingTasks(name: string, params: object): AwaitingTasks {
    return new AwaitingTasks(this.#parts.runtime, { name, executor: EXECUTOR, args: [params] });
  }

  async #run(job: string, params: object, cancellation: AbortSignal): Promise<JobResult> {
    // Only a durable job and a batch execution have an id. Both run again after a shutdown.
    const caller = currentTask();
    const result =
      caller?.id === undefined
        ? await this.#resultOf(await this.#launch(job, params), cancellation)
        : await this.#runForStoredWork(job, params, cancellation, caller.signal);
    // A schedule that only awaits the call would otherwise fail without a trace.
    if (result.status === 'failed') logError(`${job} failed`, result.error);
    // The task must not go on as if the batch job had finished.
    if (result.status === 'stopped') cancellation.throwIfAborted();
    return result;
  }

  /**
   * The caller must not end before the batch has. When it comes back after a shutdown or a crash,
   * another process may have resumed the batch or completed it.
   */
  async #runForStoredWork(
    job: string,
    params: object,
    cancellation: AbortSignal,
    signal: AbortSignal,
  ): Promise<JobResult> {
    const interrupted = (hadStarted: boolean): Error =>
      new TaskAbandonedError(job, hadStarted, 'the application began to shut down');
    if (this.#parts.runtime.lifecycle.isShuttingDown) throw interrupted(false);

    let result: JobResult;
    try {
      result = await this.#resultOf(await this.#launch(job, params), cancellation, signal);
      const isTakenOver = result.error instanceof LeaseLostError;
      if (isTakenOver) result = await this.#awaitResult(result.executionId, cancellation, signal);
    } catch (error) {
      const exists =
        error instanceof JobAlreadyRunningError || error instanceof JobAlreadyCompletedError;
      if (!exists) throw error;
      result = await this.#awaitResult(error.executionId, cancellation, signal);
    }
    if (result.stoppedBy !== 'shutdown') return result;
    signal.throwIfAborted();
    throw interrupted(true);
  }

  #resultOf(
    { executionId, local, context }: Launched,
    cancellation: AbortSignal,
    callerSignal?: AbortSignal,
  ): Promise<JobResult> {
    if (!local) return this.#awaitResult(executionId, cancellation, callerSignal);
    this.#stopOn(cancellation, executionId);
    return this.#worker.run(local, context);
  }

  /** For an execution of this process, which also records the stop itself when it ends. */
  #stopOn(cancellation: AbortSignal, executionId: string): void {
    const stop = (): void => void this.stop(executionId).catch(() => {});
    if (cancellation.aborted) stop();
    else cancellation.addEventListener('abort', stop);
  }

  #awaitResult(
    executionId: string,
    cancellation: AbortSignal,
    callerSignal?: AbortSignal,
  ): Promise<JobResult> {
    const { repository, settings, log } = this.#parts;
    return awaitResult(repository, executionId, {
      log,
      interval: Math.min(settings.pollInterval, MAX_RESULT_INTERVAL),
      shutdown: this.#shutdown.signal,
      isLeft: () => callerSignal !== undefined && isHandedOver(callerSignal),
      cancellation,
    });
  }

  /** Leaves the caller's transaction behind, as a task does. */
  #launch(job: string, params: object): Promise<Launched> {
    const { contexts, pending, lifecycle } = this.#parts.runtime;
    if (lifecycle.isShuttingDown) {
      throw new TaskRejectedError(job, EXECUTOR, 'the application is shutting down');
    }
    const context = contexts.capture();
    const launched = contexts.run(context, () => this.#record(job, params, context));
    return pending.track(`the launch of ${job}`, launched);
  }

  async #record(job: string, given: object, context: ContextSnapshot): Promise<Launched> {
    const { runtime, repository, settings } = this.#parts;
    const label = `The parameters of the job '${job}'`;
    if (Object.prototype.toString.call(given) !== '[object Object]') {
      throw invalidOption(label, 'an object', given);
    }
    // A DTO is welcome. Every launch gets the stored form, so a restart sees what the first saw.
    const params = encodeCanonical({ ...given }, label);
    const launch = { job, params, context: storeContext(runtime, context) };

    if (settings.workers !== false) {
      const local = await this.#worker.launch(launch);
      return { executionId: local.id, local, context };
    }
    this.#registry.get(job);
    const executionId = await LockedInstance.use(repository, launch, (instance) =>
      instance.addExecution(undefined),
    );
    this.#warnIfUntaken(job, executionId);
    return { executionId, local: undefined, context };
  }

  #warnIfUntaken(job: string, executionId: string): void {
    const { settings, log } = this.#parts;
    const delay = POLLS_BEFORE_WARNING * settings.pollInterval;
    const check = async (): Promise<void> => {
      if (this.#shutdown.signal.aborted) return;
      if ((await this.execution(executionId))?.status !== 'waiting') return;
      log.warn(
        'untaken',
        `No worker has taken the job '${job}' (execution ${executionId}) in ${delay / 1_000} s. ` +
          'This process has workers: false. Check that another has the job, and a free slot.',
      );
    };
    inCleanContext(() =>
      startTimer(delay, () => void check().catch(() => {}), { background: true }),
    );
  }
}
