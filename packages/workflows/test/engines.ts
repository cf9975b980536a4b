import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe } from '@jest/globals';
import { Redis } from 'ioredis';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { postgresOutbox } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import { createDatabase, REDIS_URL } from '@nestjs-async/test-support';
import { openPg } from '@nestjs-async/test-support/orms';
import { bootWorkflows, type Open } from './support.js';

export type Suite = (open: Open, inTransaction: (work) => Promise<unknown>) => void;

/** Runs the suites on PostgreSQL, and on Redis with an outbox. */
export function onBothEngines(...suites: Suite[]) {
  const prefix = `nestjs-async-test-${randomUUID()}`;
  let database, orm;

  beforeAll(async () => {
    database = await createDatabase();
    orm = await openPg(database.url);
  });
  afterAll(async () => {
    await orm.close();
    await database.drop();
    const redis = new Redis(REDIS_URL);
    const keys = (await redis.scanStream({ match: `${prefix}*`, count: 5000 }).toArray()).flat();
    if (keys.length > 0) await redis.unlink(keys);
    redis.disconnect();
  });

  const stores = {
    PostgreSQL: () => ({ database: database.url }),
    Redis: () => ({
      engine: bullmqEngine({ connection: REDIS_URL, prefix }),
      outbox: postgresOutbox(database.url),
      schema: 'beside_redis',
    }),
  };
  describe.each(Object.keys(stores))('on %s', (name) => {
    const open: Open = (options, extras) =>
      bootWorkflows({ ...stores[name](), ...options }, extras);
    for (const suite of suites) suite(open, (work) => trackTransaction(orm.begin, work));
  });
}
