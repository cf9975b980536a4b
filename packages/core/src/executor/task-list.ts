import type { Task } from '../task/task.js';

/**
 * A first-in, first-out list whose links are in the tasks, so every change is O(1) and allocates
 * nothing. A task is in one list at a time.
 */
export class TaskList {
  first: Task | undefined;
  size = 0;
  #last: Task | undefined;

  push(task: Task): void {
    task.list = this;
    task.previous = this.#last;
    if (this.#last) this.#last.next = task;
    else this.first = task;
    this.#last = task;
    this.size++;
  }

  shift(): Task | undefined {
    const task = this.first;
    if (task) this.remove(task);
    return task;
  }

  remove(task: Task): void {
    const { previous, next } = task;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    task.list = task.previous = task.next = undefined;
    this.size--;
  }

  toArray(): Task[] {
    const tasks: Task[] = [];
    for (let task = this.first; task; task = task.next) tasks.push(task);
    return tasks;
  }
}
