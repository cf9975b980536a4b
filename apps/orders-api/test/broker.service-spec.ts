import { randomUUID } from 'node:crypto';
import { connect } from 'amqplib';
import { expect, it } from '@jest/globals';
import { AMQP_URL } from '@nestjs-async/test-support';
import { afterTest, eventually, launch, placeOrder, useDatabase, useProxy } from './processes.js';

async function useQueue() {
  const connection = await connect(AMQP_URL);
  afterTest(() => connection.close());
  const channel = await connection.createChannel();
  const { queue } = await channel.assertQueue(`orders-api-${randomUUID()}`, { durable: true });
  afterTest(() => channel.deleteQueue(queue));
  const received: { pattern: string; data: { orderId: number; eventId: string } }[] = [];
  await channel.consume(
    queue,
    (message) => message && received.push(JSON.parse(String(message.content))),
    { noAck: true },
  );
  return { queue, received };
}

it('publishes each committed order, also those placed while the broker is unreachable', async () => {
  const [database, proxy] = await Promise.all([useDatabase(), useProxy(AMQP_URL, 5672)]);
  const { queue, received } = await useQueue();
  const environment = { DATABASE_URL: database.url, AMQP_URL: proxy.url, AMQP_QUEUE: queue };
  const published = () => new Set(received.map(({ data }) => data.orderId));
  const placeDuringOutage = async (server: ReturnType<typeof launch>) => {
    const refusals = proxy.refusals();
    const order = await placeOrder(server);
    expect(order.status).toBe(201);
    await eventually(() => expect(proxy.refusals()).toBeGreaterThan(refusals));
    expect(published()).not.toContain(order.id);
    return order.id;
  };

  // Unreachable from the start, and the process that took the order does not live to publish it.
  proxy.cut();
  const first = launch(environment);
  const early = await placeDuringOutage(first);
  await first.stop();
  proxy.mend();
  const second = launch(environment);
  await eventually(() => expect(published()).toContain(early));
  expect(received[0]).toMatchObject({
    pattern: 'order.placed',
    data: { eventId: expect.any(String), orderId: early, customer: 'c-1', item: 'tea' },
  });

  // An open connection is lost.
  expect(await placeOrder(second, '?rollback=true')).toMatchObject({ status: 409 });
  proxy.cut();
  const late = await placeDuringOutage(second);
  proxy.mend();
  await eventually(() => expect(published()).toEqual(new Set([early, late])));
  await second.stop();
}, 180_000);
