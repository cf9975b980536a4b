import { fork } from 'node:child_process';
import { once } from 'node:events';
import { compare, millisOf, target } from '../harness.js';
import { analyze } from './application.js';
import { durable, graphileBatching, withContender } from './contenders.js';
import { inFigures, jobsTimes, ONE_ROUND } from './measures.js';
import { WORKLOADS, type WorkloadName } from './workloads.js';

const PROCESSES = 8;
export const IN_PROCESSES = { durable, graphileBatching };

/** Each process holds its first jobs until all have booted, so booting is not timed. */
function drainTogether(
  name: keyof typeof IN_PROCESSES,
  workload: WorkloadName,
  jobs: number,
): Promise<number> {
  return withContender(IN_PROCESSES[name], WORKLOADS[workload], async (contender, url) => {
    await contender.fill(jobs);
    await analyze(url);
    const entry = new URL('worker-process.js', import.meta.url);
    const workers = Array.from({ length: PROCESSES }, () => fork(entry, [name, workload, url]));
    const exits = workers.map((worker) => once(worker, 'exit'));
    const failure = Promise.race(exits).then(() =>
      Promise.reject(new Error('A worker has ended.')),
    );
    try {
      await Promise.race([failure, Promise.all(workers.map((worker) => once(worker, 'message')))]);
      let left = jobs;
      const drained = new Promise<void>((resolve) => {
        for (const worker of workers) {
          worker.on('message', (count: number) => (left -= count) <= 0 && resolve()).send('go');
        }
      });
      return (jobs / (await millisOf(() => Promise.race([failure, drained])))) * 1_000;
    } finally {
      for (const worker of workers) worker.kill('SIGKILL');
      await Promise.all(exits);
    }
  });
}

export async function processes(): Promise<void> {
  const jobs = jobsTimes(4);
  const rates = await compare({
    title: `${inFigures(jobs)} no-op jobs of 50 methods on ${PROCESSES} processes, or a quarter of that with keys`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, batching': () => drainTogether('graphileBatching', 'many-methods', jobs),
      '@Durable': () => drainTogether('durable', 'many-methods', jobs),
      '@Durable, a limit by key': () =>
        drainTogether('durable', 'concurrency-by-key', jobsTimes(1)),
    },
    ...ONE_ROUND,
  });
  const ratio = rates['@Durable'] / rates['graphile-worker, batching'];
  target('@Durable to graphile-worker with batching', ratio, { atLeast: 1 });
}
