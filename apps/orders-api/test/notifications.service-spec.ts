import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { TaskRejectedError } from 'nestjs-async';
import { Scheduler } from 'nestjs-async/scheduling';
import { settled } from 'nestjs-async/testing';
import request from 'supertest';
import { latch } from '@nestjs-async/test-support';
import { Database } from '../src/database/database.js';
import { failedNotifications } from '../src/database/schema.js';
import { startApp, TEA } from './test-app.js';
import { TestGateway } from './test-gateway.js';

const gateway = new TestGateway();
let app: INestApplication;

const http = () => request(app.getHttpServer());
const place = (customer = 'c-1') =>
  http()
    .post('/orders')
    .send({ ...TEA, customer })
    .expect(201);
const settle = () => settled(app, { timeout: '30s' });
const kept = async () => (await http().get('/notifications/failed').expect(200)).body;

/** Opens a customer's stream, and gives a function that reads its first message. */
async function listenTo(customer: string) {
  const response = await fetch(`${await app.getUrl()}/notifications/stream?customer=${customer}`);
  return async () => {
    let text = '';
    for await (const chunk of response.body!.pipeThrough(new TextDecoderStream())) {
      const data = /^data: (.*)\n/m.exec((text += chunk));
      if (data) return JSON.parse(data[1]!);
    }
  };
}

beforeAll(async () => {
  // Only NOTIFY_URL is given, so payments go to the stand-in.
  const { NOTIFY_URL } = await gateway.start();
  app = await startApp({ NOTIFY_URL, NOTIFY_CONCURRENCY: '1', NOTIFY_QUEUE_CAPACITY: '1' });
  await http().put('/gateway').send({ latencyMillis: 0 }).expect(200);
});
afterEach(async () => {
  await settle();
  gateway.reset();
  await app.get(Database).drizzle.delete(failedNotifications);
});
afterAll(async () => {
  await app.close();
  gateway.close();
});

describe('a notification', () => {
  it('is retried until the gateway takes it', async () => {
    gateway.answer = () => (gateway.notifications.length < 3 ? 503 : 200);
    await place();
    await settle();
    expect(gateway.notifications).toHaveLength(3);
    expect(await kept()).toEqual([]);
  });

  it('is kept after its third failure', async () => {
    gateway.answer = () => 503;
    const { body: order } = await place();
    await settle();
    expect(gateway.notifications).toHaveLength(3);
    expect(await kept()).toMatchObject([
      { order: { id: order.id }, reason: 'The gateway answered 503.' },
    ]);
  });
});

describe('the sweep', () => {
  it("resends what was kept, under its request's id, once the gateway is well", async () => {
    gateway.answer = () => 503;
    const { body: order } = await place().set({ 'x-request-id': 'r-1', 'x-user': 'ada' });
    await settle();

    await app.get(Scheduler).runNow('sweep');
    expect(await kept()).toHaveLength(1);

    gateway.reset();
    await app.get(Scheduler).runNow('sweep');
    expect(gateway.notifications).toMatchObject([
      { orderId: order.id, requestId: 'r-1', user: 'ada' },
    ]);
    expect(await kept()).toEqual([]);
  });
});

describe('GET /notifications/stream', () => {
  it("tells of the customer's own final failure, and of nobody else's", async () => {
    gateway.answer = () => 503;
    const firstMessage = await listenTo('c-2');
    await place('c-1');
    await settle();
    const { body: order } = await place('c-2');
    expect(await firstMessage()).toEqual({ orderId: order.id, outcome: 'failed' });
  });

  it('tells of a rejection, which is also reported and kept', async () => {
    const gatewayAnswer = latch<number>();
    gateway.answer = () => gatewayAnswer.opened;
    const firstMessage = await listenTo('c-1');
    await place(); // Runs.
    await place(); // Is queued.
    const { body: order } = await place();
    expect(await firstMessage()).toEqual({ orderId: order.id, outcome: 'rejected' });

    gatewayAnswer.open(200);
    await expect(settle()).rejects.toThrow(TaskRejectedError);
    expect(await kept()).toMatchObject([{ order: { id: order.id } }]);
  });

  it('needs a customer', async () => {
    await http().get('/notifications/stream').expect(400);
  });
});
