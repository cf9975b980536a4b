import type {
  ScheduleStore,
  StoredJob,
  StoredQueue,
  StoredWorker,
} from 'nestjs-async/internal/engine';
import type { Backlog } from '../durable-jobs.js';
import type { DurableMethods } from '../durable-methods.js';

/** Any worker that starts turns all due schedules into jobs, so the first few are sign enough. */
const SCHEDULE_SAMPLE = 100;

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

/** The jobs that due schedules would store, if there were a worker. A worker of any queue ticks them all. */
export async function untickedSchedules(
  schedules: ScheduleStore,
  workers: readonly StoredWorker[],
  methods: DurableMethods,
): Promise<Kind[]> {
  // A process with no workers stays registered after `runDue`, with no methods.
  if (workers.some((each) => !each.isLeaving && Object.keys(each.methods).length > 0)) return [];
  return (await schedules.peekDue(SCHEDULE_SAMPLE)).map(({ job: { queue, name } }) => {
    return { name, queue: methods.find(name)?.method.queue ?? queue };
  });
}

/** What holds the waiting jobs of a queue. Each job counts once, for the first cause that it has. */
export function backlogOf(
  { queue, backlog, controls }: StoredQueue,
  workers: readonly StoredWorker[],
  unticked: readonly Kind[],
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
  if (!controls.isPaused) counts.noWorker += unticked.filter((job) => job.queue === queue).length;
  return counts;
}
