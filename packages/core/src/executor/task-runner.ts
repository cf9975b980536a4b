import type { TaskEvents } from '../events/task-events.js';
import type { Contexts } from '../seams/contexts.js';
import { taskScopes } from '../task/current-task.js';
import { TaskTimeoutError } from '../task/task-errors.js';
import type { Task } from '../task/task.js';
import { startTimer } from '../time/timers.js';
import { LinkedList } from './linked-list.js';

/** Runs the bodies of one executor's tasks, and settles each call exactly once. */
export class TaskRunner {
  readonly running = new LinkedList<Task>();
  completed = 0;
  failed = 0;
  rejected = 0;

  constructor(
    private readonly contexts: Contexts,
    private readonly events: TaskEvents,
    private readonly defaultTimeout: number | undefined,
    /** The body has ended, which may be long after a timeout has settled the call. */
    private readonly onEnd: (task: Task) => void,
  ) {}

  start(task: Task): void {
    task.start();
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
    this.#fail(task, reason, 'failed');
    task.abort(reason);
  }

  reject(task: Task, error: unknown): void {
    this.#fail(task, error, 'rejected');
  }

  #runInContext(task: Task): void {
    taskScopes.enterWith(task);
    const { definition } = task;
    const timeout = definition.timeout ?? this.defaultTimeout;
    if (timeout !== undefined && timeout !== Infinity) this.#limit(task, timeout);
    const outcome = this.events.isObserved ? this.#runObserved(task) : definition.run(task);
    Promise.resolve(outcome).then(
      (result) => this.#endWithResult(task, result),
      (error) => this.#endWithError(task, error),
    );
  }

  #limit(task: Task, timeout: number): void {
    const expire = (): void => this.abort(task, new TaskTimeoutError(task.name, timeout));
    task.limitBy(startTimer(timeout, expire));
  }

  #runObserved(task: Task): unknown {
    return this.events.surround(task.view, () => {
      this.events.publish({ type: 'started', task: task.view });
      return task.definition.run(task);
    });
  }

  #endWithResult(task: Task, result: unknown): void {
    if (!task.isSettled) {
      this.completed++;
      task.succeed(result);
      if (this.events.isObserved) this.events.publish({ type: 'completed', task: task.view });
    } else if (!task.hasStoppedCalls) task.extras?.onLateResult?.(result);
    this.#end(task);
  }

  #endWithError(task: Task, error: unknown): void {
    if (!task.isSettled) this.#fail(task, error, 'failed');
    this.#end(task);
  }

  /** The calls that were stopped with a task are part of its work, so it keeps its worker for them. */
  #end(task: Task): void {
    const { stoppedCallsEnded } = task;
    if (stoppedCallsEnded) void stoppedCallsEnded.then(() => this.#leave(task));
    else this.#leave(task);
  }

  #leave(task: Task): void {
    this.running.remove(task);
    this.onEnd(task);
  }

  #fail(task: Task, error: unknown, type: 'failed' | 'rejected'): void {
    this[type]++;
    task.fail(error);
    if (this.events.isObserved) this.events.publish({ type, task: task.view, error });
  }
}
