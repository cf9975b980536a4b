import type { TaskView } from '../task/task-info.js';

/**
 * Every event, by type. A task is `submitted`, and ends as exactly one of `rejected`, `completed`
 * and `failed`. Companions add their own types by augmenting this interface.
 */
export interface TaskEventMap {
  submitted: { task: TaskView };
  /** Refused or dropped by a full executor. */
  rejected: { task: TaskView; error: unknown };
  started: { task: TaskView };
  /** `attempt` has failed. `task` is the one that `name` runs in, if there is one. */
  retrying: { task?: TaskView; name: string; error: unknown; attempt: number; delay: number };
  /** The last attempt has failed, and a `@Recover` method is about to run. */
  recovering: { task?: TaskView; name: string; error: unknown };
  completed: { task: TaskView };
  /** Also follows a timeout, and an abort before the task had started. */
  failed: { task: TaskView; error: unknown };
  /** The error is on its way to `onUncaughtError`. */
  uncaught: { name: string; executor: string | undefined; error: unknown };
}

export type TaskEvent<Type extends keyof TaskEventMap = keyof TaskEventMap> = {
  [Each in Type]: Readonly<{ type: Each } & TaskEventMap[Each]>;
}[Type];

export interface TaskObserver {
  /** Runs synchronously, so it should be quick. An error is logged and harms no task. */
  onEvent(event: TaskEvent): void;
  /** Wraps a task's body, inside its restored context. It must call `run` and return its result. */
  around?<Result>(task: TaskView, run: () => Result): Result;
}

/** `TaskEvents` as a companion sees it. */
export interface TaskEventBus {
  /** Ask first, so that no event is built while nobody listens. */
  readonly isObserved: boolean;
  /** @returns a function that removes the observer */
  observe(observer: TaskObserver): () => void;
  publish(event: TaskEvent): void;
}
