import { Module, type INestApplicationContext, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule, Retryable } from 'nestjs-async';
import { Durable, DurableModule, type DurableModuleOptions } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import pg from 'pg';
import { PLAIN, type Workload } from './workloads.js';

export const CONCURRENCY = 16;

export type OnJob = (id: number) => void | Promise<void>;
type Method = (id: number) => Promise<void>;

export interface Application {
  readonly app: INestApplicationContext;
  /** The method that stores the job with this id. The workload's methods take turns. */
  readonly methodOf: (id: number) => Method;
  readonly call: Method;
}

/** A service with as many `@Durable` methods as the workload has. */
function serviceOf({ methods = 1, options, retry, body }: Workload, onJob?: OnJob): Type {
  class Jobs {}
  for (let index = 0; index < methods; index++) {
    const value = async (id: number): Promise<void> => {
      body?.(id);
      return onJob?.(id);
    };
    const method = [
      Jobs.prototype,
      `run${index}`,
      { value, writable: true, configurable: true },
    ] as const;
    Object.defineProperty(...method);
    if (retry) Retryable(retry)(...method);
    Durable('bench', options ?? {})(...method);
  }
  return Jobs;
}

/** An application with the queue `bench`. */
export function bootWith(
  providers: Type[],
  options: DurableModuleOptions,
  hidesWarnings = false,
): Promise<INestApplicationContext> {
  const queues = { bench: { concurrency: CONCURRENCY } };
  @Module({
    imports: [AsyncModule.forRoot(), DurableModule.forRoot({ ...options, queues })],
    providers,
  })
  class BenchModule {}
  return NestFactory.createApplicationContext(BenchModule, {
    logger: hidesWarnings ? ['error'] : ['warn', 'error'],
  });
}

/** With no `onJob`, it only stores jobs. */
export async function boot(
  store: DurableModuleOptions,
  workload = PLAIN,
  onJob?: OnJob,
): Promise<Application> {
  const service = serviceOf(workload, onJob);
  // Jobs that fail on purpose, or that have no worker yet, would be warned of.
  const hidesWarnings = !!workload.retry || !onJob;
  const app = await bootWith([service], { ...store, workers: !!onJob }, hidesWarnings);
  const jobs = app.get<Record<string, Method>>(service);
  const keys = Array.from({ length: workload.methods ?? 1 }, (_, index) => `run${index}`);
  return {
    app,
    methodOf: (id) => jobs[keys[id % keys.length]!]!,
    call: (id) => jobs[keys[id % keys.length]!]!(id),
  };
}

export async function withClient<Result>(
  url: string,
  work: (client: pg.Client) => Promise<Result>,
): Promise<Result> {
  const client = new pg.Client(url);
  await client.connect();
  return work(client).finally(() => client.end());
}

export function inTransaction(client: pg.Client, work: () => Promise<unknown>): Promise<unknown> {
  return trackTransaction(async (run: (handle: pg.Client) => Promise<unknown>) => {
    await client.query('BEGIN');
    await run(client);
    return client.query('COMMIT');
  }, work);
}

/** What autovacuum would have done by the time a real queue is this long. */
export function analyze(url: string): Promise<unknown> {
  return withClient(url, (client) => client.query('ANALYZE'));
}
