import { randomUUID } from 'node:crypto';
import type { TaskView } from 'nestjs-async';
import { runAsTask } from 'nestjs-async/internal';

/** What `currentTask()` gives. */
export interface RunAsJobOptions {
  /** Default: a random one. */
  id?: string;
  /** Default 1. */
  attempt?: number;
  /** Abort it to stand for a cancel or a timeout. */
  signal?: AbortSignal;
}

export interface JobRun<Result> {
  /** What the method has returned, or else has given to `setResult`. */
  result: [Exclude<Result, void>] extends [never] ? unknown : Exclude<Result, void> | undefined;
  /** The last value that it has given to `setProgress`. */
  progress: unknown;
}

/**
 * Runs `work` so that `currentTask()` and `currentJob()` answer in it, with no application and no
 * store. It makes one attempt, and rejects with what `work` throws.
 */
export async function runAsJob<Result>(
  work: () => Result | PromiseLike<Result>,
  { id = randomUUID(), attempt = 1, signal = new AbortController().signal }: RunAsJobOptions = {},
): Promise<JobRun<Result>> {
  const run: { result: unknown; progress: unknown } = { result: undefined, progress: undefined };
  const names = { name: 'runAsJob', queue: 'default', executor: 'durable:default' };
  const view: TaskView = { id, ...names, args: [], worker: undefined, attempt, signal };
  const returned = await runAsTask(view, work, {
    id,
    setProgress: (progress) => void (run.progress = progress),
    setResult: (result) => void (run.result = result),
  });
  if (returned !== undefined) run.result = returned;
  return run as JobRun<Result>;
}
