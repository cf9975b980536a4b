import type { DurableJobs, JobRecord, WorkerRecord } from 'nestjs-async/durable';
import { MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import type { SharedReads } from '../shared-reads.js';
import { sliceOf, type Section } from './section.js';

/** How many of a worker's running jobs are named: in the list of all workers, and on its own page. */
const JOBS_SHOWN = { inList: 3, alone: 100 };

export const liveWorkers = (jobs: DurableJobs, reads: SharedReads): Promise<WorkerRecord[]> =>
  reads.get('workers', () => jobs.workers());

interface RunningJob extends Pick<JobRecord, 'id' | 'name' | 'tags'> {
  readonly worker: string | undefined;
  readonly startedAt: Date | undefined;
}

function toRunning({ id, name, tags, attempts }: JobRecord): RunningJob {
  const { worker, startedAt } = attempts.at(-1) ?? {};
  return { id, name, tags, worker, startedAt };
}

/** The processes that run durable jobs, and what each is running. */
export function workerSection(jobs: DurableJobs, reads: SharedReads): Section {
  async function readRunning(): Promise<RunningJob[]> {
    const { items } = await jobs.list({ state: 'running', order: 'oldest', limit: MAX_PAGE_LIMIT });
    return items.map(toRunning);
  }

  return {
    views: {
      async workers(query) {
        const id = query.optional('id');
        const [all, { answer: running, readAt }] = await Promise.all([
          liveWorkers(jobs, reads),
          reads.scan('running-jobs', readRunning),
        ]);
        const workers = all.filter((worker) => id === undefined || worker.id === id);
        const page = sliceOf(workers, query, (worker) => {
          const own = running.filter((job) => job.worker === worker.id);
          return {
            ...worker,
            // A worker's own count is from its last heartbeat, so it is used only if the list is cut.
            running: running.length < MAX_PAGE_LIMIT ? own.length : worker.running,
            jobs: own.slice(0, id ? JOBS_SHOWN.alone : JOBS_SHOWN.inList),
          };
        });
        return { ...page, readAt };
      },
    },
  };
}
