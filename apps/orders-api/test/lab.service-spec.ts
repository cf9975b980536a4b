import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { JobLauncher } from 'nestjs-async/batch';
import { Scheduler } from 'nestjs-async/scheduling';
import { settled } from 'nestjs-async/testing';
import request from 'supertest';
import { isFromLoopback } from '../src/dashboard/operator-dashboard.module.js';
import { Database } from '../src/database/database.js';
import { settlements } from '../src/database/schema.js';
import type { GatewayCall } from '../src/gateway/gateway.dto.js';
import type { TrialResult } from '../src/lab/lab.dto.js';
import { describeApi } from '../src/openapi/openapi-document.js';
import { OrderDays } from '../src/settlement/order-days.js';
import { startApp, TEA } from './test-app.js';

let app: INestApplication;

const http = () => request(app.getHttpServer());
const get = async (path: string) => (await http().get(path).expect(200)).body;

beforeAll(async () => {
  app = await startApp();
});
beforeEach(() => http().put('/gateway').send({ latencyMillis: 0 }).expect(200));
afterAll(() => app.close());

describe('/lab', () => {
  it('shows that only the injected call leaves its caller', async () => {
    expect(await get('/lab/calls')).toEqual({
      injected: expect.stringMatching(/^default-\d+$/),
      new: null,
      self: null,
    });
  });

  it('shows what each policy does with ten tasks on a 2/3/1 pool', async () => {
    const trials: Record<string, TrialResult[]> = await get('/lab/policies');
    // p: ran in the pool; c: ran in the caller; -: dropped; x: refused
    const symbolOf = ({ accepted, worker }: TrialResult) =>
      !accepted ? 'x' : worker === null ? '-' : worker === 'caller' ? 'c' : 'p';
    const outcomes = Object.entries(trials).map(([name, all]) => [
      name,
      all.map(symbolOf).join(''),
    ]);
    expect(Object.fromEntries(outcomes)).toEqual({
      abort: 'ppppxxxxxx',
      'caller-runs': 'ppppcccccc',
      wait: 'pppppppppp',
      discard: 'pppp------',
      'discard-oldest': 'pp-p-----p',
    });
  });

  it('fans out, and keeps the answers beside the failure', async () => {
    expect(await get('/lab/fan-out')).toMatchObject([
      { supplier: 'assam', priceCents: 410 },
      { supplier: 'boseong', priceCents: 470 },
      { supplier: 'ceylon', error: 'ceylon is out of stock.' },
      { supplier: 'darjeeling', priceCents: 520 },
    ]);
  });

  it('generates load, which reaches the stand-in gateway', async () => {
    await http().post('/lab/load?orders=20').expect(202);
    await settled(app, { timeout: '30s' });
    const calls: GatewayCall[] = await get('/gateway/calls');
    expect(calls.filter(({ path }) => path === '/notifications')).toHaveLength(20);
  });
});

describe('the stand-in gateway', () => {
  it('fails when it is told to', async () => {
    await http().put('/gateway').send({ latencyMillis: 0, failureRate: 1 }).expect(200);
    await http().post('/orders?notify=sync').send(TEA).expect(201);
    expect(await get('/notifications/failed')).toHaveLength(1);
  });
});

describe('the settlement', () => {
  it('settles each past day once, and leaves today alone', async () => {
    await http().post('/orders?notify=none').send(TEA).expect(201);
    await app.get(OrderDays).seed('2020-02-28', 2);
    await app.get(OrderDays).seed('2020-02-29', 1);

    await app.get(Scheduler).runNow('settle');
    await app.get(Scheduler).runNow('settle');

    const rows = await app
      .get(Database)
      .drizzle.select()
      .from(settlements)
      .orderBy(settlements.orderId);
    expect(rows).toMatchObject([
      { day: '2020-02-28', feeCents: 26, payoutCents: 874 },
      { day: '2020-02-28', feeCents: 39, payoutCents: 1311 },
      { day: '2020-02-29', feeCents: 26, payoutCents: 874 },
    ]);
  });

  it('can be started on a made-up day', async () => {
    const { body } = await http().post('/lab/settlement?orders=2500').expect(202);
    await settled(app, { timeout: '30s' });
    expect(await app.get(JobLauncher).execution(body.executionId)).toMatchObject({
      status: 'completed',
      steps: [{ written: 2500 }],
    });
  });
});

describe('GET /health', () => {
  it('is up while the jobs can be reached', async () => {
    expect(await get('/health')).toMatchObject({
      status: 'ok',
      info: { jobs: { status: 'up', isReachable: true, isMoving: true } },
    });
  });
});

describe('the OpenAPI document', () => {
  it('gives each answer a body, and each route with input a 400', () => {
    const operations = Object.entries(describeApi(app).paths).flatMap(([path, methods]) =>
      Object.values(methods).map((operation) => ({ path, ...operation })),
    );
    expect(operations.length).toBeGreaterThan(20);
    const undocumented = operations.filter(
      ({ responses, parameters, requestBody }) =>
        Object.keys(responses).some((status) => status !== '204' && !responses[status].content) ||
        ((parameters.length > 0 || requestBody) && !responses[400]),
    );
    // Terminus documents its route through a require() of Swagger, which fails under Jest alone.
    expect(undocumented.filter(({ path }) => path !== '/health')).toEqual([]);
  });

  it('says how to read the event stream', () => {
    const { description, responses } = describeApi(app).paths['/notifications/stream']!.get!;
    expect(description).toContain('curl -N');
    expect(responses[200]).toHaveProperty(['content', 'text/event-stream']);
  });
});

describe('the dashboard', () => {
  it('is served at /tasks', async () => {
    await http().get('/tasks').redirects(1).expect(200).expect('content-type', /html/);
  });

  it('tells declined payments apart by their order, and settlements by their day', async () => {
    await http().put('/gateway').send({ latencyMillis: 0, declineRate: 1 }).expect(200);
    const { body: order } = await http().post('/orders?notify=none').send(TEA).expect(201);
    const { body: sample } = await http().post('/lab/settlement?orders=1').expect(202);
    await expect(settled(app, { timeout: '30s' })).rejects.toThrow('was declined');

    const deadLetters = JSON.stringify(await get('/tasks/jobs?state=dead'));
    expect(deadLetters).toContain(`"order ${order.id}"`);
    expect(deadLetters).toContain('CardDeclinedError');
    expect(JSON.stringify(await get('/tasks/batches'))).toContain(`"day ${sample.day}"`);
  });

  it.each([
    ['127.0.0.1', true],
    ['::1', true],
    ['::ffff:127.0.0.1', true],
    ['192.0.2.127', false],
    [undefined, false],
  ])('lets in %s: %s', (ip, isLetIn) => {
    expect(isFromLoopback({ method: 'GET', url: '/tasks', headers: {}, ip })).toBe(isLetIn);
  });
});
