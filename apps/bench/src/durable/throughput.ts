import { compare, target } from '../harness.js';
import { CONCURRENCY } from './application.js';
import {
  bullmq,
  bullmqOnPostgres,
  durable,
  graphile,
  graphileBatching,
  withContender,
} from './contenders.js';
import { drain, inFigures, JOBS, jobsPerSecond, jobsTimes, ROUNDS } from './measures.js';
import { PLAIN, WORKLOADS } from './workloads.js';

const MANY = WORKLOADS['many-methods'];

export async function throughput(): Promise<void> {
  const jobs = jobsTimes(2);
  const rates = await compare({
    title: `${inFigures(jobs)} no-op jobs of ${MANY.methods} methods in one queue, at concurrency ${CONCURRENCY}`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, batching': () => drain(graphileBatching, MANY, jobs),
      '@Durable': () => drain(durable, MANY, jobs),
      '@Durable, one method': () => drain(durable, PLAIN, jobs),
    },
    ...ROUNDS,
  });
  const ratio = rates['@Durable'] / rates['graphile-worker, batching'];
  target('@Durable to graphile-worker with batching', ratio, { atLeast: 1 });
}

/** These take a round trip or more for each job, so fewer jobs show their rate. */
export async function peers(): Promise<void> {
  await compare({
    title: `The same with ${inFigures(JOBS)} jobs, or a tenth of that for the slow peers`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, default settings': () => drain(graphile, MANY, jobsTimes(0.1)),
      'BullMQ on PostgreSQL': () => drain(bullmqOnPostgres, MANY, jobsTimes(0.1)),
      'BullMQ on Redis': () => drain(bullmq, MANY),
      '@Durable': () => drain(durable, MANY),
    },
    ...ROUNDS,
  });
}

export function backlog(): Promise<void> {
  const waiting = jobsTimes(25);
  return withContender(durable, MANY, async (contender) => {
    // As a burst, with no ANALYZE after it.
    await contender.fill(waiting + ROUNDS.rounds * JOBS);
    const rates = await compare({
      title: `@Durable with ${inFigures(waiting)} more jobs waiting`,
      unit: 'jobs/s',
      contenders: { none: () => drain(durable, MANY), backlog: () => jobsPerSecond(contender) },
      ...ROUNDS,
    });
    target('with the backlog to without', rates.backlog / rates.none, { atLeast: 0.8 });
  });
}
