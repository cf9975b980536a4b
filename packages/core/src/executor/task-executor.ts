import type { Duration } from '../options/parsers.js';

export interface ExecutorStats {
  /** Workers, busy or idle. */
  readonly poolSize: number;
  /** Tasks that have left the queue and have not ended. */
  readonly active: number;
  /** Tasks that need a worker, also those that wait for room under the `'wait'` policy. */
  readonly queued: number;
  readonly completed: number;
  readonly failed: number;
  /** Tasks that were refused or dropped. */
  readonly rejected: number;
}

export interface ExecutorLimits {
  readonly corePoolSize: number;
  readonly maxPoolSize: number;
  readonly queueCapacity: number;
}

export interface SubmitOptions {
  /** For logs and events. The default is the function's name. */
  readonly name?: string;
  /** Replaces the executor's `timeout`. */
  readonly timeout?: Duration;
  /** Cancels the task: the call rejects with the signal's reason. */
  readonly signal?: AbortSignal;
}

/** A bounded pool of workers. As a token, this class stands for the default executor. */
export abstract class TaskExecutor {
  abstract readonly name: string;
  abstract readonly limits: ExecutorLimits;

  /** Runs a function as `@Async` runs a method. */
  abstract submit<Result>(
    work: () => Result | PromiseLike<Result>,
    options?: SubmitOptions,
  ): Promise<Result>;

  /** Resolves when nothing is running or queued. */
  abstract idle(): Promise<void>;

  abstract stats(): ExecutorStats;
}
