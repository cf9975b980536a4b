import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Recover, Retryable } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { currentJob, Durable, DurableJobs, DurableModule, RetryLater } from 'nestjs-async/durable';
import type { DurableModuleOptions } from 'nestjs-async/durable';
import { createDatabase, latch, REDIS_URL, until } from '@nestjs-async/test-support';
import { serve, type Setup } from './serve.js';

export class CardDeclined extends Error {}

const tags = (order: number) => [`order:${order}`];

@Injectable()
export class Payments {
  /** What `charge` throws for an order, if anything. */
  failWith: (order: number) => unknown = () => undefined;
  readonly charged: number[] = [];
  readonly release = latch();

  @Durable('payments', { tags })
  @Retryable({ maxAttempts: 2, backoff: { delay: 0 }, recover: false })
  async charge(order: number, _card = 'card-secret') {
    const error = this.failWith(order);
    if (error) throw error;
    this.charged.push(order);
  }

  @Durable('payments', { tags, delay: '1h' })
  async remind(order: number) {
    this.charged.push(order);
  }

  @Durable('payments', { rateLimit: { max: 1, per: '1h' } })
  async payOut(_order: number) {}

  @Durable('exports', { tags })
  async export(_order: number) {
    await currentJob().setProgress({ done: 1, total: 4 });
    await this.release.opened;
    await currentJob().setResult({ rows: 4, token: 'result-secret' });
  }

  @Durable('payments')
  @Retryable({ maxAttempts: 2, backoff: { delay: 0 }, recover: 'noteRefund' })
  async refund(_order: number) {
    throw new CardDeclined('no refund');
  }

  @Recover(CardDeclined)
  async noteRefund() {}

  @Durable('payments')
  async postpone(_order: number) {
    throw new RetryLater('1h');
  }
}

export const ENGINES = ['postgres', 'bullmq'] as const;

interface ShopSetup extends Setup {
  url?: string;
  /** That of another application, to share its jobs. */
  store?: number;
  durable?: Partial<DurableModuleOptions>;
}

/** Gives each application of the enclosing suite an empty store on either engine. */
export function useShop() {
  const prefix = `nestjs-async-test-${randomUUID()}`;
  let database: Awaited<ReturnType<typeof createDatabase>>;
  let stores = 0;
  beforeAll(async () => void (database = await createDatabase()));
  afterAll(async () => {
    await database.drop();
    const redis = new Redis(REDIS_URL);
    for await (const keys of redis.scanStream({ match: `${prefix}*`, count: 5000 })) {
      if (keys.length > 0) await redis.unlink(keys);
    }
    redis.disconnect();
  });

  const urlOf = (engine: (typeof ENGINES)[number]) =>
    engine === 'bullmq' ? REDIS_URL : database.url;

  async function serveShop(
    engine: (typeof ENGINES)[number],
    {
      url = urlOf(engine),
      store = stores++,
      durable,
      dashboard,
      providers = [],
      ...setup
    }: ShopSetup = {},
  ) {
    const storage =
      engine === 'bullmq'
        ? { engine: bullmqEngine({ connection: url, prefix: `${prefix}-${store}` }) }
        : { database: url, schema: `shop_${store}` };
    const served = await serve({
      imports: [DurableModule.forRoot({ ...storage, ...durable })],
      providers: [Payments, ...providers],
      dashboard: { formatArguments: ([order]) => `order ${order}`, ...dashboard },
      ...setup,
    });
    const payments = served.app.get(Payments);
    const jobs = served.app.get(DurableJobs);

    /** Lets the charges of these orders die. */
    async function kill(orders: number[], failWith: Payments['failWith']) {
      const expected = (await jobs.count({ state: 'dead' })) + orders.length;
      payments.failWith = failWith;
      for (const order of orders) await payments.charge(order, 'card-secret');
      await until(async () => (await jobs.count({ state: 'dead' })) === expected);
      payments.failWith = () => undefined;
    }
    return { ...served, store, payments, jobs, kill };
  }
  return { serveShop, urlOf };
}

export const declined = () => new CardDeclined('402', { cause: new RangeError('over the limit') });

export const range = (length: number, from = 1) => Array.from({ length }, (_, n) => from + n);
