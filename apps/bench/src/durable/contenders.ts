import { randomUUID } from 'node:crypto';
import { createPostgresBackend, Queue, Worker } from 'bullmq';
import { Logger, makeWorkerUtils, run } from 'graphile-worker';
import { Redis } from 'ioredis';
import type { DurableModuleOptions } from 'nestjs-async/durable';
import pg from 'pg';
import { withScratchDatabase } from '../harness.js';
import { boot, CONCURRENCY, type OnJob } from './application.js';
import { PLAIN, type Workload } from './workloads.js';

export const REDIS_URL = process.env.BENCH_REDIS_URL ?? 'redis://127.0.0.1:6379';
const CHUNK = 5_000;

export interface Contender {
  /** Stores one job, as an application would. */
  add(id: number): Promise<unknown>;
  /** Stores many jobs in the quickest way. */
  fill(count: number): Promise<void>;
  /** Starts workers, and gives the function that stops them. */
  work(onJob: OnJob): Promise<() => Promise<void>>;
  close(): Promise<void>;
}

export type Open = (url: string, workload?: Workload) => Promise<Contender>;

export async function inChunks(
  count: number,
  add: (ids: number[]) => Promise<unknown>,
): Promise<void> {
  for (let first = 0; first < count; first += CHUNK) {
    await add(Array.from({ length: Math.min(CHUNK, count - first) }, (_, index) => first + index));
  }
}

export const durable: Open = (database, workload) => durableOn({ database }, workload);

export async function durableOn(store: DurableModuleOptions, workload = PLAIN): Promise<Contender> {
  const { app, call } = await boot(store, workload);
  return {
    add: call,
    fill: (count) => inChunks(count, (ids) => Promise.all(ids.map(call))),
    async work(onJob) {
      const worker = await boot(store, workload, onJob);
      return () => worker.app.close();
    },
    close: () => app.close(),
  };
}

export const graphile: Open = (url, workload) => graphileWith({}, url, workload);

/** With the settings that graphile-worker's own page on performance measures with. */
export const graphileBatching: Open = (url, workload) =>
  graphileWith(
    { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 },
    url,
    workload,
  );

/**
 * The quickest that we found for a named queue. A worker asks for its next job without waiting for
 * the last one to be completed, finds the queue locked, and sleeps until its next poll. With one
 * connection beside the one that listens, the two statements stay in order.
 */
const SERIAL = { max: 2, concurrency: 1, pollInterval: 10 };
/** Its pool has the default size. */
const PARALLEL = { max: 10, concurrency: CONCURRENCY };

async function graphileWith(worker: object, url: string, workload = PLAIN): Promise<Contender> {
  const { max, ...settings } = workload.isSerial ? SERIAL : PARALLEL;
  // Its own pool would still be closing, unheard, when the database is dropped.
  const pgPool = new pg.Pool({ connectionString: url, max }).on('error', () => {});
  pgPool.on('connect', (client) => client.on('error', () => {}));
  const options = { pgPool, logger: new Logger(() => () => {}) };
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  const tasks = Array.from({ length: workload.methods ?? 1 }, (_, index) => `run${index}`);
  const taskOf = (id: number): string => tasks[id % tasks.length]!;
  const spec = workload.isSerial ? { queueName: 'only' } : {};
  return {
    add: (id) => utils.addJob(taskOf(id), { id }, spec),
    fill: (count) =>
      inChunks(count, (ids) =>
        utils.addJobs(ids.map((id) => ({ identifier: taskOf(id), payload: { id }, ...spec }))),
      ),
    async work(onJob) {
      const task = (payload: unknown): ReturnType<OnJob> => onJob((payload as { id: number }).id);
      const runner = await run({
        ...options,
        ...settings,
        noHandleSignals: true,
        taskList: Object.fromEntries(tasks.map((name) => [name, task])),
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

const BULLMQ_JOBS = { defaultJobOptions: { removeOnComplete: true } };
const processorOf =
  (onJob: OnJob) =>
  async ({ data }: { data: { id: number } }): Promise<void> =>
    onJob(data.id);

function storingIn(queue: {
  add(name: string, data: object): Promise<unknown>;
  addBulk(jobs: { name: string; data: object }[]): Promise<unknown>;
}): Pick<Contender, 'add' | 'fill'> {
  return {
    add: (id) => queue.add('run', { id }),
    fill: (count) =>
      inChunks(count, (ids) => queue.addBulk(ids.map((id) => ({ name: 'run', data: { id } })))),
  };
}

export async function bullmq(): Promise<Contender> {
  const connection = new Redis(REDIS_URL, { maxRetriesPerRequest: null, lazyConnect: true });
  await connection.connect().catch((cause: unknown) => {
    connection.disconnect();
    throw new Error('This case needs Redis. Set BENCH_REDIS_URL to a server.', { cause });
  });
  const options = { connection, prefix: `nestjs-async-bench:${randomUUID()}` };
  const queue = new Queue('bench', { ...options, ...BULLMQ_JOBS });
  return {
    ...storingIn(queue),
    work(onJob) {
      const settings = { ...options, concurrency: CONCURRENCY };
      const worker = new Worker('bench', processorOf(onJob), settings);
      return Promise.resolve(() => worker.close());
    },
    async close() {
      await queue.obliterate({ force: true });
      await queue.close();
      await connection.quit();
    },
  };
}

export async function bullmqOnPostgres(connectionString: string): Promise<Contender> {
  const connection = { connectionString, migrate: true };
  const queue = new Queue('bench', { connection, ...BULLMQ_JOBS }, createPostgresBackend);
  await queue.waitUntilReady();
  return {
    ...storingIn(queue),
    async work(onJob) {
      const settings = { connection, concurrency: CONCURRENCY };
      const worker = new Worker('bench', processorOf(onJob), settings, createPostgresBackend);
      await worker.waitUntilReady();
      return () => worker.close();
    },
    close: () => queue.close(),
  };
}

export function withContender<Result>(
  open: Open,
  workload: Workload,
  work: (contender: Contender, url: string) => Promise<Result>,
): Promise<Result> {
  return withScratchDatabase(async (url) => {
    const contender = await open(url, workload);
    return work(contender, url).finally(() => contender.close());
  });
}
