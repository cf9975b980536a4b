import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { compare, percentile, target, withScratchDatabase } from '../harness.js';
import { bullmq, CONCURRENCY, durable, graphile, GRAPHILE_BATCHING } from './contenders.js';
import type { Contender } from './contenders.js';

const JOBS = Number(process.env.BENCH_DURABLE_JOBS ?? 20_000);
const BACKLOG = Number(process.env.BENCH_DURABLE_BACKLOG ?? 500_000);
const PICKUPS = 100;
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

/** From the start of the first job to the start of the last. */
async function jobsPerSecond(contender: Contender): Promise<number> {
  let count = 0;
  let start = 0;
  let finish!: (millis: number) => void;
  const finished = new Promise<number>((resolve) => (finish = resolve));
  const stop = await contender.work(() => {
    if (++count === 1) start = performance.now();
    if (count === JOBS) finish(performance.now() - start);
  });
  const millis = await finished;
  await stop();
  return (JOBS / millis) * 1_000;
}

function drain(open: Open): Promise<number> {
  return withContender(open, async (contender, url) => {
    await contender.fill(JOBS);
    await analyze(url);
    return jobsPerSecond(contender);
  });
}

/** From just before the call to the start of the job, on a queue with nothing else in it. */
function medianPickup(open: Open): Promise<number> {
  return withContender(open, async (contender) => {
    let onJob = (): void => {};
    const stop = await contender.work(() => onJob());
    const latencies: number[] = [];
    while (latencies.length < PICKUPS) {
      await sleep(20);
      const started = new Promise<number>((resolve) => (onJob = () => resolve(performance.now())));
      const called = performance.now();
      await contender.fill(1);
      latencies.push((await started) - called);
    }
    await stop();
    return percentile(latencies, 50);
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
  contenders: forEach(medianPickup),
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
