import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from '../process-wide.js';
import type { TaskView } from './task-info.js';

/** The durable job that a task is an attempt at. Its methods never throw. */
export interface TaskJob {
  readonly id: string;
  /** Its outcome is decided, so code that still runs is no longer part of it. */
  readonly hasEnded?: boolean;
  setProgress(value: unknown): void;
  setResult(value: unknown): void;
  /** For a progress or a result that could not be brought over from a thread. */
  report?(error: unknown): void;
}

/** A task, as the code that it waits for sees it. */
export interface Waiter {
  /** It has been stopped and has noticed, so what it calls now is cleaning up. */
  readonly knowsOfStop: boolean;
  /** Its own job, or else the jobs that await it, also through other tasks. */
  blockedJobs(): TaskJob[];
}

/** The view is behind a getter, so a task that never asks for it does not pay for it. */
export interface TaskScope {
  readonly view: TaskView | undefined;
  readonly job?: TaskJob;
  /** The task that cannot go on while this code waits. */
  readonly blocks?: Waiter;
  /** The task whose stop reaches the calls that this code makes and awaits. */
  readonly stopsWith?: Waiter;
  /** Set under `emitAsync`, whose caller waits for the listeners. */
  readonly awaitsListeners?: boolean;
}

export const taskScopes = processWide('task-scopes', () => new AsyncLocalStorage<TaskScope>());

/** The task that the calling code runs in, or `undefined` outside of one. */
export function currentTask(): TaskView | undefined {
  return taskScopes.getStore()?.view;
}

/** The durable job that the calling code runs in. A task that the job starts has none. */
export function findCurrentJob(): TaskJob | undefined {
  const job = taskScopes.getStore()?.job;
  return job?.hasEnded ? undefined : job;
}

/** Whether the calling code runs in a durable job, or in a task that one awaits. */
export function holdsUpJob(): boolean {
  return !!findCurrentJob() || !!taskScopes.getStore()?.blocks?.blockedJobs().length;
}

/** Makes `currentTask()` and `currentJob()` answer for work that no executor of this thread runs. */
export function runAsTask<Result>(view: TaskView, work: () => Result, job?: TaskJob): Result {
  return taskScopes.run({ view, job }, work);
}

/**
 * For work that the calling task will await in a clean context. The result runs `work` so that its
 * waits count as that task's, which lets the task lend its worker. A stop of the task does not reach it.
 */
export function awaitedByCaller<Result>(work: () => Result): () => Result {
  const blocks = taskScopes.getStore()?.blocks;
  return blocks ? () => taskScopes.run({ view: undefined, blocks }, work) : work;
}
