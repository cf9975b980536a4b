import { collectGarbage } from '../harness.js';
import { requestId, type Call } from './contenders.js';
import { tally } from './tally.js';

/** Microseconds of CPU for each task, on all threads, so garbage collection counts. */
async function cpuOf(count: number, request: (id: number) => unknown): Promise<number> {
  collectGarbage();
  const before = process.cpuUsage();
  const ran = tally.expect(count);
  for (let id = 0; id < count; id++) requestId.run(id, request, id);
  await ran;
  const { user, system } = process.cpuUsage(before);
  return (user + system) / count;
}

export const measures = {
  /** Each request fires a call, and goes on. */
  void: (call: Call, count: number): Promise<number> => cpuOf(count, (id) => void call(id)),

  /** Each request awaits its call. */
  await: (call: Call, count: number): Promise<number> =>
    cpuOf(count, async (id) => {
      if ((await call(id)) !== id) throw new Error("A caller got another's result.");
    }),

  /** Bytes of heap for each queued task. */
  async heap(call: Call, count: number): Promise<number> {
    collectGarbage();
    const before = process.memoryUsage().heapUsed;
    const ran = tally.expect(count);
    for (let id = 0; id < count; id++) void requestId.run(id, call, id);
    collectGarbage();
    const held = process.memoryUsage().heapUsed - before;
    await ran;
    return held / count;
  },
};

export interface Order {
  readonly measure: keyof typeof measures;
  readonly count: number;
}
