import type { JobKind, StoredQueue, StoredWorker } from 'nestjs-async/internal/engine';
import type { Backlog } from '../durable-jobs.js';

/** Whether one of these workers would claim such a job. */
export function hasWorker(
  workers: readonly StoredWorker[],
  { queue, name }: Pick<JobKind, 'queue' | 'name'>,
): boolean {
  return workers.some(
    (worker) =>
      !worker.isLeaving && worker.queues.includes(queue) && Object.hasOwn(worker.methods, name),
  );
}

/** What holds the waiting jobs of a queue. Each job counts once, for the first cause that it has. */
export function backlogOf(
  { queue, backlog, controls }: StoredQueue,
  workers: readonly StoredWorker[],
): Backlog {
  const counts = { pause: 0, noWorker: 0, limit: 0, slot: 0 };
  for (const { name, waiting, limited } of backlog) {
    if (controls.isPaused) counts.pause += waiting;
    else if (!hasWorker(workers, { queue, name })) counts.noWorker += waiting;
    else {
      counts.limit += limited;
      counts.slot += waiting - limited;
    }
  }
  return counts;
}
