import { randomUUID } from 'node:crypto';
import { connect } from 'amqplib';
import { expect, it, jest } from '@jest/globals';
import { AMQP_URL, eventually } from '@nestjs-async/test-support';
import type { ServerProcess } from '../src/server-process.js';
import { afterTest, jobOf, launch, placeOrder } from './processes.js';
import { useDatabase, useProxy } from './processes.js';

jest.setTimeout(180_000);

async function useQueue() {
  const connection = await connect(AMQP_URL);
  afterTest(() => connection.close());
  const channel = await connection.createChannel();
  const name = `orders-api-${randomUUID()}`;
  const received: { pattern: string; data: { orderId: number; eventId: string } }[] = [];
  const remove = () => channel.deleteQueue(name);
  const create = async () => {
    await channel.assertQueue(name, { durable: true });
    await channel.consume(
      name,
      (message) => message && received.push(JSON.parse(String(message.content))),
      { noAck: true },
    );
  };
  await create();
  afterTest(remove);
  const published = () => new Set(received.map(({ data }) => data.orderId));
  return { name, received, published, create, remove };
}

/** @returns the order's id, once an attempt to publish it has failed */
async function placeInVain(server: ServerProcess, reason = expect.any(String)) {
  const { id } = await placeOrder(server);
  await eventually(async () =>
    expect(await jobOf(server, id, 'OrderPublisher.publish')).toMatchObject({ error: reason }),
  );
  return id;
}

it('publishes each committed order, also those placed while the broker is unreachable', async () => {
  const [database, proxy, queue] = await Promise.all([
    useDatabase(),
    useProxy(AMQP_URL),
    useQueue(),
  ]);
  const environment = { DATABASE_URL: database.url, AMQP_URL: proxy.url, AMQP_QUEUE: queue.name };

  // Unreachable from the start, and the process that took the order does not live to publish it.
  proxy.cut();
  const first = launch(environment);
  const early = await placeInVain(first);
  await first.stop();
  expect(queue.received).toEqual([]);
  proxy.mend();
  const second = launch(environment);
  await eventually(() => expect(queue.published()).toContain(early));
  expect(queue.received[0]).toMatchObject({
    pattern: 'order.placed',
    data: { eventId: expect.any(String), orderId: early, customer: 'c-1', item: 'tea' },
  });

  // An open connection is lost.
  expect(await placeOrder(second, '?rollback=true')).toMatchObject({ status: 409 });
  proxy.cut();
  const late = await placeInVain(second);
  proxy.mend();
  await eventually(() => expect(queue.published()).toEqual(new Set([early, late])));
  await second.stop();
});

it('fails the job while the queue is deleted, and publishes when it is back', async () => {
  const [database, queue] = await Promise.all([useDatabase(), useQueue()]);
  const server = launch({ DATABASE_URL: database.url, AMQP_URL, AMQP_QUEUE: queue.name });
  const { id: before } = await placeOrder(server);
  await eventually(() => expect(queue.published()).toContain(before));

  await queue.remove();
  const during = await placeInVain(server, expect.stringContaining('has no queue'));
  await queue.create();

  await eventually(() => expect(queue.published()).toEqual(new Set([before, during])));
});
