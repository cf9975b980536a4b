import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { proxyOf } from 'nestjs-async';
import {
  Durable,
  DurableJobs,
  DurableModule,
  postgresOutbox,
  resultOf,
  type DurableModuleOptions,
} from 'nestjs-async/durable';
import { TelemetryModule } from 'nestjs-async/telemetry';
import { trackTransaction } from 'nestjs-async/transactions';
import pg from 'pg';
import { boot, closeAfterTest, createDatabase } from '@nestjs-async/test-support';
import { latch, proxyTo, until } from '@nestjs-async/test-support';
import { startSdk } from './sdk.js';

let database: Awaited<ReturnType<typeof createDatabase>>;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

@Injectable()
class Payments {
  @Durable('payments')
  async charge() {}
}

let schemas = 0;

async function start(options: Partial<DurableModuleOptions> = {}, providers = []) {
  const sdk = startSdk();
  const durable = { database: database.url, schema: `gauges_${schemas++}`, workers: false };
  const { app } = await boot({
    imports: [TelemetryModule.forRoot(), DurableModule.forRoot({ ...durable, ...options })],
    providers: [Payments, ...providers],
  });
  /** The metrics that one collection has, without their prefix. */
  const scrape = async () =>
    (await sdk.collect())
      .filter(({ dataPoints }) => dataPoints.length > 0)
      .map(({ descriptor }) => descriptor.name.replace('nestjs_async.', ''));
  return { app, sdk, scrape, jobs: app.get(DurableJobs), payments: app.get(Payments) };
}

it('reports the age of the oldest waiting job, in seconds, and a pause', async () => {
  const { sdk, jobs, payments } = await start();
  expect(await sdk.points('durable.oldest_waiting.age')).toEqual({ payments: 0 });
  expect(await sdk.points('durable.paused')).toEqual({ payments: 0 });

  const before = Date.now();
  await payments.charge();
  await jobs.pause('payments');
  const age = async () => (await sdk.points('durable.oldest_waiting.age')).payments as number;
  await until(async () => (await age()) > 0.05);
  expect(await age()).toBeLessThanOrEqual((Date.now() - before) / 1000 + 0.01);
  expect(await sdk.points('durable.paused')).toEqual({ payments: 1 });
});

it('tells jobs that lack a slot from those that a limit, a pause or a missing worker holds', async () => {
  const gate = latch();
  class Mail {
    @Durable('mail') async send() {
      await gate.opened;
    }
    @Durable('mail', { concurrencyLimit: { max: 1 }, priority: 1 }) async digest() {
      await gate.opened;
    }
  }
  const options = { workers: ['mail'], queues: { mail: { concurrency: 1 }, payments: {} } };
  const { app, sdk, jobs, payments } = await start(options, [Mail]);
  const mail = app.get(Mail);
  await Promise.all([mail.digest(), mail.digest(), mail.digest(), payments.charge()]);
  await until(async () => (await jobs.count({ state: 'running' })) === 1);
  await Promise.all([mail.send(), mail.send(), mail.send()]);
  const waiting = async () =>
    Object.entries(await sdk.points('durable.waiting')).filter(([, count]) => count !== 0);
  expect(Object.fromEntries(await waiting())).toEqual({
    'mail slot': 3,
    'mail limit': 2,
    'payments no-worker': 1,
  });
  await jobs.pause('mail');
  expect(Object.fromEntries(await waiting())).toEqual({ 'mail pause': 5, 'payments no-worker': 1 });
  gate.open();
});

it('reports jobs that nobody can run, until they are gone', async () => {
  const { sdk, jobs, payments } = await start();
  const unserved = async () => (await sdk.points('durable.unserved'))['payments Payments.charge'];
  await payments.charge();
  await until(async () => (await unserved()) === 1);
  await jobs.runDue();
  await until(async () => (await unserved()) === 0);
});

it('counts a deadlock of jobs that wait for each other', async () => {
  class Tree {
    @Durable('trees') async grow(isRoot: boolean) {
      if (isRoot) await resultOf(proxyOf(this).grow(false)).catch(() => {});
    }
  }
  const queues = { trees: { concurrency: 1 }, payments: {} };
  const { app, sdk } = await start({ workers: true, queues }, [Tree]);
  await resultOf(app.get(Tree).grow(true));
  expect(await sdk.points('durable.deadlocks')).toEqual({ trees: 1 });
});

it('reports the committed jobs that wait in the outbox while the engine is down', async () => {
  const proxy = closeAfterTest(await proxyTo(database.url));
  const orders = await createDatabase();
  const pool = new pg.Pool({ connectionString: orders.url }).on('error', () => {});
  pool.on('error', () => {});
  closeAfterTest({ close: () => pool.end().then(orders.drop) });
  const { sdk, payments } = await start({ database: proxy.url, outbox: postgresOutbox(pool) });
  const backlog = async () => (await sdk.points('durable.outbox.backlog'))[''];
  expect(await backlog()).toBe(0);

  proxy.cut();
  const client = await pool.connect();
  await trackTransaction(
    async (work) => {
      await client.query('BEGIN');
      await work(client);
      await client.query('COMMIT');
    },
    () => payments.charge(),
  ).finally(() => client.release());
  expect(await backlog()).toBe(1);
  proxy.mend();
  await until(async () => (await backlog()) === 0);
});

it('answers while the pool that it shares is used up', async () => {
  const pool = new pg.Pool({ connectionString: database.url, max: 2 }).on('error', () => {});
  closeAfterTest({ close: () => pool.end() });
  const { scrape } = await start({ database: pool });
  const clients = [await pool.connect(), await pool.connect()];
  const metrics = await scrape().finally(() => clients.forEach((client) => client.release()));
  expect(metrics).toContain('executor.task.active');
});

it.each(['silence', 'cut'] as const)('goes on without the job store after a %s', async (fault) => {
  const proxy = closeAfterTest(await proxyTo(database.url));
  const { sdk, scrape } = await start({ database: proxy.url });
  // Opens the connections that a collection needs, so that the fault meets them.
  expect(await scrape()).toContain('durable.backlog');
  proxy[fault]();
  expect(await scrape()).toContain('executor.task.active');
  if (fault === 'cut') expect(await sdk.points('durable.reachable')).toEqual({ '': 0 });
  proxy.cut();
  proxy.mend();
  await until(async () => (await sdk.points('durable.reachable'))[''] === 1);
});

it('leaves out a gauge that is late, and does not ask for it twice', async () => {
  const { jobs, scrape } = await start();
  const queueStats = jest.spyOn(jobs, 'queueStats').mockReturnValue(new Promise(() => {}));
  for (const metrics of await Promise.all([scrape(), scrape()])) {
    expect(metrics).toEqual(expect.arrayContaining(['executor.task.active', 'durable.reachable']));
    expect(metrics).not.toContain('durable.backlog');
  }
  expect(queueStats).toHaveBeenCalledTimes(1);
});
