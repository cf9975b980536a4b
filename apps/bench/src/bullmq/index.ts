import { randomUUID } from 'node:crypto';
import { Redis } from 'ioredis';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { CONCURRENCY } from '../durable/application.js';
import { bullmq, durableOn, REDIS_URL } from '../durable/contenders.js';
import type { Contender } from '../durable/contenders.js';
import { JOBS, jobsPerSecond, medianPickup, PICKUPS } from '../durable/measures.js';
import { compare, target } from '../harness.js';

type Measure = (contender: Contender) => Promise<number>;

async function onBullmq(measure: Measure): Promise<number> {
  const contender = await bullmq();
  return measure(contender).finally(() => contender.close());
}

async function onEngine(measure: Measure): Promise<number> {
  const prefix = `nestjs-async-bench:${randomUUID()}`;
  const contender = await durableOn({ engine: bullmqEngine({ connection: REDIS_URL, prefix }) });
  try {
    return await measure(contender);
  } finally {
    await contender.close();
    await deleteKeys(prefix);
  }
}

async function deleteKeys(prefix: string): Promise<void> {
  const redis = new Redis(REDIS_URL);
  for await (const keys of redis.scanStream({ match: `${prefix}:*`, count: 5_000 })) {
    if ((keys as string[]).length > 0) await redis.del(keys as string[]);
  }
  redis.disconnect();
}

type Both = Record<'BullMQ worker' | '@Durable on BullMQ', () => Promise<number>>;

const forBoth = (measure: Measure): Both => ({
  'BullMQ worker': () => onBullmq(measure),
  '@Durable on BullMQ': () => onEngine(measure),
});

const rates = await compare({
  title: `${JOBS.toLocaleString('en-US')} no-op jobs at concurrency ${CONCURRENCY}`,
  unit: 'jobs/s',
  contenders: forBoth((contender) => contender.fill(JOBS).then(() => jobsPerSecond(contender))),
  rounds: 5,
});
const ratio = rates['@Durable on BullMQ'] / rates['BullMQ worker'];
target('@Durable to a bare BullMQ worker', ratio, { atLeast: 0.8 });

const pickups = await compare({
  title: `Median pickup of ${PICKUPS} jobs on an idle queue`,
  unit: 'ms',
  contenders: forBoth(medianPickup),
  rounds: 1,
  warmUps: 0,
});
target('@Durable pickup', pickups['@Durable on BullMQ'], { atMost: 20 }, ' ms');
