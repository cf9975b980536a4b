import type { RetryPolicy } from '../retry/retry-policy.js';
import type { TaskInfo, TaskView } from '../task/task-info.js';
import type { ContextSnapshot } from './contexts.js';
import type { TaskMethod } from './methods.js';

export interface FailedAttempt {
  readonly name: string;
  readonly policy: RetryPolicy;
  /** Counts from 1. */
  readonly attempt: number;
  readonly error: unknown;
  readonly task?: TaskView;
}

/** The one decision between another attempt, `@Recover` and failure. */
export interface Retries {
  /** Makes attempts in memory, until `signal` or that of the current task aborts. */
  run<Result>(
    name: string,
    policy: RetryPolicy,
    attemptOnce: (attempt: number) => Result | PromiseLike<Result>,
    signal?: AbortSignal,
  ): Promise<Result>;
  /** The wait in milliseconds, which is published as `'retrying'`, or `undefined` to give up. */
  delayAfter(failed: FailedAttempt): number | undefined;
  /**
   * Gives the result of the nearest `@Recover` method, or throws `error` if none fits. An aborted
   * task is not recovered: its call has been rejected already.
   */
  recover(
    method: TaskMethod,
    instance: object,
    args: readonly unknown[],
    error: unknown,
  ): Promise<unknown>;
}

/** Where the failures go that have no caller to receive them. */
export interface ErrorReporter {
  /** Hands the error to `onUncaughtError`, in the task's context. It never throws. */
  report(error: unknown, task: TaskInfo, context?: ContextSnapshot): void;
  /**
   * The same outcome, but a rejection that nobody awaits is reported. `onAwait` runs in the context
   * of whoever awaits it, or a promise that is chained to it. A mere callback does not count.
   */
  watch<Result>(outcome: Promise<Result>, task: TaskInfo, onAwait?: () => void): Promise<Result>;
}
