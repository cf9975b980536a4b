import { TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import { inCleanContext, invalidOption, logError } from 'nestjs-async/internal';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { PoolExecutor } from 'nestjs-async/internal';
import { migrate, type Database, type Page } from 'nestjs-async/internal/sql';
import type { BatchSettings } from '../batch-options.js';
import { JobAlreadyRunningError, JobNotFoundError } from '../errors.js';
import { claim } from '../repository/claim.js';
import { requestStop } from '../repository/execution-store.js';
import { JobHistory } from '../repository/job-history.js';
import { BATCH_SCHEMA } from '../repository/schema.js';
import { decode, encode } from '../repository/stored-value.js';
import type {
  ExecutionQuery,
  JobExecution,
  JobResult,
  PageQuery,
  SkippedItem,
  StartedJob,
} from './job-execution.js';
import { JobLauncher } from './job-launcher.js';
import { JobRegistry } from './job-registry.js';
import { JobRun } from './job-run.js';

const EXECUTOR = 'batch';

export class DatabaseJobLauncher extends JobLauncher {
  readonly #runtime: AsyncRuntime;
  readonly #database: Database;
  readonly #settings: BatchSettings;
  readonly #executor: PoolExecutor;
  readonly #registry: JobRegistry;
  readonly #history: JobHistory;
  readonly #runs = new Set<JobRun>();

  constructor(runtime: AsyncRuntime, database: Database, settings: BatchSettings) {
    super();
    this.#runtime = runtime;
    this.#database = database;
    this.#settings = settings;
    // A job uses two connections at most, so four leave room for the leases in a pool of ten.
    this.#executor = runtime.executors.ensure(EXECUTOR, { concurrency: 4, queueCapacity: 1000 });
    this.#registry = new JobRegistry(runtime);
    this.#history = new JobHistory(database);
    runtime.lifecycle.add({
      init: () => this.#migrate(),
      stop: () => this.#runs.forEach((run) => run.stop()),
      close: () => database.close(),
    });
  }

  async run(job: string, params: object = {}): Promise<JobResult> {
    const run = await this.#launch(job, params);
    // A schedule that only awaits the call would otherwise fail without a trace.
    return this.#follow(run, this.#submit(run), (error) => logError(`${run.name} failed`, error));
  }

  async start(job: string, params: object = {}): Promise<StartedJob> {
    const run = await this.#launch(job, params);
    const context = this.#runtime.contexts.capture();
    const info = { name: run.name, executor: EXECUTOR, args: [params], id: run.executionId };
    const task = this.#submit(run);
    // Awaited in the caller's context, the task would be lent the caller's worker.
    const result = inCleanContext(() =>
      this.#follow(run, task, (error) => this.#runtime.errors.report(error, info, context)),
    );
    return { executionId: run.executionId, result };
  }

  async restart(executionId: string): Promise<StartedJob> {
    const execution = await this.execution(executionId);
    if (!execution) throw new JobNotFoundError(`There is no execution '${executionId}'.`);
    return this.start(execution.job, execution.params);
  }

  async stop(executionId: string): Promise<boolean> {
    const local = [...this.#runs].find((run) => run.executionId === executionId);
    local?.stop();
    return (await requestStop(this.#database, executionId)) || local !== undefined;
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

  skippedItems(executionId: string, query: PageQuery = {}): Promise<Page<SkippedItem>> {
    return this.#history.skippedItems(executionId, query);
  }

  async #migrate(): Promise<void> {
    try {
      await migrate(this.#database, BATCH_SCHEMA);
    } catch (error) {
      // Nest calls no shutdown hook after a boot that failed.
      await this.#database.close();
      throw error;
    }
  }

  /** Leaves the caller's transaction behind, as a task does. */
  #launch(job: string, params: object): Promise<JobRun> {
    const { contexts, pending, lifecycle } = this.#runtime;
    if (lifecycle.isShuttingDown) {
      throw new TaskRejectedError(job, EXECUTOR, 'the application is shutting down');
    }
    const launch = contexts.run(contexts.capture(), () => this.#claim(job, params));
    return pending.track(`the launch of ${job}`, launch);
  }

  async #claim(job: string, given: object): Promise<JobRun> {
    const label = `The parameters of the job '${job}'`;
    if (Object.prototype.toString.call(given) !== '[object Object]') {
      throw invalidOption(label, 'an object', given);
    }
    // A DTO is welcome. Every launch gets the stored form, so a restart sees what the first saw.
    const params = encode({ ...given }, label);
    const { lease, transaction } = this.#settings;

    // On PGlite a long chunk keeps even a live owner from renewing its lease.
    const twin = [...this.#runs].find((run) => run.name === job && run.params === params);
    if (twin) throw new JobAlreadyRunningError(job, twin.executionId, lease);

    const steps = await this.#registry.stepsOf(job, decode(params) as object);
    const stepNames = steps.map(({ name }) => name);
    const claimed = await claim(this.#database, { job, params, stepNames, lease });
    const run = new JobRun({
      ...claimed,
      name: job,
      params,
      steps,
      lease,
      runtime: this.#runtime,
      database: this.#database,
      begin: transaction ?? ((work) => this.#database.transaction(work)),
    });
    this.#runs.add(run);
    if (this.#runtime.lifecycle.isShuttingDown) run.stop();
    return run;
  }

  #submit(run: JobRun): Promise<void> {
    return this.#executor.submit(() => run.runSteps(), {
      name: run.name,
      args: [decode(run.params)],
      details: { id: run.executionId },
    });
  }

  /** Records the end also of a task that was rejected, timed out or abandoned. */
  async #follow(
    run: JobRun,
    task: Promise<void>,
    onFailure: (error: unknown) => void,
  ): Promise<JobResult> {
    let failure: { error: unknown } | undefined;
    try {
      await task;
    } catch (error) {
      failure = { error };
    }
    const result = await this.#runtime.pending.track(`the end of ${run.name}`, run.end(failure));
    this.#runs.delete(run);
    const isReported = result.error instanceof TaskAbandonedError;
    if (result.status === 'failed' && !isReported) onFailure(result.error);
    return result;
  }
}
