import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from '../process-wide.js';
import type { TaskView } from './task-info.js';

/** The view is behind a getter, so a task that never asks for it does not pay for it. */
export interface TaskScope {
  readonly view: TaskView | undefined;
  /** The task that cannot go on while this code waits. */
  readonly blocks?: object;
  /** The task whose stop reaches the calls that this code makes and awaits. */
  readonly stopsWith?: object;
  /** Set under `emitAsync`, whose caller waits for the listeners. */
  readonly awaitsListeners?: boolean;
}

export const taskScopes = processWide('task-scopes', () => new AsyncLocalStorage<TaskScope>());

/** The task that the calling code runs in, or `undefined` outside of one. */
export function currentTask(): TaskView | undefined {
  return taskScopes.getStore()?.view;
}

/** Makes `currentTask()` answer for a task whose executor is in another thread. */
export function runAsTask<Result>(view: TaskView, work: () => Result): Result {
  return taskScopes.run({ view }, work);
}

/**
 * For work that the calling task will await in a clean context. The result runs `work` so that its
 * waits count as that task's, which lets the task lend its worker. A stop of the task does not reach it.
 */
export function awaitedByCaller<Result>(work: () => Result): () => Result {
  const blocks = taskScopes.getStore()?.blocks;
  return blocks ? () => taskScopes.run({ view: undefined, blocks }, work) : work;
}
