import type { ExecutorOptions } from '../executor/executor-options.js';
import type { TaskExecutor } from '../executor/task-executor.js';
import type { TaskJob } from '../task/current-task.js';
import type { TaskDetails, TaskView } from '../task/task-info.js';
import type { ContextSnapshot } from './contexts.js';
import type { TaskMethod } from './methods.js';

export interface Executor extends TaskExecutor {
  readonly isIdle: boolean;
  /** Whether its tasks run somewhere other than on this event loop. */
  readonly hasBackend: boolean;
  /** The tasks that have left the queue and have not ended. */
  activeTasks(): TaskView[];
}

/** The application's executors: those that the user configured, and those of companions. */
export interface Executors {
  all(): Executor[];
  find(name: string): Executor | undefined;
  /** Throws if there is none. `wantedBy` names the class and the method in the error. */
  get(name: string, wantedBy: string): Executor;
  /** An executor for a companion's own tasks, unless the user has configured one by that name. */
  ensure(name: string, options: ExecutorOptions): Executor;
  /** Running tasks are left to finish, so a smaller limit holds once enough of them have. */
  resize(name: string, concurrency: number): void;
  /** Throws if the executor is missing or is a thread pool. For work that cannot leave this thread. */
  requireEventLoop(name: string, wantedBy: string): void;
}

/** A task as a backend sees it. Building a view and a signal would cost as much as a round trip. */
export interface BackendTask {
  readonly name: string;
  readonly workerName: string | undefined;
  readonly details: TaskDetails | undefined;
  readonly job: TaskJob | undefined;
  readonly args: readonly unknown[];
  readonly attempt: number;
  readonly context: ContextSnapshot;
  /** During an attempt, this means that the task was aborted. */
  readonly isSettled: boolean;
  /** For the backend to set. */
  onAbort: ((reason: unknown) => void) | undefined;
}

/** Makes each attempt at a method somewhere other than on this event loop. */
export interface ExecutorBackend {
  /** Runs in the task's context. It must settle soon after the task is aborted. */
  invoke(method: TaskMethod, task: BackendTask): Promise<unknown>;
}
