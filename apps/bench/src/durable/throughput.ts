import { compare, target } from '../harness.js';
import { analyze, CONCURRENCY } from './application.js';
import { durable, forEachContender, withContender, type Open } from './contenders.js';
import { JOBS, jobsPerSecond } from './measures.js';

const BACKLOG = Number(process.env.BENCH_DURABLE_BACKLOG ?? 500_000);
export const ROUNDS = 3;

export function drain(open: Open): Promise<number> {
  return withContender(open, async (contender, url) => {
    await contender.fill(JOBS);
    await analyze(url);
    return jobsPerSecond(contender);
  });
}

export async function throughput(): Promise<void> {
  const rates = await compare({
    title: `${JOBS.toLocaleString('en-US')} no-op jobs at concurrency ${CONCURRENCY}`,
    unit: 'jobs/s',
    contenders: forEachContender(drain),
    rounds: ROUNDS,
    warmUps: 0,
  });
  target('@Durable to graphile-worker', rates['@Durable'] / rates['graphile-worker'], {
    atLeast: 5,
  });

  await withContender(durable, async (contender) => {
    // As a burst, with no ANALYZE after it.
    await contender.fill(BACKLOG + ROUNDS * JOBS);
    const { backlog, none } = await compare({
      title: `@Durable with ${BACKLOG.toLocaleString('en-US')} more jobs waiting`,
      unit: 'jobs/s',
      contenders: {
        none: () => drain(durable),
        backlog: () => jobsPerSecond(contender),
      },
      rounds: ROUNDS,
      warmUps: 0,
    });
    target('with the backlog to without', backlog / none, { atLeast: 0.8 });
  });
}
