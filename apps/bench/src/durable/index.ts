import pg from 'pg';
import { compare, target, withScratchDatabase } from '../harness.js';
import { bullmq, CONCURRENCY, durable, graphile, GRAPHILE_BATCHING } from './contenders.js';
import type { Contender } from './contenders.js';
import { JOBS, jobsPerSecond, medianPickup, PICKUPS } from './measures.js';

const BACKLOG = Number(process.env.BENCH_DURABLE_BACKLOG ?? 500_000);
const ROUNDS = 3;

type Open = (url: string) => Promise<Contender>;

function withContender<Result>(
  open: Open,
  work: (contender: Contender, url: string) => Promise<Result>,
): Promise<Result> {
  return withScratchDatabase(async (url) => {
    const contender = await open(url);
    return work(contender, url).finally(() => contender.close());
  });
}

/** What autovacuum would have done by the time a real queue is this long. */
async function analyze(url: string): Promise<void> {
  const client = new pg.Client(url);
  await client.connect();
  await client.query('ANALYZE').finally(() => client.end());
}

function drain(open: Open): Promise<number> {
  return withContender(open, async (contender, url) => {
    await contender.fill(JOBS);
    await analyze(url);
    return jobsPerSecond(contender);
  });
}

const batching: Open = (url) => graphile(url, GRAPHILE_BATCHING);
const forEach = (measure: (open: Open) => Promise<number>) =>
  ({
    'graphile-worker': () => measure(graphile),
    '@Durable': () => measure(durable),
    'graphile-worker, batching': () => measure(batching),
    'BullMQ on Redis': () => measure(bullmq),
  }) as const;

const rates = await compare({
  title: `${JOBS.toLocaleString('en-US')} no-op jobs at concurrency ${CONCURRENCY}`,
  unit: 'jobs/s',
  contenders: forEach(drain),
  rounds: ROUNDS,
  warmUps: 0,
});
target('@Durable to graphile-worker', rates['@Durable'] / rates['graphile-worker'], { atLeast: 2 });

const pickups = await compare({
  title: `Median pickup of ${PICKUPS} jobs on an idle queue`,
  unit: 'ms',
  contenders: forEach((open) => withContender(open, medianPickup)),
  rounds: 1,
  warmUps: 0,
});
target('@Durable pickup', pickups['@Durable'], { atMost: 20 }, ' ms');

await withContender(durable, async (contender) => {
  // As a burst, with no ANALYZE after it.
  await contender.fill(BACKLOG + ROUNDS * JOBS);
  const { backlog, none } = await compare({
    title: `@Durable with ${BACKLOG.toLocaleString('en-US')} more jobs waiting`,
    unit: 'jobs/s',
    contenders: { none: () => drain(durable), backlog: () => jobsPerSecond(contender) },
    rounds: ROUNDS,
    warmUps: 0,
  });
  target('with the backlog to without', backlog / none, { atLeast: 0.8 });
});
