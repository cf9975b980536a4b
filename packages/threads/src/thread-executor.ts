import { workerData } from 'node:worker_threads';
import type { ExecutorOptions } from 'nestjs-async';
import type { WorkerData } from './protocol.js';
import { ThreadBackend } from './thread-backend.js';
import { parseThreadPoolOptions, type ThreadPoolOptions } from './thread-pool-options.js';

/** An executor whose `@Async` methods run on worker threads, each of which boots `entry`. */
export function threadPool(options: ThreadPoolOptions): ExecutorOptions {
  const settings = parseThreadPoolOptions(options);
  return {
    ...settings.queue,
    concurrency: settings.threads,
    backend: (executor, runtime) => new ThreadBackend(executor, settings, runtime),
  };
}

/** Whether this code runs in a thread of a pool. Use it to keep a consumer from starting there. */
export function isPoolThread(): boolean {
  return (workerData as Partial<WorkerData> | null)?.nestjsAsyncPort !== undefined;
}
