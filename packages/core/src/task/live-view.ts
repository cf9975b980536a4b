import type { TaskView } from './task-info.js';
import type { Task } from './task.js';

/**
 * Its changing fields are own accessors, so a spread or a log line shows them. All views share the
 * accessor functions: a closure for each would cost more than the task does.
 */
export class LiveView implements TaskView {
  readonly name: string;
  readonly executor: string;
  declare readonly worker: string | undefined;
  declare readonly attempt: number;
  declare readonly signal: AbortSignal;
  readonly #task: Task;

  static readonly #accessors = Object.entries({
    worker: (task: Task) => task.worker?.name,
    attempt: (task: Task) => task.attempt,
    signal: (task: Task) => task.controller.signal,
  }).map(([key, read]) => ({
    key,
    descriptor: {
      enumerable: true,
      get(this: LiveView): unknown {
        return read(this.#task);
      },
    },
  }));

  constructor(task: Task) {
    this.#task = task;
    this.name = task.job.name;
    this.executor = task.job.executor;
    for (const { key, descriptor } of LiveView.#accessors) {
      Object.defineProperty(this, key, descriptor);
    }
    if (task.extras?.details) Object.assign(this, task.extras.details);
  }

  /** On the prototype, where no logger finds it. */
  get args(): readonly unknown[] {
    return this.#task.args;
  }
}
