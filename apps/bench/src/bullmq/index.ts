import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { CONCURRENCY } from '../durable/application.js';
import { bullmq, durableOn, inChunks, REDIS_URL, type Contender } from '../durable/contenders.js';
import { inFigures, JOBS, medianPickup, PICKUPS } from '../durable/measures.js';
import { ONE_ROUND, ROUNDS } from '../durable/measures.js';
import { PLAIN, WORKLOADS, type Workload } from '../durable/workloads.js';
import { compare, millisOf, target } from '../harness.js';

const redis = new Redis(REDIS_URL, { maxRetriesPerRequest: null });

/** Gives `work` the BullMQ queue of a prefix of its own, and deletes all its keys afterwards. */
async function withQueue(work: (queue: Queue, prefix: string) => Promise<number>): Promise<number> {
  const prefix = `nestjs-async-bench:${randomUUID()}`;
  const queue = new Queue('bench', { connection: redis, prefix });
  try {
    return await work(queue, prefix);
  } finally {
    await queue.close();
    for await (const keys of redis.scanStream({ match: `${prefix}:*`, count: 5_000 })) {
      if ((keys as string[]).length > 0) await redis.del(keys as string[]);
    }
  }
}

function onEngine(
  workload: Workload,
  measure: (contender: Contender, queue: Queue) => Promise<number>,
): Promise<number> {
  return withQueue(async (queue, prefix) => {
    const engine = bullmqEngine({ connection: REDIS_URL, prefix });
    const contender = await durableOn({ engine }, workload);
    return measure(contender, queue).finally(() => contender.close());
  });
}

async function untilAll(queue: Queue, type: 'prioritized' | 'completed'): Promise<void> {
  while ((await queue.getJobCountByTypes(type)) < JOBS) await sleep(10);
}

/** BullMQ's jobs follow ours, so the time ends only when it shows them all as completed. */
async function sustainedRate(contender: Contender, queue: Queue): Promise<number> {
  await contender.fill(JOBS);
  await untilAll(queue, 'prioritized');
  const stop = await contender.work(() => {});
  const millis = await millisOf(() => untilAll(queue, 'completed'));
  await stop();
  return (JOBS / millis) * 1_000;
}

/** It keeps no history. */
function bareRate(attempts: number): Promise<number> {
  return withQueue(async (queue, prefix) => {
    const opts = { attempts, removeOnComplete: true };
    await inChunks(JOBS, (ids) =>
      queue.addBulk(ids.map((id) => ({ name: 'run', data: { id }, opts }))),
    );
    const worker = new Worker(
      'bench',
      ({ attemptsMade }) =>
        attemptsMade + 1 < attempts ? Promise.reject(new Error('As planned.')) : Promise.resolve(),
      { connection: redis, prefix, concurrency: CONCURRENCY },
    );
    let completed = 0;
    const done = new Promise<void>((resolve) => {
      worker.on('completed', () => ++completed === JOBS && resolve());
    });
    await worker.waitUntilReady();
    const millis = await millisOf(() => done);
    await worker.close();
    return (JOBS / millis) * 1_000;
  });
}

for (const [jobs, workload, attempts] of [
  ['no-op jobs', PLAIN, 1],
  ['jobs that retry once', WORKLOADS.retry, 2],
] as const) {
  const rates = await compare({
    title: `${inFigures(JOBS)} ${jobs} at concurrency ${CONCURRENCY}`,
    unit: 'jobs/s',
    contenders: {
      'BullMQ worker': () => bareRate(attempts),
      '@Durable on BullMQ': () => onEngine(workload, sustainedRate),
    },
    ...ROUNDS,
  });
  const ratio = rates['@Durable on BullMQ'] / rates['BullMQ worker'];
  target(`@Durable to a bare BullMQ worker, with ${jobs}`, ratio, { atLeast: 0.8 });
}

const pickups = await compare({
  title: `Median pickup of ${PICKUPS} jobs on an idle queue`,
  unit: 'ms',
  contenders: {
    async 'BullMQ worker'() {
      const contender = await bullmq();
      return medianPickup(contender).finally(() => contender.close());
    },
    '@Durable on BullMQ': () => onEngine(PLAIN, medianPickup),
  },
  ...ONE_ROUND,
});
target('@Durable pickup', pickups['@Durable on BullMQ'], { atMost: 20 }, ' ms');
redis.disconnect();
