import type { TaskJob } from '../task/current-task.js';
import type { TaskDetails, TaskView } from '../task/task-info.js';
import type { ContextSnapshot } from './contexts.js';
import type { TaskMethod } from './methods.js';

/** A method runs with its `@Retryable` and `@Recover`, and in a thread if the executor has them. */
export interface MethodCall {
  readonly method: TaskMethod;
  readonly instance: object;
  /** Leaves out `@Retryable` and `@Recover`, for a companion that applies them itself. */
  readonly isOneAttempt?: boolean;
}

export interface StartOptions {
  /** The name of an executor that exists. */
  readonly executor: string;
  readonly name: string;
  /** A method is called with these. Either way `onUncaughtError` and observers are shown them. */
  readonly args?: readonly unknown[];
  /** Default: the caller's. */
  readonly context?: ContextSnapshot;
  /** In milliseconds. Default: the method's, or else the executor's. */
  readonly timeout?: number;
  readonly details?: TaskDetails;
  /** What `currentJob()` stands for in the task, also on a thread. */
  readonly job?: TaskJob;
  /** The number of the first attempt, if earlier ones were made elsewhere. */
  readonly attempt?: number;
  /** The task is aborted if the lease is lost. Releasing it is up to the caller. */
  readonly lease?: { readonly signal: AbortSignal };
}

export interface StartedTask<Result = unknown> {
  /** Rejects as soon as the task is aborted. A rejection that nobody looks at is reported. */
  readonly result: Promise<Result>;
  /**
   * Resolves when the body has really ended, and so have the calls that were stopped with it, or
   * when it will never start. It never rejects.
   */
  readonly ended: Promise<void>;
  readonly hasEnded: boolean;
  /** What the body has returned after the task was aborted, unless that stopped one of its calls. */
  readonly lateResult: { readonly value: unknown } | undefined;
  readonly view: TaskView;
  /** Whether anybody has read `view.signal`. If not, the body cannot have stopped early for it. */
  readonly isSignalRead: boolean;
  /** Aborts the task's signal, stops the calls that it awaits, and rejects `result` with `reason`. */
  cancel(reason: unknown): void;
}

/** How schedules, durable jobs and batch jobs run their work. */
export interface Tasks {
  /** Never throws: an executor that is full or unfit rejects `result`. */
  start<Result>(
    work: (() => Result | PromiseLike<Result>) | MethodCall,
    options: StartOptions,
  ): StartedTask<Result>;
}
