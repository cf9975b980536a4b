import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from '../process-wide.js';
import type { TaskView } from './task-info.js';

/** The view is behind a getter, so a task that never asks for it does not pay for it. */
export interface TaskScope {
  readonly view: TaskView;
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
