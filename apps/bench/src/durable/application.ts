import { Injectable, Module, type INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { Durable, DurableModule, type DurableModuleOptions } from 'nestjs-async/durable';
import pg from 'pg';

export const CONCURRENCY = 16;

@Injectable()
export class Jobs {
  constructor(private readonly onJob: (id: number) => void) {}

  @Durable('bench')
  run(id: number): Promise<void> {
    return Promise.resolve(this.onJob(id));
  }

  @Durable('bench', { delay: '30d', tags: (id: number) => [`order:${id}`] })
  later(id: number): Promise<void> {
    return Promise.resolve(this.onJob(id));
  }
}

/** Apart from the others, because the BullMQ engine refuses an `orderKey`. */
@Injectable()
export class OrderedJobs {
  constructor(private readonly onJob: (key: number) => void) {}

  @Durable('bench', { orderKey: (key: number) => key })
  ordered(key: number): Promise<void> {
    return Promise.resolve(this.onJob(key));
  }
}

/** With no `onJob`, it only enqueues. */
export function boot(
  options: DurableModuleOptions,
  onJob?: (id: number) => void,
): Promise<INestApplicationContext> {
  const queues = { bench: { concurrency: CONCURRENCY } };
  @Module({
    imports: [
      AsyncModule.forRoot(),
      DurableModule.forRoot({ ...options, queues, workers: !!onJob }),
    ],
    providers: (options.engine ? [Jobs] : [Jobs, OrderedJobs]).map((type) => ({
      provide: type,
      useValue: new type(onJob ?? (() => {})),
    })),
  })
  class BenchModule {}
  return NestFactory.createApplicationContext(BenchModule, { logger: ['warn', 'error'] });
}

export async function withClient<Result>(
  url: string,
  work: (client: pg.Client) => Promise<Result>,
): Promise<Result> {
  const client = new pg.Client(url);
  await client.connect();
  return work(client).finally(() => client.end());
}

/** What autovacuum would have done by the time a real queue is this long. */
export function analyze(url: string): Promise<unknown> {
  return withClient(url, (client) => client.query('ANALYZE'));
}
