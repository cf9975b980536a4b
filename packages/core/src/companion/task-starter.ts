import type { ExecutorRegistry } from '../executor/executor-registry.js';
import type { MethodDispatcher } from '../method/method-dispatcher.js';
import type { MethodCall, StartedTask, StartOptions, Tasks } from '../seams/tasks.js';
import type { TaskView } from '../task/task-info.js';
import { Task, type TaskDefinition, type TaskExtras } from '../task/task.js';

/** How long an aborted body gets to stop before its companion treats it as stuck. */
export const ABORT_GRACE_MILLIS = 500;

export class TaskStarter implements Tasks {
  constructor(
    private readonly executors: ExecutorRegistry,
    private readonly dispatcher: MethodDispatcher,
  ) {}

  start<Result>(
    work: (() => Result | PromiseLike<Result>) | MethodCall,
    options: StartOptions,
  ): StartedTask<Result> {
    const { executor, name } = options;
    const isFunction = typeof work === 'function';
    const definition = this.executors.define({
      name,
      executor,
      timeout: options.timeout ?? (isFunction ? undefined : work.method.timeout),
      run: isFunction
        ? () => work()
        : this.dispatcher.bodyOf(work.method, executor, work.isOneAttempt),
    });

    const instance = isFunction ? undefined : work.instance;
    return new TaskHandle(this.executors, definition, instance, options);
  }
}

/** It is its task's extras too. A worker starts one for each job, so it allocates little. */
class TaskHandle<Result> implements StartedTask<Result>, TaskExtras {
  readonly context: TaskExtras['context'];
  readonly details: TaskExtras['details'];
  readonly job: TaskExtras['job'];
  readonly attempt: number | undefined;
  readonly signal: AbortSignal | undefined;
  lateResult: { readonly value: unknown } | undefined;
  readonly #task: Task;
  #ended: Promise<void> | undefined;
  #resolveEnded: (() => void) | undefined;

  constructor(
    private readonly executors: ExecutorRegistry,
    definition: TaskDefinition,
    instance: object | undefined,
    { args = [], context, details, job, attempt, lease }: StartOptions,
  ) {
    this.context = context;
    this.details = details;
    this.job = job;
    this.attempt = attempt;
    this.signal = lease?.signal;
    this.#task = new Task(definition, instance, args, this);
    executors.execute(this.#task);
  }

  get result(): Promise<Result> {
    return this.#task.promise as Promise<Result>;
  }

  get hasEnded(): boolean {
    return this.#task.state === 'ended';
  }

  get ended(): Promise<void> {
    return (this.#ended ??= this.hasEnded
      ? Promise.resolve()
      : new Promise((resolve) => (this.#resolveEnded = resolve)));
  }

  get view(): TaskView {
    return this.#task.view;
  }

  get isSignalRead(): boolean {
    return this.#task.isSignalRead;
  }

  cancel(reason: unknown): void {
    this.executors.find(this.#task.executor)?.cancel(this.#task, reason);
  }

  onEnd(): void {
    this.#resolveEnded?.();
  }

  onLateResult(value: unknown): void {
    this.lateResult = { value };
  }
}
