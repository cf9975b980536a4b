// One measurement in a process of its own. On Node 20 the library's AsyncLocalStorage slows every
// promise of its process, which the hand-written loop must not pay for.
import 'reflect-metadata';
import { getHeapStatistics } from 'node:v8';
import { rowsPerSecond, type Contender } from './settlement.js';

export interface Measurement {
  readonly rate: number;
  /** The most that was seen in use, garbage included. */
  readonly heapMegabytes: number;
}

const [url, contender] = process.argv.slice(2) as [string, Contender];

let heap = 0;
setInterval(() => (heap = Math.max(heap, getHeapStatistics().used_heap_size)), 50).unref();

const rate = await rowsPerSecond(url, contender);
console.log(JSON.stringify({ rate, heapMegabytes: heap / 2 ** 20 } satisfies Measurement));
