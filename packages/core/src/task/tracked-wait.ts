import { onNextTurn } from '../time/timers.js';
import { CallPromise } from './call-promise.js';
import { taskScopes, type TaskJob, type Waiter } from './current-task.js';

/** Who awaits something that is no task, such as the end of a durable job. */
export interface TrackedWait {
  /** It was begun in a task, so a job may come to await it. */
  readonly isInTask: boolean;
  /** The jobs that await it now, by themselves or through the tasks that they await. */
  readonly blockedJobs: () => TaskJob[];
  /** Whether a stop of the task that began it is a job's, and reaches it as it would reach a call. */
  readonly stopsWithJob: () => boolean;
}

/** Gives the promise of `begin`, and notes which tasks await that. */
export function trackWait<Result>(begin: (wait: TrackedWait) => Promise<Result>): Promise<Result> {
  const scope = taskScopes.getStore();
  const owner = scope?.stopsWith?.knowsOfStop ? undefined : scope?.stopsWith;
  const waiters = new Set<Waiter | undefined>();
  const blockedJobs = (): TaskJob[] => [...waiters].flatMap((each) => each?.blockedJobs() ?? []);
  const stopsWithJob = (): boolean =>
    waiters.size === 1 && waiters.has(owner) && blockedJobs().length > 0;

  const promise = begin({ isInTask: scope !== undefined, blockedJobs, stopsWithJob });
  if (!scope) return promise;
  return CallPromise.following(promise, {
    onWait: (kind) => {
      const { blocks, awaitsListeners } = taskScopes.getStore() ?? {};
      // A listener of `emit()` runs in the scope of a task that does not wait for it.
      if (kind === 'result') waiters.add(awaitsListeners === false ? undefined : blocks);
    },
    checkLater: (check) => onNextTurn(check),
    // As for any other promise, Node tells of a failure that nobody handles.
    report: (error) => void Promise.reject(error),
    admission: () => undefined,
  });
}
