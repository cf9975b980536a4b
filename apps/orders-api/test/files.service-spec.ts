import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { DurableJobs, StoredSchedules } from 'nestjs-async/durable';
import { runDurableJobs, settled } from 'nestjs-async/testing';
import request from 'supertest';
import { until } from '@nestjs-async/test-support';
import { Database } from '../src/database/database.js';
import { orders } from '../src/database/schema.js';
import { Files } from '../src/files/files.js';
import { Settings } from '../src/settings/settings.js';
import { OrderDays } from '../src/settlement/order-days.js';
import { startApp, TEA } from './test-app.js';

let app: INestApplication;

const http = () => request(app.getHttpServer());
const get = async (path: string) => (await http().get(path).expect(200)).body;
const settle = () => settled(app, { timeout: '30s' });

beforeAll(async () => {
  app = await startApp();
  await http().put('/gateway').send({ latencyMillis: 0 });
});
afterEach(async () => {
  await settle();
  jest.restoreAllMocks();
  await app.get(Database).drizzle.delete(orders);
});
afterAll(() => app.close());

describe('an export', () => {
  const start = async () => `/exports/${(await http().post('/exports').expect(202)).body.id}`;

  it('gives an id at once, and later its progress, its result and its file', async () => {
    await app.get(OrderDays).seed('2020-01-01', 2500);
    await http().post('/orders').send({ customer: '=1+1', item: '"Assam", loose', quantity: 2 });
    const path = await start();
    await settle();

    const status = await get(path);
    expect(status).toMatchObject({
      state: 'completed',
      progress: { done: 2501, total: 2501 },
      result: { orders: 2501 },
    });
    const { text } = await http()
      .get(status.result.file)
      .expect('content-type', /text\/csv/);
    const lines = text.trimEnd().split('\r\n');
    expect(lines).toHaveLength(2502);
    expect(lines.at(-1)).toBe(`2501,"'=1+1","""Assam"", loose",2,900`);
    await http().delete(path).expect(409);
  });

  it('sends its progress as events, until it ends', async () => {
    const { text } = await http()
      .get(`${await start()}/events`)
      .expect('content-type', /text\/event-stream/);
    const events = Array.from(text.matchAll(/^data: (.*)/gm), ([, data]) => JSON.parse(data));
    expect(events.at(-1)).toMatchObject({
      state: 'completed',
      result: { file: expect.any(String) },
    });
    await http().get(`/exports/${crypto.randomUUID()}/events`).expect(404);
  });

  it('stops in the middle when it is cancelled', async () => {
    await app.get(OrderDays).seed('2020-01-01', 20_000);
    jest.replaceProperty(app.get(Settings), 'WORK_MILLIS', 500);
    const path = await start();
    await until(async () => (await get(path)).progress);

    expect((await http().delete(path).expect(200)).body).toMatchObject({ state: 'cancelled' });
    await settle();
    await http().get(`${path}/file`).expect(409);
    await expect(app.get(Files).read(path.split('/')[2]!)).rejects.toThrow('no longer kept');
  });

  it('does not answer for another kind of job, or for an unknown id', async () => {
    const { body: order } = await http().post('/orders').send(TEA);
    for (const { id } of [...(await get(`/orders/${order.id}/jobs`)), { id: randomUUID() }]) {
      await http().delete(`/exports/${id}`).expect(404);
    }
    await http().get('/exports/latest').expect(400);
  });

  it('runs on a stored schedule', async () => {
    const exported = () => app.get(DurableJobs).count({ queue: 'exports', state: 'completed' });
    const schedule = (timing: object) => http().put('/exports/schedule').send(timing);
    const before = await exported();
    await schedule({ cron: 'on Mondays' }).expect(400);
    await schedule({ cron: '0 0 9 * * *', zone: 'Mars' }).expect(400);
    const { body } = await schedule({ cron: '0 0 9 * * *', zone: 'Asia/Seoul' }).expect(200);
    expect(body.nextRunAt).toMatch(/T00:00:00/);

    await runDurableJobs(app, { advance: '1d' });
    expect(await exported()).toBe(before + 1);
    await app.get(StoredSchedules).remove('export');
  });
});

describe('an import', () => {
  const upload = (file: Buffer, query = '') =>
    http().post(`/imports${query}`).set('x-user', 'ada').attach('file', file, 'orders.csv');
  const stored = () => app.get(Database).drizzle.select().from(orders).orderBy(orders.id);

  async function reportOf(file: Buffer, query?: string) {
    const { body } = await upload(file, query).expect(202);
    // The report tells of a failure, which `settled` would throw.
    await settle().catch(() => {});
    return get(`/imports/${body.id}`);
  }

  it('stores the good rows, and reports the bad ones as a spreadsheet numbers them', async () => {
    expect(await reportOf(readFileSync(new URL('../orders.csv', import.meta.url)))).toEqual({
      status: 'completed',
      imported: 2,
      badRows: [
        {
          row: 4,
          problem: 'quantity must be a whole number from 1 to 1000',
          values: { customer: 'c-2', item: 'coffee', quantity: 'two' },
        },
        { row: 6, problem: expect.stringContaining('customer'), values: expect.anything() },
        { row: 7, problem: expect.stringContaining('fields'), values: expect.anything() },
      ],
    });
    expect(await stored()).toMatchObject([
      { customer: 'c-1', item: 'tea', amountCents: 900, placedBy: 'ada' },
      { customer: 'c-3', item: 'cocoa', amountCents: 450, placedBy: 'ada' },
    ]);
  });

  it('names the encoding when the bytes do not fit it, and takes the right one', async () => {
    const file = Buffer.from('customer,item,quantity\nZoë,café,1\n', 'latin1');
    expect(await reportOf(file)).toMatchObject({
      status: 'failed',
      error: expect.stringContaining('encoding'),
    });
    await reportOf(file, '?encoding=windows-1252');
    expect(await stored()).toMatchObject([{ customer: 'Zoë', item: 'café' }]);
  });

  it('names a column that is missing', async () => {
    expect(await reportOf(Buffer.from('customer,item\nc-1,tea\n'))).toMatchObject({
      status: 'failed',
      error: expect.stringContaining('quantity'),
    });
  });

  it('refuses a request that it cannot work with', async () => {
    await http().post('/imports').expect(400);
    await upload(Buffer.from('customer'), '?encoding=klingon').expect(400);
    await upload(Buffer.alloc(10_000_001)).expect(413);
    await http().get('/imports/999').expect(404);
  });
});
