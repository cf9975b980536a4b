import { currentTask, type TaskView } from 'nestjs-async';
import { processWide } from 'nestjs-async/internal';

/** The durable job that the calling code runs in. */
export interface CurrentJob {
  readonly id: string;
  /** Cheap to call in a loop: the latest value is stored a few times a second, and at the end. */
  setProgress(value: unknown): void;
  /** It is stored if this attempt completes the job. */
  setResult(value: unknown): void;
}

type JobsById = ReadonlyMap<string, CurrentJob & { readonly task?: { readonly view: TaskView } }>;

/** Those of each application in this process. */
export const runningJobs = processWide('running-jobs', () => new Set<JobsById>());

/** The job that the current task is an attempt at. A batch execution's task has an id too. */
export function findCurrentJob(): CurrentJob | undefined {
  const task = currentTask();
  for (const jobs of runningJobs) {
    const job = jobs.get(task?.id ?? '');
    if (job && job.task?.view === task) return job;
  }
  return undefined;
}

/** For use in a `@Durable` method or its `@Recover`. It throws anywhere else. */
export function currentJob(): CurrentJob {
  const job = findCurrentJob();
  if (job) {
    return {
      id: job.id,
      setProgress: (value) => job.setProgress(value),
      setResult: (value) => job.setResult(value),
    };
  }
  throw new Error(
    'currentJob() was called outside a durable job. A @Durable method is one only when it is ' +
      'called through an injected reference, and a task that it starts is not part of it.',
  );
}
