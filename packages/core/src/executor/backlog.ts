import type { Task } from '../task/task.js';
import { LinkedList } from './linked-list.js';

/** The tasks of one executor that need a worker: its queue, and those that wait for room in it. */
export class Backlog {
  readonly #queued = new LinkedList<Task>();
  readonly #waiting = new LinkedList<Task>();

  constructor(private readonly capacity: number) {}

  get size(): number {
    return this.#queued.size + this.#waiting.size;
  }

  get hasRoom(): boolean {
    return this.#queued.size < this.capacity;
  }

  get first(): Task | undefined {
    return this.#queued.first ?? this.#waiting.first;
  }

  /** The waiting tasks come first, because dropping a queued one would let one of them in. */
  tasks(): Task[] {
    return [...this.#waiting, ...this.#queued];
  }

  add(task: Task): void {
    if (this.hasRoom) return this.#enqueue(task);
    task.waitForRoom();
    this.#waiting.push(task);
  }

  /** Queues `task` in place of the oldest one, and returns that. With no queue, it is `task`. */
  replaceOldest(task: Task): Task {
    this.#enqueue(task);
    return this.#queued.shift()!;
  }

  /** The room that a task leaves in the queue goes to the one that has waited longest for it. */
  remove(task: Task): void {
    (task.state === 'queued' ? this.#queued : this.#waiting).remove(task);
    if (this.#waiting.size > 0 && this.hasRoom) this.#enqueue(this.#waiting.shift()!);
  }

  #enqueue(task: Task): void {
    task.enqueue();
    this.#queued.push(task);
  }
}
