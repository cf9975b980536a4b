import { describe, expect, it, jest } from '@jest/globals';
import { sql } from 'drizzle-orm';
import { eventually, latch } from '@nestjs-async/test-support';
import { openPostgres } from '../src/database/open-postgres.js';
import { afterTest, launch, logLines, placeOrder } from './processes.js';
import { useDatabase, useGateway, useProxy } from './processes.js';

jest.setTimeout(120_000);

const UNCHARGED = 'SELECT id FROM orders WHERE charged_at IS NULL';

async function setUp() {
  const [database, { gateway, gatewayUrls }] = await Promise.all([useDatabase(), useGateway()]);
  return { database, gateway, environment: { DATABASE_URL: database.url, ...gatewayUrls } };
}

describe('the built application on PostgreSQL', () => {
  it('charges each committed order under one key, and no other, across a SIGKILL', async () => {
    const { database, gateway, environment } = await setUp();
    const doomed = launch(environment);
    // From the 30th on, the gateway takes the charges but does not answer, so they must be repeated.
    gateway.answer = ({ path }) =>
      path === '/pay' && gateway.payments.length >= 30 ? new Promise(() => {}) : 200;
    let sent = 0;
    const clients = Array.from({ length: 8 }, async () => {
      while (sent < 5000) await placeOrder(doomed, `?rollback=${sent++ % 3 === 0}`);
    }).map((client) => client.catch(() => {}));
    await eventually(() => expect(gateway.payments.length).toBeGreaterThan(35));
    await doomed.stop('SIGKILL');
    await Promise.all(clients);
    expect(await database.rows(UNCHARGED)).not.toEqual([]);

    gateway.answer = () => 200;
    await launch(environment).url;
    await eventually(async () => expect(await database.rows(UNCHARGED)).toEqual([]));

    const committed = (await database.rows('SELECT id FROM orders ORDER BY id')).map(
      ({ id }) => id,
    );
    const charges = new Map(gateway.payments.map((call) => [call.idempotencyKey, call.orderId]));
    expect([...charges.values()].sort((a, b) => a - b)).toEqual(committed);
    expect(gateway.payments.length).toBeGreaterThan(charges.size);
    expect(committed.length).toBeLessThan(committed.at(-1)); // Rollbacks leave gaps.
  });

  it('on SIGTERM sends what it can, and reports and keeps the rest', async () => {
    const { database, gateway, environment } = await setUp();
    const server = launch({ ...environment, NOTIFY_CONCURRENCY: '1', SHUTDOWN_TIMEOUT: '3s' });
    const shuttingDown = latch<number>();
    gateway.answer = ({ path, orderId }) =>
      path !== '/notify' ? 200 : orderId < 3 ? shuttingDown.opened : new Promise(() => {});
    for (const n of [1, 2, 3, 4]) {
      await placeOrder(server, '', { 'x-request-id': `r-${n}`, 'x-user': 'ada' });
    }

    const stopped = server.stop('SIGTERM');
    // A request that is sent after the signal is handled after it, whatever its answer.
    await fetch(`${await server.url}/gateway/calls`).catch(() => {});
    shuttingDown.open(200);
    await stopped;

    const lineOf = (n: number) => ({
      task: 'Notifier.send',
      orderId: n,
      requestId: `r-${n}`,
      user: 'ada',
    });
    const reported = logLines(server, 'Uncaught task error').sort((a, b) => a.orderId - b.orderId);
    expect(logLines(server, 'Notification sent')).toMatchObject([1, 2].map(lineOf));
    expect(reported).toMatchObject([3, 4].map(lineOf));
    expect(await database.rows('SELECT order_id FROM failed_notifications ORDER BY 1')).toEqual([
      { order_id: 3 },
      { order_id: 4 },
    ]);
  });

  it('boots three instances at once, which share the ticks of both schedules', async () => {
    const { environment } = await setUp();
    const schedules = { SWEEP_INTERVAL: '200ms', SETTLEMENT_CRON: '* * * * * *' };
    const servers = [1, 2, 3].map(() => launch({ ...environment, ...schedules }));
    await Promise.all(servers.map(({ url }) => url));
    const runsOf = (message: string) => servers.flatMap((server) => logLines(server, message));
    const before = runsOf('Settlement started').length;
    await eventually(() => expect(runsOf('Settlement started').length).toBeGreaterThan(before + 3));

    for (const runs of [runsOf('Sweep started'), runsOf('Settlement started')]) {
      expect(runs.length).toBeGreaterThan(3);
      expect(new Set(runs.map((run) => run.fencingToken)).size).toBe(runs.length);
      expect(new Set(runs.map((run) => run.scheduledFor)).size).toBe(runs.length);
    }
  });

  it('outlives the loss of its connections under load', async () => {
    const { database, gateway, environment } = await setUp();
    const proxy = await useProxy(database.url);
    const server = launch({ ...environment, DATABASE_URL: proxy.url });

    for (let outage = 0; outage < 3; outage++) {
      const burst = Array.from({ length: 40 }, () => placeOrder(server));
      await Promise.race(burst);
      proxy.cut();
      await Promise.all(burst);
      expect(await placeOrder(server)).toMatchObject({ status: 500 });
      expect(await fetch(`${await server.url}/health`)).toMatchObject({ status: 503 });
      proxy.mend();
    }

    const { id } = await placeOrder(server);
    await eventually(async () => expect(await database.rows(UNCHARGED)).toEqual([]));
    expect(gateway.payments.map(({ orderId }) => orderId)).toContain(id);
    await server.stop();
  });
});

describe('openPostgres', () => {
  it.each([/begin/, /AS one/, /commit/])(
    'drops a connection that goes silent at %s',
    async (at) => {
      const proxy = await useProxy((await useDatabase()).url);
      const database = openPostgres(proxy.url, 1, 1000);
      afterTest(() => database.onApplicationShutdown());
      const selectOne = () =>
        database.drizzle.transaction((tx) => tx.execute(sql`SELECT 1 AS one`));

      void proxy.silenceAt(at);
      await expect(selectOne()).rejects.toThrow('Failed query');

      expect(await selectOne()).toMatchObject({ rows: [{ one: 1 }] });
    },
  );
});
