import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { getExecutorToken, TaskEvents, type TaskExecutor } from 'nestjs-async';
import { DurableJobs } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import { filter, firstValueFrom } from 'rxjs';
import request from 'supertest';
import { latch, until } from '@nestjs-async/test-support';
import type { OrderJob } from '../src/orders/orders.dto.js';
import { startApp, TEA } from './test-app.js';
import { TestGateway } from './test-gateway.js';

const gateway = new TestGateway();
let app: INestApplication;

const http = () => request(app.getHttpServer());
const place = (query = '') => http().post(`/orders${query}`).send(TEA);
// Time must pass, or the webhooks that their rate limit holds would reach the next test.
const settle = () => runDurableJobs(app, { advance: '1m', timeout: '50s' });
const byOrder = (calls: { orderId: number }[]) => calls.toSorted((a, b) => a.orderId - b.orderId);

beforeAll(async () => {
  app = await startApp(await gateway.start());
});
afterEach(async () => {
  await settle();
  gateway.reset();
});
afterAll(async () => {
  await app.close();
  gateway.close();
});

describe('POST /orders', () => {
  it('answers 201 without waiting for the gateway, and notifies afterwards', async () => {
    const gatewayAnswer = latch<number>();
    gateway.answer = () => gatewayAnswer.opened;

    const { body: order } = await place().expect(201);
    expect(order).toMatchObject({ ...TEA, amountCents: 450, placedBy: 'anonymous' });

    gatewayAnswer.open(200);
    await settle();
    expect(gateway.notifications).toMatchObject([{ orderId: order.id }]);
  });

  it('has notified by the time it answers with notify=sync', async () => {
    const { body: order } = await place('?notify=sync').expect(201);
    expect(gateway.notifications).toMatchObject([{ orderId: order.id }]);
  });

  it('does not notify with notify=none', async () => {
    await place('?notify=none').expect(201);
    await settle();
    expect(gateway.notifications).toEqual([]);
  });

  it.each(['async', 'sync'])('stores and sends nothing after a rollback (%s)', async (mode) => {
    const { body } = await place(`?rollback=true&notify=${mode}`).expect(409);
    await settle();
    await http().get(`/orders/${body.orderId}`).expect(404);
    expect(gateway.calls).toEqual([]);
  });

  it('gives the gateway the request id and the user of each order, and of no other', async () => {
    const responses = await Promise.all(
      Array.from({ length: 60 }, (_, n) =>
        place(`?rollback=${n % 3 === 0}`).set({ 'x-request-id': `r-${n}`, 'x-user': `u-${n}` }),
      ),
    );
    await settle();

    const committed = responses.flatMap(({ status, body }, n) =>
      status === 201 ? [{ orderId: body.id, requestId: `r-${n}`, user: `u-${n}` }] : [],
    );
    expect(committed).toHaveLength(40);
    expect(byOrder(gateway.notifications)).toMatchObject(byOrder(committed));
    expect(byOrder(gateway.payments)).toMatchObject(byOrder(committed));
  });

  it.each([
    ['quantity', { ...TEA, quantity: 0 }],
    ['quantity', { ...TEA, quantity: 1.5 }],
    ['quantity', { ...TEA, quantity: 2 ** 31 }],
    ['customer', { ...TEA, customer: ' ' }],
    ['customer', { ...TEA, customer: 'a\0b' }],
    ['item', { ...TEA, item: 7 }],
    ['item', { ...TEA, item: 'x'.repeat(101) }],
    ['colour', { ...TEA, colour: 'green' }],
    ['customer', undefined],
  ])('answers 400 and names %s for %j', async (field, body) => {
    const response = await http().post('/orders').send(body).expect(400);
    expect(response.body.message[0]).toContain(field);
  });

  it.each(['?notify=later', '?rollback=perhaps'])('answers 400 for %s', async (query) => {
    await place(query).expect(400);
  });
});

describe('a payment', () => {
  it('is retried under one idempotency key, and marks the order as charged', async () => {
    gateway.answer = ({ path }) => (path === '/pay' && gateway.payments.length < 3 ? 503 : 200);
    const { body: order } = await place('?notify=none').expect(201);
    await settle();

    const [key, ...repeats] = gateway.payments.map(({ idempotencyKey }) => idempotencyKey);
    expect(key).toEqual(expect.any(String));
    expect(repeats).toEqual([key, key]);
    expect((await http().get(`/orders/${order.id}`)).body.chargedAt).toEqual(expect.any(String));
  });

  it('becomes a dead letter if it fails for good, and can be retried from there', async () => {
    gateway.answer = ({ path }) => (path === '/pay' ? 503 : 200);
    const { body: order } = await place('?notify=none').expect(201);
    await expect(settle()).rejects.toThrow('The gateway answered 503.');
    expect((await http().get(`/orders/${order.id}`)).body.chargedAt).toBeNull();

    gateway.reset();
    const { items } = await app.get(DurableJobs).deadLetters();
    await app.get(DurableJobs).retry(items[0]!.id);
    await settle();
    expect(gateway.payments).toMatchObject([{ orderId: order.id, idempotencyKey: items[0]!.id }]);
  });
});

describe("a seller's webhooks", () => {
  it('tell of the charge only after the order, though that one had to be retried', async () => {
    const charged = latch<number>();
    gateway.answer = ({ event }) =>
      event === 'order.placed' && gateway.webhooks.length === 1 ? charged.opened : 200;
    const { body: order } = await place().expect(201);
    await until(async () => (await http().get(`/orders/${order.id}`)).body.chargedAt);
    charged.open(503);
    await settle();

    const events = gateway.webhooks.map(({ event }) => event);
    expect(events).toEqual(['order.placed', 'order.placed', 'order.charged']);
  });

  it("go out four at a time, and a backlog does not hold up another seller's", async () => {
    const recovered = latch<number>();
    gateway.answer = ({ path }) => (path === '/webhook' ? recovered.opened : 200);
    for (let n = 0; n < 6; n++) await place().expect(201);
    await until(() => gateway.webhooks.length === 4);

    const { body: other } = await place().send({ item: 'coffee' }).expect(201);
    await until(() => gateway.webhooks.some(({ orderId }) => orderId === other.id));
    expect(gateway.webhooks).toHaveLength(5);
    recovered.open(200);
  });

  it('spend no attempt on a 429', async () => {
    gateway.answer = ({ path }) =>
      path === '/webhook' && gateway.webhooks.length === 1 ? 429 : 200;
    await place().expect(201);
    await until(() => gateway.webhooks.length > 0);

    const job = await app.get(DurableJobs).finished(gateway.webhooks[0]!.idempotencyKey!);
    expect(job.attempts).toMatchObject([
      { attempt: 1, outcome: 'postponed' },
      { attempt: 1, outcome: 'completed' },
    ]);
  });
});

describe('a reminder', () => {
  it('is sent after three days, unless it is cancelled by its tag', async () => {
    await app.get(DurableJobs).cancelAll({ queue: 'reminders' });
    const { body: forgotten } = await place().expect(201);
    const { body: collected } = await place().expect(201);
    await http().delete(`/orders/${collected.id}/reminder`).expect(204);
    await http().delete(`/orders/${collected.id}/reminder`).expect(404);

    await runDurableJobs(app, { advance: '71h' });
    expect(gateway.reminders).toEqual([]);
    await runDurableJobs(app, { advance: '1h' });
    expect(gateway.reminders).toMatchObject([{ orderId: forgotten.id }]);
  });

  it("leaves the order's other jobs alone when it is cancelled", async () => {
    const answer = latch<number>();
    gateway.answer = () => answer.opened;
    const { body: order } = await place().expect(201);
    await http().delete(`/orders/${order.id}/reminder`).expect(204);
    answer.open(200);
    await settle();

    const { body: jobs } = await http().get(`/orders/${order.id}/jobs`).expect(200);
    expect(jobs.map(({ name, state }: OrderJob) => `${name} ${state}`).sort()).toEqual([
      'Payments.charge completed',
      'Reminders.remind cancelled',
      'Webhooks.deliver completed',
      'Webhooks.deliver completed',
    ]);
  });
});

describe('GET /reports/sales', () => {
  it('is computed on a worker thread while orders are answered', async () => {
    const cpu = app.get<TaskExecutor>(getExecutorToken('cpu'));
    await place().expect(201);
    const started = firstValueFrom(
      app
        .get(TaskEvents)
        .stream.pipe(filter((event) => event.type === 'started' && event.task.executor === 'cpu')),
    );
    const report = Promise.resolve(
      http().get('/reports/sales?simulations=300000').set('x-user', 'ada'),
    );

    await started;
    await place().expect(201);
    expect(cpu.stats()).toMatchObject({ active: 1, completed: 0 });

    const { forecast } = (await report).body;
    // Every order here is for 450 cents, so chance plays no part.
    expect(forecast).toMatchObject({ lowCents: 450_000, highCents: 450_000, requestedBy: 'ada' });
    expect(forecast.threadId).toBeGreaterThan(0);
  });
});
