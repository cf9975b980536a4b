import type { DurableJobs, QueueStats } from 'nestjs-async/durable';
import { endsWithin } from 'nestjs-async/internal';
import type { SharedReads } from '../shared-reads.js';
import { sliceOf, type Section } from './section.js';

/** Counting a very large backlog can take longer, and that is no outage. */
const COUNT_MILLIS = 1_000;

/** The durable queues of the whole cluster, and their dead letters by method and error. */
export function queueSection(jobs: DurableJobs, reads: SharedReads): Section {
  let queues: QueueStats[] | undefined;

  async function readStatus(): Promise<object> {
    const health = await reads.get('health', () => jobs.health());
    if (health.isReachable) {
      // The engine itself reuses the counts of a very large backlog.
      const counting = reads.get('queues', async () => void (queues = await jobs.queueStats()));
      await endsWithin(COUNT_MILLIS, counting);
    }
    const { error, stalledQueues, outboxBacklog } = health;
    return { error, stalledQueues, outboxBacklog, queues };
  }

  return {
    status: { key: 'durable', store: 'job store', read: readStatus },
    views: {
      async 'dead-letter-groups'(query) {
        const { answer, readAt } = await reads.scan('groups', () => jobs.deadLetterGroups());
        const page = sliceOf(answer, query, (group) => ({
          id: JSON.stringify([group.queue, group.name, group.error]),
          ...group,
        }));
        return { ...page, readAt };
      },
    },
    actions: {
      'pause-queue': (query) => jobs.pause(query.text('queue')),
      'resume-queue': (query) => jobs.resume(query.text('queue')),
      'set-concurrency': (query) =>
        jobs.setConcurrency(query.text('queue'), query.optional('concurrency') ?? null),
    },
  };
}
