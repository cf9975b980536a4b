import { setTimeout as sleep } from 'node:timers/promises';
import { percentile } from '../harness.js';
import type { Contender } from './contenders.js';

export const JOBS = Number(process.env.BENCH_DURABLE_JOBS ?? 20_000);
export const PICKUPS = 100;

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

/** From just before the call to the start of the job, on a queue with nothing else in it. */
export async function medianPickup(contender: Omit<Contender, 'close'>): Promise<number> {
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
}
