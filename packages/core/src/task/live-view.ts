import type { TaskDetails, TaskView } from './task-info.js';

type Source = Omit<TaskView, 'worker'> & {
  readonly workerName: string | undefined;
  readonly details: TaskDetails | undefined;
};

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
  readonly #task: Source;

  static readonly #accessors = Object.entries({
    worker: (task: Source) => task.workerName,
    attempt: (task: Source) => task.attempt,
    signal: (task: Source) => task.signal,
  }).map(([key, read]) => ({
    key,
    descriptor: {
      enumerable: true,
      get(this: LiveView): unknown {
        return read(this.#task);
      },
    },
  }));

  constructor(task: Source) {
    this.#task = task;
    this.name = task.name;
    this.executor = task.executor;
    for (const { key, descriptor } of LiveView.#accessors) {
      Object.defineProperty(this, key, descriptor);
    }
    if (task.details) Object.assign(this, task.details);
  }

  /** On the prototype, where no logger finds it. */
  get args(): readonly unknown[] {
    return this.#task.args;
  }
}
