import type { ExecutorRegistry } from '../executor/executor-registry.js';
import type { MethodDispatcher } from '../method/method-dispatcher.js';
import type { MethodCall, StartedTask, StartOptions, Tasks } from '../seams/tasks.js';
import { Task } from '../task/task.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';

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
