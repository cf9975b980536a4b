import { randomUUID } from 'node:crypto';
import { expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { eventually, REDIS_URL } from '@nestjs-async/test-support';
import { afterTest, jobOf, launch, placeOrder } from './processes.js';
import { useDatabase, useGateway, useProxy } from './processes.js';

function usePrefix() {
  const redis = new Redis(REDIS_URL);
  const prefix = `orders-api-${randomUUID()}`;
  afterTest(async () => {
    for (const key of await redis.keys(`${prefix}*`)) await redis.del(key);
    redis.disconnect();
  });
  return prefix;
}

it('keeps its jobs on BullMQ, and takes orders into the outbox while Redis is down', async () => {
  const REDIS_PREFIX = usePrefix();
  const [database, redis] = await Promise.all([useDatabase(), useProxy(REDIS_URL)]);
  const { gateway, gatewayUrls } = await useGateway();
  const server = launch({
    DATABASE_URL: database.url,
    REDIS_URL: redis.url,
    REDIS_PREFIX,
    ...gatewayUrls,
  });
  const health = async () => (await fetch(`${await server.url}/health`)).json();

  const { id: before } = await placeOrder(server);
  await eventually(() => expect(gateway.webhooks).toHaveLength(2));

  redis.cut();
  const { id: during, status } = await placeOrder(server);
  expect(status).toBe(201);
  expect(await placeOrder(server, '?rollback=true')).toMatchObject({ status: 409 });
  await eventually(async () =>
    // Its payment, its webhook and its reminder.
    expect(await health()).toMatchObject({ error: { jobs: { outboxBacklog: 3 } } }),
  );

  redis.mend();
  await eventually(() => expect(gateway.webhooks.at(-1)).toMatchObject({ orderId: during }));
  await eventually(() =>
    expect(gateway.payments).toMatchObject([{ orderId: before }, { orderId: during }]),
  );
  await fetch(`${await server.url}/orders/${during}/reminder`, { method: 'DELETE' });
  expect(await jobOf(server, during, 'Reminders.remind')).toMatchObject({ state: 'cancelled' });
  expect(await health()).toMatchObject({ status: 'ok' });
  expect(await database.rows(`SELECT FROM pg_tables WHERE tablename = 'durable_jobs'`)).toEqual([]);
  await server.stop();
}, 120_000);
