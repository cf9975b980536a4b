import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { bootPool } from './held-tasks.js';

const traces = JSON.parse(readFileSync('../shared/cases/jdk-pool-traces.json', 'utf8'));
const ascending = (ids: Iterable<number>) => [...ids].sort((left, right) => left - right);

it.each<typeof traces>(traces)('admits as the JDK does in trace %#', async (trace) => {
  const { steps, policy, ...sizes } = trace;
  const pool = await bootPool({ ...sizes, rejectionPolicy: policy });
  const submitted: number[] = [];
  const dropped: number[] = [];

  for (const { op, id, after } of steps) {
    if (op === 'finish') {
      await pool.finish(id);
    } else {
      submitted.push(id);
      pool.submit(id).catch(() => dropped.push(id));
      await pool.quiet();
    }
    const queued = submitted.filter((it) => !pool.started.includes(it) && !dropped.includes(it));
    expect({
      running: ascending(pool.running.keys()),
      queued,
      poolSize: pool.executor.stats().poolSize,
      dropped: ascending(dropped),
    }).toEqual({ ...after, dropped: ascending(after.dropped) });
    expect(pool.executor.stats().queued).toBe(queued.length);
  }
});
