import type { StoredJob, StoredQueue, StoredWorker } from 'nestjs-async/internal/engine';
import type { Backlog } from '../durable-jobs.js';

type Kind = Pick<StoredJob, 'queue' | 'name' | 'classes'>;

/** Whether the worker has the method of such a job, and the classes of its arguments. */
export function hasCodeFor(
  { methods, missingClasses = {} }: StoredWorker,
  { name, classes = [] }: Omit<Kind, 'queue'>,
): boolean {
  const missing = Object.hasOwn(missingClasses, name) ? missingClasses[name]! : [];
  return Object.hasOwn(methods, name) && !classes.some((label) => missing.includes(label));
}

/** Whether one of these workers would claim such a job. */
export function hasWorker(workers: readonly StoredWorker[], kind: Kind): boolean {
  return workers.some(
    (worker) => !worker.isLeaving && worker.queues.includes(kind.queue) && hasCodeFor(worker, kind),
  );
}

/** What holds the waiting jobs of a queue. Each job counts once, for the first cause that it has. */
export function backlogOf(
  { queue, backlog, controls }: StoredQueue,
  workers: readonly StoredWorker[],
): Backlog {
  const counts = { pause: 0, noWorker: 0, limit: 0, slot: 0 };
  for (const { name, classes, waiting, limited } of backlog) {
    if (controls.isPaused) counts.pause += waiting;
    else if (!hasWorker(workers, { queue, name, classes })) counts.noWorker += waiting;
    else {
      counts.limit += limited;
      counts.slot += waiting - limited;
    }
  }
  return counts;
}
