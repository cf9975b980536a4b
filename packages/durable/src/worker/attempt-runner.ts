import { TaskAbandonedError, TaskRejectedError, type TaskView } from 'nestjs-async';
import type { AsyncRuntime, MethodCall, StartedTask } from 'nestjs-async/extension';
import { ABORT_GRACE_MILLIS, endsWithin, RETRY_LATER } from 'nestjs-async/internal';
import type { RetryPolicy } from 'nestjs-async/internal';
import { causeChain, describeError } from 'nestjs-async/internal/codec';
import type { AttemptRecord, Outcome, StoredAttempt } from 'nestjs-async/internal/engine';
import { withinACentury } from '../durable-options.js';
import { readCall } from '../stored-call.js';
import type { ClaimedJob } from './claimed-job.js';

/** What is to be stored about a job, and what is reported if that makes it a dead letter. */
export interface Verdict extends AttemptRecord {
  readonly outcome: Outcome;
  readonly failure?: Failure;
}

export interface Failure {
  readonly error: unknown;
  readonly task?: TaskView;
}

/** Makes one attempt at a job that has a slot, and decides what becomes of the job. */
export interface AttemptDriver {
  /** It never rejects, and resolves only when the body has ended, so a job never overlaps itself. */
  attempt(job: ClaimedJob): Promise<Verdict>;
}

const COMPLETED: Outcome = { type: 'completed' };
const DEAD: Outcome = { type: 'dead' };
export const REQUEUE: Outcome = { type: 'requeue' };
export const PAUSE: Outcome = { type: 'snooze', delay: 1_000 };

const executors = new Map<string, string>();

/** The same string each time, because a new one would have to be hashed for every job. */
export function executorOf(queue: string): string {
  let name = executors.get(queue);
  if (name === undefined) executors.set(queue, (name = `durable:${queue}`));
  return name;
}

/** The driver of `@Durable` methods. It calls the method, and after its last attempt its `@Recover`. */
export class AttemptRunner implements AttemptDriver {
  constructor(
    private readonly runtime: AsyncRuntime,
    /** Interrupts the jobs that have been cancelled or lost. It never rejects. */
    private readonly checkClaims: () => Promise<void>,
  ) {}

  async attempt(job: ClaimedJob): Promise<Verdict> {
    const { target } = job.handler.method;
    let retry: RetryPolicy;
    try {
      retry = restoreCall(this.runtime, job);
    } catch (error) {
      return this.unreadable(job, { error });
    }

    const task =
      target.executor === undefined
        ? this.start(job, (instance) => target.call(instance, job.call!.args))
        : this.#startOnThread(job, target.executor);
    try {
      keepResult(job, await task.result);
    } catch (error) {
      const failure = await this.#awaitBody(job, task, error);
      if (failure) return this.#afterFailure(job, retry, failure);
    }
    return verdictOf(job, COMPLETED, 'completed');
  }

  /** A class's decode may work the next time. `@Recover` cannot run without the arguments. */
  unreadable(job: ClaimedJob, failure: Failure): Verdict {
    const policy = job.handler.method.retry;
    return this.#ifRetried(job, policy, failure) ?? verdictOf(job, DEAD, 'failed', failure);
  }

  async #afterFailure(job: ClaimedJob, retry: RetryPolicy, failure: Failure): Promise<Verdict> {
    const decided = this.ifNoFault(job, failure) ?? this.#ifRetried(job, retry, failure);
    return decided ?? this.recover(job, failure);
  }

  /** After the last attempt. With no `@Recover` for the error, the job is a dead letter. */
  async recover(job: ClaimedJob, failure: Failure): Promise<Verdict> {
    const { target } = job.handler.method;
    if (!target.recoveryFor(failure.error)) return verdictOf(job, DEAD, 'failed', failure);

    // A job that has just been cancelled must not be recovered.
    await this.checkClaims();
    // A task of its own, so that it runs after a timeout too.
    const task = this.start(job, (instance) =>
      this.runtime.retrier.recover(target, instance, job.call!.args, failure.error),
    );
    let second: Failure | undefined;
    try {
      keepResult(job, await task.result);
    } catch (error) {
      second = await this.#awaitBody(job, task, error);
    }
    const interrupted = second && this.ifNoFault(job, second);
    if (interrupted) return interrupted;
    const verdict = verdictOf(job, second ? DEAD : COMPLETED, 'failed', failure);
    const error = second ? describeError(second.error) : verdict.error;
    return { ...verdict, error, recovered: true, failure: second };
  }

  #ifRetried(job: ClaimedJob, policy: RetryPolicy, failure: Failure): Verdict | undefined {
    const { name } = job.handler.method.target;
    const { attempt } = job.claim;
    const delay = this.runtime.retrier.delayAfter({ name, policy, attempt, ...failure });
    if (delay === undefined) return undefined;
    return verdictOf(job, { type: 'retry', delay: withinACentury(delay) }, 'failed', failure);
  }

  /** The verdict for a failure that spends no attempt. */
  ifNoFault(job: ClaimedJob, failure: Failure): Verdict | undefined {
    if (job.interruption) {
      const isCancelled = job.interruption.kind === 'finished';
      return verdictOf(job, REQUEUE, isCancelled ? 'cancelled' : 'interrupted');
    }
    const delay = postponementOf(failure.error);
    if (delay !== undefined) return verdictOf(job, { type: 'snooze', delay }, 'postponed');
    const causes = causeChain(failure.error);
    const hadNoRoom = failure.error instanceof TaskRejectedError && !failure.task?.worker;
    const wasAbandoned = causes.some((cause) => cause instanceof TaskAbandonedError);
    if (!hadNoRoom && !wasAbandoned) return undefined;
    return verdictOf(job, this.runtime.lifecycle.isShuttingDown ? REQUEUE : PAUSE, 'interrupted');
  }

  /** Runs `body` as the job's task. */
  start(job: ClaimedJob, body: (instance: object) => unknown): StartedTask {
    const { provider } = job.handler;
    const { singleton } = provider;
    const work = (): unknown => (singleton ? body(singleton) : provider.resolve().then(body));
    return this.#startTask(job, work, executorOf(job.claim.queue));
  }

  #startOnThread(job: ClaimedJob, executor: string): StartedTask {
    const { provider, method } = job.handler;
    // The thread has an instance of its own, so none is made here.
    const instance = provider.singleton ?? (provider.type.prototype as object);
    return this.#startTask(job, { method: method.target, instance, isOneAttempt: true }, executor);
  }

  #startTask(job: ClaimedJob, work: (() => unknown) | MethodCall, executor: string): StartedTask {
    const { method } = job.handler;
    const { id, queue, attempt, scheduledFor } = job.claim;
    const { args, context } = job.call!;
    const task = (job.task = this.runtime.tasks.start(work, {
      executor,
      name: method.target.name,
      args,
      context,
      timeout: method.isWorkflow ? Infinity : method.timeout,
      details:
        scheduledFor === undefined
          ? { id, queue }
          : { id, queue, scheduledFor: new Date(scheduledFor) },
      job,
      attempt,
    }));
    if (job.interruption) task.cancel(job.interruption.reason);
    return task;
  }

  /** The task has failed, and its body may still run. Gives nothing if that succeeds all the same. */
  async #awaitBody(
    job: ClaimedJob,
    task: StartedTask,
    error: unknown,
  ): Promise<Failure | undefined> {
    await waitForBody(job, task, error);
    // A body that has never looked at its signal cannot have returned early because of it.
    const { lateResult } = task;
    if (job.interruption?.kind === 'lost' && lateResult && !task.isSignalRead) {
      keepResult(job, lateResult.value);
      return undefined;
    }
    return { error, task: task.view };
  }
}

/** For how many milliseconds a `RetryLater` among the causes asks to wait. */
export function postponementOf(error: unknown): number | undefined {
  const delay = causeChain(error)
    .map((cause) => (cause as { [RETRY_LATER]?: unknown } | undefined)?.[RETRY_LATER])
    .find((each) => typeof each === 'number');
  return delay === undefined ? undefined : withinACentury(delay);
}

/** What a method returns replaces what it has given to `setResult`. */
export function keepResult(job: ClaimedJob, returned: unknown): void {
  if (returned !== undefined) job.setResult(returned);
}

/** Sets `job.call`, and gives the job's retry policy. It throws if a class's decode does. */
export function restoreCall({ contexts }: AsyncRuntime, job: ClaimedJob): RetryPolicy {
  const { args, context, retry } = readCall(job.handler.method, job.claim.call);
  job.call = { args, context: contexts.deserialize(context) };
  return retry;
}

/** For a task that has failed with `error`. The job keeps its slot and its keys meanwhile. */
export async function waitForBody(
  job: ClaimedJob,
  task: StartedTask,
  error: unknown,
): Promise<void> {
  if (task.hasEnded || (await endsWithin(ABORT_GRACE_MILLIS, task.ended))) return;
  job.isStuck = true;
  // A timeout would otherwise be told of only when the body ends, which it may never do.
  if (!job.interruption && !(error instanceof TaskAbandonedError)) job.report(error);
  job.holder.onStuck();
  await task.ended;
  job.isStuck = false;
}

/** The verdict on an attempt that has been made, with its entry for the job's history. */
export function verdictOf(
  job: ClaimedJob,
  outcome: Outcome,
  ending: StoredAttempt['outcome'],
  failure?: Failure,
): Verdict {
  const error = failure && describeError(failure.error);
  const attempt = {
    attempt: job.claim.attempt,
    outcome: ending,
    startedAt: job.startedAt!,
    finishedAt: Date.now(),
    worker: job.holder.workerId,
    error,
  };
  return { outcome, attempt, error, progress: job.progress, result: job.result, failure };
}
