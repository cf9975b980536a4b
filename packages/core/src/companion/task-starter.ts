import type { ExecutorRegistry } from '../executor/executor-registry.js';
import type { MethodDispatcher } from '../method/method-dispatcher.js';
import type { MethodCall, StartedTask, StartOptions, Tasks } from '../seams/tasks.js';
import { Task } from '../task/task.js';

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
    const { executor, name, args = [], context, details, attempt, lease } = options;
    const isFunction = typeof work === 'function';
    const definition = this.executors.define({
      name,
      executor,
      timeout: options.timeout ?? (isFunction ? undefined : work.method.timeout),
      run: isFunction ? () => work() : this.dispatcher.bodyOf(work.method, executor),
    });

    let onEnd!: () => void;
    const ended = new Promise<void>((resolve) => (onEnd = resolve));
    const extras = { context, details, attempt, onEnd, signal: lease?.signal };
    const task = new Task(definition, isFunction ? undefined : work.instance, args, extras);
    this.executors.execute(task);
    return {
      result: task.promise as Promise<Result>,
      ended,
      get view() {
        return task.view;
      },
      get isSignalRead() {
        return task.isSignalRead;
      },
      cancel: (reason) => this.executors.find(executor)?.cancel(task, reason),
    };
  }
}
