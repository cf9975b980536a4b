import { setTimeout as sleep } from 'node:timers/promises';
import { DurableJobs } from 'nestjs-async/durable';
import { compare, millisOf, target, withScratchDatabase } from '../harness.js';
import { boot, inTransaction, withClient } from './application.js';
import { durable, graphile, withContender, type Open } from './contenders.js';
import { inFigures, jobsTimes, ONE_ROUND, ROUNDS } from './measures.js';
import { PLAIN, WORKLOADS, type Workload } from './workloads.js';

const CALLS = jobsTimes(0.025);

/** This process's own, in microseconds, for the calls that follow the `earlier` ones. */
function cpuForACall(open: Open, workload: Workload, earlier: number): Promise<number> {
  return withContender(open, workload, async (contender) => {
    let id = 0;
    const call = async (count: number): Promise<void> => {
      for (const end = id + count; id < end; id++) await contender.add(id);
    };
    await call(earlier);
    const before = process.cpuUsage();
    await call(CALLS);
    const { user, system } = process.cpuUsage(before);
    return (user + system) / CALLS;
  });
}

async function callsAfter(earlier: number): Promise<void> {
  const { addJob, plain, ...keyed } = await compare({
    title: `CPU for each of ${inFigures(CALLS)} awaited calls, after ${inFigures(earlier)} others`,
    unit: 'µs a call',
    contenders: {
      addJob: () => cpuForACall(graphile, PLAIN, earlier),
      plain: () => cpuForACall(durable, PLAIN, earlier),
      dedupe: () => cpuForACall(durable, WORKLOADS.dedupe, earlier),
      debounce: () => cpuForACall(durable, WORKLOADS.debounce, earlier),
      'order-key': () => cpuForACall(durable, WORKLOADS['order-key'], earlier),
    },
    ...ROUNDS,
  });
  target('a plain call to addJob', plain / addJob, { atMost: 1.2 });
  target('the dearest call with a key', Math.max(...Object.values(keyed)) / addJob, { atMost: 2 });
}

/** Once connections are open, and again once V8 has compiled the code. */
export async function awaitedCalls(): Promise<void> {
  await callsAfter(CALLS / 10);
  await callsAfter(CALLS * 6);
}

const JOBS = jobsTimes(5);

const rateOf = async (work: () => unknown): Promise<number> =>
  (JOBS / (await millisOf(work))) * 1_000;

/** Each call is awaited by itself, as a plain loop would do. */
async function inOneTransaction(database: string, until: 'committed' | 'queued'): Promise<number> {
  const { app, call } = await boot({ database });
  const jobs = app.get(DurableJobs);
  return withClient(database, (client) =>
    rateOf(async () => {
      await inTransaction(client, async () => {
        for (let id = 0; id < JOBS; id++) await call(id);
      });
      while (until === 'queued' && (await jobs.health()).outboxBacklog) await sleep(20);
    }),
  ).finally(() => app.close());
}

export async function storing(): Promise<void> {
  const rates = await compare({
    title: `Storing ${inFigures(JOBS)} jobs, with @Durable in one transaction`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, addJobs': () =>
        withContender(graphile, PLAIN, (contender) => rateOf(() => contender.fill(JOBS))),
      '@Durable, until committed': () =>
        withScratchDatabase((url) => inOneTransaction(url, 'committed')),
      '@Durable, until all are queued': () =>
        withScratchDatabase((url) => inOneTransaction(url, 'queued')),
    },
    ...ONE_ROUND,
  });
  const ratio = rates['@Durable, until committed'] / rates['graphile-worker, addJobs'];
  target('@Durable to addJobs, until committed', ratio, { atLeast: 0.5 });
}
