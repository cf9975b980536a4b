import type { ContextCarrier } from '../context/context-carrier.js';
import type { TaskEvents } from '../events/task-events.js';
import { taskScopes } from '../task/current-task.js';
import { TaskTimeoutError } from '../task/task-errors.js';
import type { Task } from '../task/task.js';
import { startTimer } from '../time/timers.js';
import { TaskList } from './task-list.js';

/** Runs the bodies of one executor's tasks, and settles each call exactly once. */
export class TaskRunner {
  readonly running = new TaskList();
  completed = 0;
  failed = 0;
  rejected = 0;

  constructor(
    private readonly contexts: ContextCarrier,
    private readonly events: TaskEvents,
    private readonly defaultTimeout: number | undefined,
    /** The body has ended, which may be long after a timeout has settled the call. */
    private readonly onEnd: (task: Task) => void,
  ) {}

  start(task: Task): void {
    this.running.push(task);
    try {
      this.contexts.run(task.context, () => this.#runInContext(task));
    } catch (error) {
      // Ending it later keeps a queue of tasks that all throw at once from recursing.
      void Promise.resolve().then(() => this.#endWithError(task, error));
    }
  }

  /** Rejects the call now and tells the body to stop. Its worker stays busy until it does. */
  abort(task: Task, reason: unknown): void {
    if (task.isSettled) return;
    this.#fail(task, reason, 'failed');
    task.controller.abort(reason);
    task.onAbort?.(reason);
  }

  reject(task: Task, error: unknown): void {
    this.#fail(task, error, 'rejected');
  }

  #runInContext(task: Task): void {
    taskScopes.enterWith(task);
    task.hasStarted = true;
    const timeout = task.job.timeout ?? this.defaultTimeout;
    if (timeout !== undefined && timeout !== Infinity) {
      const expire = (): void => this.abort(task, new TaskTimeoutError(task.job.name, timeout));
      task.timer = startTimer(timeout, expire);
    }
    const outcome = this.events.isObserved ? this.#runObserved(task) : task.job.run(task);
    Promise.resolve(outcome).then(
      (result) => this.#endWithResult(task, result),
      (error) => this.#endWithError(task, error),
    );
  }

  #runObserved(task: Task): unknown {
    return this.events.surround(task.view, () => {
      this.events.publish({ type: 'started', task: task.view });
      return task.job.run(task);
    });
  }

  #endWithResult(task: Task, result: unknown): void {
    if (!task.isSettled) {
      task.isSettled = true;
      task.timer?.cancel();
      this.completed++;
      task.promise.succeed(result);
      if (this.events.isObserved) this.events.publish({ type: 'completed', task: task.view });
    }
    this.onEnd(task);
  }

  #endWithError(task: Task, error: unknown): void {
    if (!task.isSettled) this.#fail(task, error, 'failed');
    this.onEnd(task);
  }

  #fail(task: Task, error: unknown, type: 'failed' | 'rejected'): void {
    task.isSettled = true;
    task.timer?.cancel();
    this[type]++;
    if (!task.hasStarted) task.refuse(error);
    task.promise.fail(error);
    if (this.events.isObserved) this.events.publish({ type, task: task.view, error });
  }
}
