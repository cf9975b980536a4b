import { TaskTimeoutError } from 'nestjs-async';
import type { ContextSnapshot } from 'nestjs-async/extension';
import { ABORT_GRACE_MILLIS, endsWithin, inCleanContext, PollLoop } from 'nestjs-async/internal';
import { decodeCanonical, messageOf } from 'nestjs-async/internal/codec';
import { JobAlreadyRunningError, JobCrashedError } from '../errors.js';
import { findUnattended, type Unattended } from '../repository/execution-store.js';
import { addSteps, LockedInstance, type Launch } from '../repository/launch.js';
import type { JobResult } from './job-execution.js';
import type { BatchJobRegistry } from './batch-job-registry.js';
import { LocalExecution, type BatchParts } from './local-execution.js';
import { restoreContext } from './stored-context.js';

export const EXECUTOR = 'batch';

// A crash is counted against every execution that was running. After two crashes with no commit, an
// execution runs apart from other crashed ones, so that the third tells which of them is the cause.
const CRASHES_TO_RUN_ALONE = 2;
const CRASHES_TO_GIVE_UP = 3;

/** Runs executions in this process: those launched here, and those that no process attends to. */
export class BatchWorker {
  /** Each with the number of crashes that it was resumed after. */
  readonly #executions = new Map<LocalExecution, number>();
  /** For each execution whose step has run on past its timeout, the function that ends it. */
  readonly #overdue = new Set<() => Promise<unknown>>();
  readonly #polls: PollLoop;

  constructor(
    private readonly parts: BatchParts,
    private readonly registry: BatchJobRegistry,
  ) {
    const { settings, log } = parts;
    this.#polls = new PollLoop(
      settings.pollInterval,
      () => this.#takeUnattended(),
      (error) => log.warn('poll', `Could not resume batch jobs: ${messageOf(error)}`),
    );
    if (!settings.workers) this.#polls.unref();
  }

  /** The first look comes after one interval, so that a launch at boot comes first. */
  startPolling(): void {
    if (!this.parts.runtime.lifecycle.isShuttingDown) this.#polls.startLater();
  }

  shutDown(): void {
    void this.#polls.stop();
    for (const execution of this.#executions.keys()) execution.stop('shutdown');
  }

  /** Shutdown waits no longer for steps that have ignored their timeout. */
  async endOverdue(): Promise<void> {
    await Promise.all(Array.from(this.#overdue, (end) => end()));
  }

  find(executionId: string): LocalExecution | undefined {
    return [...this.#executions.keys()].find(({ id }) => id === executionId);
  }

  /** Makes the steps first, so that a launch that cannot work is refused and records nothing. */
  async launch(launch: Launch): Promise<LocalExecution> {
    const { repository, settings } = this.parts;
    const { job, params } = launch;
    // On PGlite a long chunk keeps even a live owner from renewing its lease.
    for (const { id, launch: running } of this.#executions.keys()) {
      if (running.job !== job || running.params !== params) continue;
      throw new JobAlreadyRunningError(job, id, settings.lease);
    }

    const steps = await this.registry.stepsOf(job, decodeCanonical(params) as object);
    const names = steps.map(({ name }) => name);
    const { id, states } = await LockedInstance.use(repository, launch, async (instance, tx) => {
      const id = await instance.addExecution(settings.lease);
      return { id, states: await addSteps(tx, repository.schema, id, names) };
    });
    const execution = this.#add(launch, id, 0);
    execution.setSteps(steps, states);
    return execution;
  }

  /** Runs it to its end, and never rejects. The caller's task lends its worker meanwhile. */
  async run(execution: LocalExecution, context: ContextSnapshot): Promise<JobResult> {
    const { tasks, pending } = this.parts.runtime;
    const { id, launch, lease } = execution;
    const params = decodeCanonical(launch.params) as object;
    const work = (): Promise<void> =>
      execution.run(() => this.registry.stepsOf(launch.job, params));
    const options = { name: launch.job, args: [params], details: { id }, context, lease };

    const task = tasks.start(work, { executor: EXECUTOR, ...options });
    const rejection = await task.result.then(
      () => undefined,
      (error: unknown) => ({ error }),
    );
    const failure = rejection && execution.failureOf(rejection.error);
    let ending: Promise<JobResult> | undefined;
    const end = (): Promise<JobResult> =>
      (ending ??= pending.track(`the end of ${launch.job}`, execution.end(failure)).finally(() => {
        this.#executions.delete(execution);
        this.#overdue.delete(end);
      }));
    if (!(rejection?.error instanceof TaskTimeoutError)) return end();

    // The lease is kept until the step really ends, so that a restart cannot run beside it.
    this.#overdue.add(end);
    if (await endsWithin(ABORT_GRACE_MILLIS, task.ended)) return end();
    void task.ended.then(end);
    return execution.resultOf(failure);
  }

  /** For an execution that nobody awaits. A failure goes to `onUncaughtError`. */
  runInBackground(execution: LocalExecution, context: ContextSnapshot): Promise<JobResult> {
    return inCleanContext(async () => {
      const result = await this.run(execution, context);
      if (result.status === 'failed') {
        this.#report(result.error, execution.launch, execution.id, context);
      }
      return result;
    });
  }

  #add(launch: Launch, id: string, crashes: number): LocalExecution {
    const execution = new LocalExecution(this.parts, launch, id);
    this.#executions.set(execution, crashes);
    if (this.parts.runtime.lifecycle.isShuttingDown) execution.stop('shutdown');
    return execution;
  }

  async #takeUnattended(): Promise<void> {
    const { runtime, repository, settings, log } = this.parts;
    const jobs = this.registry.names();
    if (jobs.length === 0) return;
    for (const found of await findUnattended(repository, jobs, settings.pollInterval)) {
      if (runtime.lifecycle.isShuttingDown) return;
      if (this.find(found.id) || !this.#hasRoomFor(found)) continue;
      await runtime.pending
        .track(`resuming ${found.job}`, this.#take(found))
        .catch((error) => log.error('resume', `Could not resume the job '${found.job}'`, error));
    }
  }

  /** What this process cannot start at once is left to another. */
  #hasRoomFor({ crashes }: Unattended): boolean {
    if (crashes >= CRASHES_TO_GIVE_UP) return true;
    const { corePoolSize } = this.parts.runtime.executors.get(EXECUTOR, 'BatchModule').limits;
    const crashed = [crashes, ...this.#executions.values()].filter((count) => count > 0);
    const mustWait =
      crashes > 0 && crashed.length > 1 && Math.max(...crashed) >= CRASHES_TO_RUN_ALONE;
    return this.#executions.size < Math.max(corePoolSize, 1) && !mustWait;
  }

  /** The execution is recorded before any of the user's code runs, so that a crash in it counts. */
  async #take(found: Unattended): Promise<void> {
    const { runtime, repository, settings } = this.parts;
    const { job, crashes } = found;
    const context = restoreContext(runtime, found.context);
    const error = crashes >= CRASHES_TO_GIVE_UP ? crashedError(job, crashes) : undefined;
    const id = await LockedInstance.use(repository, found, async (instance) => {
      if (!instance.isUnattended(found.id)) return undefined;
      if (!error) return instance.addExecution(settings.lease);
      await instance.giveUp(error);
      return found.id;
    });
    if (id === undefined) return;
    if (error) this.#report(error, found, id, context);
    else void this.runInBackground(this.#add(found, id, crashes), context);
  }

  #report(error: unknown, { job, params }: Launch, id: string, context: ContextSnapshot): void {
    const task = { name: job, executor: EXECUTOR, args: [decodeCanonical(params)], id };
    this.parts.runtime.errors.report(error, task, context);
  }
}

function crashedError(job: string, crashes: number): Error {
  const message =
    `The job '${job}' lost its process ${crashes} times in a row without a commit, so it will ` +
    'not resume by itself again. Look for an item that uses up the memory, exits the process ' +
    'or blocks the event loop, then launch the job again.';
  return new JobCrashedError(job, crashes, message);
}
