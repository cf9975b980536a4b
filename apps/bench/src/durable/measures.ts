import { setTimeout as sleep } from 'node:timers/promises';
import { percentile } from '../harness.js';
import { analyze } from './application.js';
import { withContender, type Contender, type Open } from './contenders.js';
import type { Workload } from './workloads.js';

/** Every other size is a multiple of this one. */
export const JOBS = Number(process.env.BENCH_DURABLE_JOBS ?? 20_000);
export const ROUNDS = { rounds: Number(process.env.BENCH_DURABLE_ROUNDS ?? 3), warmUps: 0 };
export const ONE_ROUND = { rounds: 1, warmUps: 0 };
export const PICKUPS = 100;

export const jobsTimes = (factor: number): number => Math.ceil(JOBS * factor);
export const inFigures = (count: number): string => count.toLocaleString('en-US');

/** From the start of the first job to the start of the last. */
export async function jobsPerSecond(
  contender: Pick<Contender, 'work'>,
  jobs = JOBS,
): Promise<number> {
  let count = 0;
  let start = 0;
  let finish!: (millis: number) => void;
  const finished = new Promise<number>((resolve) => (finish = resolve));
  const stop = await contender.work(() => {
    if (++count === 1) start = performance.now();
    if (count === jobs) finish(performance.now() - start);
  });
  const millis = await finished;
  await stop();
  return (jobs / millis) * 1_000;
}

/** The rate at which stored jobs are run, in a database of their own. */
export function drain(open: Open, workload: Workload, jobs = JOBS): Promise<number> {
  return withContender(open, workload, async (contender, url) => {
    await contender.fill(jobs);
    await analyze(url);
    return jobsPerSecond(contender, jobs);
  });
}

/** From just before the call to the start of the job, on a queue with nothing else in it. */
export async function medianPickup(contender: Pick<Contender, 'add' | 'work'>): Promise<number> {
  let onJob = (): void => {};
  const stop = await contender.work(() => onJob());
  const latencies: number[] = [];
  while (latencies.length < PICKUPS) {
    await sleep(15);
    const started = new Promise<number>((resolve) => (onJob = () => resolve(performance.now())));
    const called = performance.now();
    await contender.add(latencies.length);
    latencies.push((await started) - called);
  }
  await stop();
  return percentile(latencies, 50);
}
