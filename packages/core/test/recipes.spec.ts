import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { PGlite } from '@electric-sql/pglite';
import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { closeAfterTest, latch, until } from '@nestjs-async/test-support';
import { loadExample } from '@nestjs-async/test-support/load-example';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { EventEmitterModule } from '@nestjs/event-emitter';
import { Test } from '@nestjs/testing';
import { drizzle } from 'drizzle-orm/pglite';
import { AsyncModule, currentTask } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { clearDurableJobs, runDurableJobs, settled, skipBackoff } from 'nestjs-async/testing';
import { trackTransactionsOf, TransactionalEventsModule } from 'nestjs-async/transactions';
import request from 'supertest';

const pglite = new PGlite();
const db = trackTransactionsOf(drizzle(pglite));
const patiently = { timeout: '40s' };
let app: INestApplication;

beforeAll(() => pglite.exec('CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL)'));
afterAll(() => pglite.close());

async function start(metadata: ModuleMetadata) {
  const imports = [
    AsyncModule.forRoot(),
    EventEmitterModule.forRoot(),
    TransactionalEventsModule.forRoot(),
    DurableModule.forRoot({ database: pglite }),
  ];
  const module = await Test.createTestingModule({ imports, ...metadata }).compile();
  app = closeAfterTest(await module.createNestApplication({ logger: false }).init());
  skipBackoff(app);
  await clearDurableJobs(app);
}

describe('the webhook recipe', () => {
  const server = createServer();
  afterEach(() => void server.close());

  it('delivers in order, with one key for each webhook, through a 429 and a 500', async () => {
    const refusals = [429, 500];
    const received: { body: string; key: unknown }[] = [];
    server.on('request', (incoming, response) => {
      void text(incoming).then((body) => {
        received.push({ body, key: incoming.headers['idempotency-key'] });
        response.writeHead(refusals.shift() ?? 204, { 'retry-after': '60', connection: 'close' });
        response.end();
      });
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const endpoint = `http://127.0.0.1:${(server.address() as AddressInfo).port}/hooks`;
    const { Webhooks } = await loadExample('docs/jobs/job-limits.md', 'Job limits');
    await start({ providers: [Webhooks] });
    const deliver = (body: string) =>
      enqueued(app.get(Webhooks).deliver({ tenant: 'acme', endpoint, body }));

    const first = await deliver('first');
    const second = await deliver('second');
    await runDurableJobs(app, { advance: '5m', ...patiently });

    const firstCall = { body: 'first', key: first.id };
    expect(received).toEqual([firstCall, firstCall, firstCall, { body: 'second', key: second.id }]);
    const { attempts } = (await app.get(DurableJobs).get(first.id))!;
    expect(attempts.map(({ outcome }) => outcome)).toEqual(['postponed', 'failed', 'completed']);
  });
});

describe('the export recipe', () => {
  async function startExportAndHoldPage3() {
    const [reached, gate] = [latch<AbortSignal>(), latch()];
    const writePage = jest.fn(async (_tenant: string, page: number) => {
      if (page !== 3) return;
      reached.open(currentTask()!.signal);
      await gate.opened;
    });
    const example = await loadExample('docs/jobs/job-control.md', 'Follow one job', { writePage });
    await start({ providers: [example.Exports], controllers: [example.ExportsController] });
    const http = () => request(app.getHttpServer());
    const { body } = await http().post('/exports/acme').expect(202);
    const signal = await reached.opened;
    const url = `/exports/${body.id}`;
    const status = () => http().get(url).expect(200);
    return { http, url, status, signal, writePage, release: gate.open };
  }

  it('shows its progress, and then its result', async () => {
    const { http, status, release } = await startExportAndHoldPage3();
    await until(async () => (await status()).body.progress?.done === 2);
    expect((await status()).body.state).toBe('running');

    release();
    await settled(app, patiently);
    expect((await status()).body).toEqual({
      state: 'completed',
      progress: { done: 100, total: 100 },
      result: { url: '/files/acme.csv' },
    });
    await http().get('/exports/unknown').expect(404);
  });

  it('stops at a cancel', async () => {
    const { http, url, status, signal, release, writePage } = await startExportAndHoldPage3();
    await http().delete(url).expect(200, 'true');
    await until(() => signal.aborted);

    release();
    await settled(app, patiently);
    expect((await status()).body.state).toBe('cancelled');
    expect(writePage).toHaveBeenCalledTimes(3);
  });
});

it('replaces a reminder only if the transaction commits', async () => {
  const { Reminders } = await loadExample('docs/jobs/job-control.md', 'In a transaction');
  await start({ providers: [Reminders] });
  await app.get(Reminders).remind(7);
  const postpone = ({ commits }: { commits: boolean }) =>
    db.transaction(async () => {
      await app.get(Reminders).postpone(7);
      if (!commits) throw new Error('Rolled back.');
    });
  const states = async () =>
    (await app.get(DurableJobs).list({ tag: 'order:7' })).items.map(({ state }) => state);

  await expect(postpone({ commits: false })).rejects.toThrow('Rolled back.');
  expect(await states()).toEqual(['delayed']);
  await postpone({ commits: true });
  expect(await states()).toEqual(['delayed', 'cancelled']);
});

it('erases the jobs of one tenant, also one that is running', async () => {
  const { Erasure } = await loadExample('docs/jobs/tenants.md', 'Erasing a tenant');
  const started = latch();
  class Sync {
    @Durable({ tags: (tenant: string) => `tenant:${tenant}`, delay: (_, wait) => wait })
    async run(_tenant: string, _wait?: string): Promise<void> {
      started.open();
      await once(currentTask()!.signal, 'abort');
    }
  }
  await start({ providers: [Erasure, Sync] });
  const sync = app.get(Sync);
  await Promise.all([sync.run('a'), sync.run('a', '1d'), sync.run('b', '1d'), started.opened]);
  await app.get(Erasure).erase('a');
  const { items } = await app.get(DurableJobs).list({ name: 'Sync.run' });
  expect(items).toMatchObject([{ tags: ['tenant:b'] }]);
});
