import type { WaitKind } from '../task/call-promise.js';
import type { Task } from '../task/task.js';

const STRENGTH: Record<WaitKind, number> = { callback: 0, admission: 1, result: 2 };

/** Which running task waits for which other, on all the executors of an application. */
export class WaitGraph {
  readonly #awaited = new Map<Task, Map<Task, WaitKind>>();
  /** The other direction, by the executor of the awaited task. */
  readonly #waiters = new Map<string, Map<Task, Set<Task>>>();

  get isEmpty(): boolean {
    return this.#awaited.size === 0;
  }

  isWaiting(task: Task): boolean {
    return this.#awaited.has(task);
  }

  hasAwaitedTasks(executor: string): boolean {
    return !!this.#waiters.get(executor)?.size;
  }

  resultsAwaitedBy(waiter: Task): Task[] {
    const waits = [...(this.#awaited.get(waiter) ?? [])];
    return waits.filter(([, kind]) => kind === 'result').map(([task]) => task);
  }

  /** The tasks that await its result. */
  waitersFor(task: Task): Task[] {
    const waiters = [...(this.#waiters.get(task.executor)?.get(task) ?? [])];
    return waiters.filter((waiter) => this.#awaited.get(waiter)!.get(task) === 'result');
  }

  add(waiter: Task, task: Task, kind: WaitKind): void {
    const kinds = entryOf(this.#awaited, waiter, () => new Map<Task, WaitKind>());
    if (STRENGTH[kind] >= STRENGTH[kinds.get(task) ?? kind]) kinds.set(task, kind);
    const byTask = entryOf(this.#waiters, task.executor, () => new Map<Task, Set<Task>>());
    entryOf(byTask, task, () => new Set<Task>()).add(waiter);
  }

  remove(task: Task): void {
    for (const awaited of this.#awaited.get(task)?.keys() ?? []) this.#unlink(task, awaited);
    const waiters = this.#waiters.get(task.executor)?.get(task);
    for (const waiter of waiters ?? []) this.#unlink(waiter, task);
  }

  /**
   * Finds what can never move. An executor is stuck if each task on its workers is, and a task is
   * stuck if it waits for one that is stuck or needs a worker of an executor that is.
   *
   * @param executors the tasks on the workers of each full executor; those that can move are deleted
   * @returns a function that lists what a stuck task waits for, in the end, in its own executor's backlog
   */
  findStuck(
    executors: Map<string, readonly Task[]>,
    withCallbacks: boolean,
  ): (holder: Task) => Generator<Task> {
    const tasks = new Set(this.#awaited.keys());
    const awaited = this.#awaited;

    function* stuckBehind(waiter: Task): Generator<Task> {
      for (const [task, kind] of awaited.get(waiter) ?? []) {
        if (!task.blocksWaiters || (kind === 'admission' && !task.awaitsAdmission)) continue;
        if (kind === 'callback' && !withCallbacks) continue;
        if (task.needsWorker ? executors.has(task.executor) : tasks.has(task)) yield task;
      }
    }

    // Everything is presumed stuck, and whatever has no reason to be is taken out.
    for (let before = 0; executors.size > 0 && before !== tasks.size + executors.size;) {
      before = tasks.size + executors.size;
      for (const task of tasks) if (stuckBehind(task).next().done) tasks.delete(task);
      for (const [name, holders] of executors) {
        if (!holders.every((holder) => tasks.has(holder))) executors.delete(name);
      }
    }

    return function* (holder) {
      const reached = new Set([holder]);
      const crossed = new Set<string>();
      for (const waiter of reached) {
        for (const task of stuckBehind(waiter)) {
          if (!task.needsWorker) reached.add(task);
          else if (task.executor === holder.executor) yield task;
          else if (!crossed.has(task.executor)) {
            crossed.add(task.executor);
            executors.get(task.executor)!.forEach((other) => reached.add(other));
          }
        }
      }
    };
  }

  #unlink(waiter: Task, task: Task): void {
    deleteFrom(this.#awaited, waiter, task);
    deleteFrom(this.#waiters.get(task.executor)!, task, waiter);
  }
}

function entryOf<Key, Value>(map: Map<Key, Value>, key: Key, create: () => Value): Value {
  if (!map.has(key)) map.set(key, create());
  return map.get(key)!;
}

function deleteFrom(map: Map<Task, Set<Task> | Map<Task, unknown>>, key: Task, item: Task): void {
  const items = map.get(key)!;
  items.delete(item);
  if (items.size === 0) map.delete(key);
}
