import { randomUUID } from 'node:crypto';
import { Queue, Worker } from 'bullmq';
import { Logger, makeWorkerUtils, run } from 'graphile-worker';
import { Redis } from 'ioredis';
import type { DurableModuleOptions } from 'nestjs-async/durable';
import pg from 'pg';
import { withScratchDatabase } from '../harness.js';
import { boot, CONCURRENCY, Jobs } from './application.js';

export const REDIS_URL = process.env.BENCH_REDIS_URL ?? 'redis://127.0.0.1:6379';
const CHUNK = 5_000;

export interface Contender {
  /** Stores jobs while no worker runs. */
  fill(count: number): Promise<void>;
  /** Starts workers, and gives the function that stops them. */
  work(onJob: () => void): Promise<() => Promise<void>>;
  close(): Promise<void>;
}

export async function inChunks(
  count: number,
  add: (ids: number[]) => Promise<unknown>,
): Promise<void> {
  for (let first = 0; first < count; first += CHUNK) {
    await add(Array.from({ length: Math.min(CHUNK, count - first) }, (_, index) => first + index));
  }
}

export const durable: Open = (database) => durableOn({ database });

export async function durableOn(store: DurableModuleOptions): Promise<Contender> {
  const producer = await boot(store);
  const jobs = producer.get(Jobs);
  return {
    fill: (count) => inChunks(count, (ids) => Promise.all(ids.map((id) => jobs.run(id)))),
    async work(onJob) {
      const app = await boot(store, onJob);
      return () => app.close();
    },
    close: () => producer.close(),
  };
}

/** The settings that graphile-worker's own page on performance measures with. */
const GRAPHILE_BATCHING = {
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

async function graphile(url: string, worker = {}): Promise<Contender> {
  // Of its default size. Its own pool would still be closing, unheard, when the database is dropped.
  const pgPool = new pg.Pool({ connectionString: url, max: 10 }).on('error', () => {});
  pgPool.on('connect', (client) => client.on('error', () => {}));
  const options = { pgPool, logger: new Logger(() => () => {}) };
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  return {
    fill: (count) =>
      inChunks(count, (ids) =>
        utils.addJobs(ids.map((id) => ({ identifier: 'run', payload: { id } }))),
      ),
    async work(onJob) {
      const runner = await run({
        ...options,
        concurrency: CONCURRENCY,
        noHandleSignals: true,
        taskList: { run: onJob },
        preset: { worker },
      });
      return () => runner.stop();
    },
    async close() {
      await utils.release();
      await pgPool.end();
    },
  };
}

export async function bullmq(): Promise<Contender> {
  const connection = new Redis(REDIS_URL, { maxRetriesPerRequest: null, lazyConnect: true });
  await connection.connect().catch((cause: unknown) => {
    connection.disconnect();
    throw new Error('This case needs Redis. Set BENCH_REDIS_URL to a server.', { cause });
  });
  const options = { connection, prefix: `nestjs-async-bench:${randomUUID()}` };
  const queue = new Queue('bench', { ...options, defaultJobOptions: { removeOnComplete: true } });
  return {
    fill: (count) =>
      inChunks(count, (ids) => queue.addBulk(ids.map((id) => ({ name: 'run', data: { id } })))),
    work(onJob) {
      const settings = { ...options, concurrency: CONCURRENCY };
      const worker = new Worker('bench', () => Promise.resolve(onJob()), settings);
      return Promise.resolve(() => worker.close());
    },
    async close() {
      await queue.obliterate({ force: true });
      await queue.close();
      await connection.quit();
    },
  };
}

export type Open = (url: string) => Promise<Contender>;

export function withContender<Result>(
  open: Open,
  work: (contender: Contender, url: string) => Promise<Result>,
): Promise<Result> {
  return withScratchDatabase(async (url) => {
    const contender = await open(url);
    return work(contender, url).finally(() => contender.close());
  });
}

type Name = 'graphile-worker' | '@Durable' | 'graphile-worker, batching' | 'BullMQ on Redis';

export function forEachContender(
  measure: (open: Open) => Promise<number>,
): Record<Name, () => Promise<number>> {
  return {
    'graphile-worker': () => measure(graphile),
    '@Durable': () => measure(durable),
    'graphile-worker, batching': () => measure((url) => graphile(url, GRAPHILE_BATCHING)),
    'BullMQ on Redis': () => measure(bullmq),
  };
}
