import type { ContextSnapshot } from '../context/context-carrier.js';
import type { ExecutorRegistry } from '../executor/executor-registry.js';
import type { MethodDispatcher } from '../method/method-dispatcher.js';
import type { TaskMethod } from '../method/task-method.js';
import type { TaskDetails, TaskView } from '../task/task-info.js';
import { Task } from '../task/task.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';

/** A method runs with its `@Retryable` and `@Recover`, and in a thread if the executor has them. */
export interface MethodCall {
  readonly method: TaskMethod;
  readonly instance: object;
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
  /** The number of the first attempt, if earlier ones were made elsewhere. */
  readonly attempt?: number;
  /** The task is aborted if the lease is lost. Releasing it is up to the caller. */
  readonly lease?: { readonly signal: AbortSignal };
}

export interface StartedTask<Result = unknown> {
  /** Rejects as soon as the task is aborted. A rejection that nobody looks at is reported. */
  readonly result: Promise<Result>;
  /** Resolves when the body has really ended, or will never start. It never rejects. */
  readonly ended: Promise<void>;
  readonly view: TaskView;
  /** Aborts the task's signal, and rejects `result` with `reason`. */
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

export class TaskStarter implements Tasks {
  constructor(
    private readonly executors: ExecutorRegistry,
    private readonly dispatcher: MethodDispatcher,
    private readonly errors: UncaughtErrors,
  ) {}

  start<Result>(
    work: (() => Result | PromiseLike<Result>) | MethodCall,
    options: StartOptions,
  ): StartedTask<Result> {
    const { name, args = [], context, details, attempt, lease } = options;
    const executor = this.executors.find(options.executor);
    const isFunction = typeof work === 'function';
    const timeout = options.timeout ?? (isFunction ? undefined : work.method.timeout);
    const run = (task: Task): unknown =>
      isFunction ? work() : this.dispatcher.bodyOf(work.method, executor!)(task);
    const job = { name, timeout, run, errors: this.errors, executor: options.executor };

    let onEnd!: () => void;
    const ended = new Promise<void>((resolve) => (onEnd = resolve));
    const extras = { context, details, attempt, onEnd, signal: lease?.signal };
    const task = new Task(job, isFunction ? undefined : work.instance, args, extras);
    try {
      const known = this.executors.get(options.executor, name);
      if (isFunction) known.checkTakesFunctions();
      known.execute(task);
    } catch (error) {
      task.isSettled = true;
      task.refuse(error);
      task.promise.fail(error);
      onEnd();
    }
    return {
      result: task.promise as Promise<Result>,
      ended,
      get view() {
        return task.view;
      },
      cancel: (reason) => executor?.cancel(task, reason),
    };
  }
}
