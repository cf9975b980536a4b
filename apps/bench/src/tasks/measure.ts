import { collectGarbage } from '../harness.js';
import { requestId, type Call } from './contenders.js';

function callMany(call: Call, count: number): Promise<number | undefined>[] {
  return Array.from({ length: count }, (_, id) => requestId.run(id, call));
}

export const measures = {
  /** Microseconds of CPU for each task, on all threads, so garbage collection counts. */
  async cpu(call: Call, count: number): Promise<number> {
    collectGarbage();
    const before = process.cpuUsage();
    const ids = await Promise.all(callMany(call, count));
    const { user, system } = process.cpuUsage(before);
    if (ids.some((id, index) => id !== index)) throw new Error("A task saw another's context.");
    return (user + system) / count;
  },

  /** Bytes of heap for each queued task. */
  async heap(call: Call, count: number): Promise<number> {
    collectGarbage();
    const before = process.memoryUsage().heapUsed;
    const calls = callMany(call, count);
    collectGarbage();
    const held = process.memoryUsage().heapUsed - before;
    await Promise.all(calls);
    return held / count;
  },
};

export interface Order {
  readonly measure: keyof typeof measures;
  readonly count: number;
}
