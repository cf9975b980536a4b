import type { Task } from '../task/task.js';

/**
 * Cancels tasks when their caller's signal aborts. It keeps one listener for each signal: adding
 * one takes time in proportion to those that are there, and Node warns beyond ten.
 */
export class AbortWatch {
  readonly #tasks = new Map<AbortSignal, Set<Task>>();

  constructor(private readonly cancel: (task: Task, reason: unknown) => void) {}

  add(task: Task, signal: AbortSignal): void {
    signal.throwIfAborted();
    this.#tasks.set(signal, (this.#tasks.get(signal) ?? new Set<Task>()).add(task));
    signal.addEventListener('abort', this.#onAbort);
  }

  remove(task: Task, signal: AbortSignal): void {
    const tasks = this.#tasks.get(signal);
    if (!tasks?.delete(task) || tasks.size > 0) return;
    this.#tasks.delete(signal);
    signal.removeEventListener('abort', this.#onAbort);
  }

  readonly #onAbort = (event: Event): void => {
    const signal = event.target as AbortSignal;
    // Newest first, so that a worker which comes free is not given a task that is about to go.
    const tasks = [...(this.#tasks.get(signal) ?? [])].reverse();
    for (const task of tasks) this.cancel(task, signal.reason);
  };
}
