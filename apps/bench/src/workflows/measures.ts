import { mock } from 'node:test';
import pg from 'pg';
import { collectGarbage } from '../harness.js';

const SCALE = Number(process.env.BENCH_WORKFLOWS_SCALE ?? 1);

export const scaled = (count: number): number => Math.ceil(count * SCALE);

/** With typed arrays, which lie outside the heap. */
export function liveMegabytes(): number {
  collectGarbage();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 1e6;
}

/** How many statements this process sends meanwhile. */
export async function statementsOf(work: () => Promise<unknown>): Promise<number> {
  const query = mock.method(pg.Client.prototype, 'query');
  await work();
  const count = query.mock.callCount();
  query.mock.resetCalls();
  query.mock.restore();
  return count;
}
