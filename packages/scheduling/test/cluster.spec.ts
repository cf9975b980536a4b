import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { PGlite } from '@electric-sql/pglite';
import { Injectable, Logger } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { LeaseLostError, LockStoreError, Scheduled } from 'nestjs-async/scheduling';
import { postgresLockStore, postgresLockStoreSql, redisLockStore } from 'nestjs-async/scheduling';
import type { JobOptions, LockConnection, LockStore } from 'nestjs-async/scheduling';
import { latch } from '@nestjs-async/test-support';
import { advance, elapsed, START, useFakeClock } from './fake-clock.js';
import { lockStoreContract } from './lock-store-contract.js';
import { bootScheduling, wait } from './support.js';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

let database: PGlite;
beforeAll(async () => void (database = await PGlite.create()));
afterAll(() => database.close());

describe('the PGlite store', () => {
  lockStoreContract((prefix) => postgresLockStore(database, { prefix }));
});

it('refuses a URL in place of a Redis client, without showing it', () => {
  const create = () => redisLockStore('redis://:secret@127.0.0.1' as never);
  expect(create).toThrow(/takes a client/);
  expect(create).not.toThrow(/secret/);
});

// PGlite reads the time from Date, so the fake clock is the store's clock too.
describe('a cluster', () => {
  let runs: { at: number; tick: number; token: number | undefined; name: string }[];
  beforeEach(async () => {
    runs = [];
    await database.exec('DROP SCHEMA IF EXISTS nestjs_async CASCADE');
  });
  useFakeClock();

  const starts = () => runs.map(({ at }) => Math.round(at / 100) * 100);
  const ticks = () => runs.map(({ tick }) => tick);
  const record = () => {
    const { scheduledFor, fencingToken, name } = currentTask()!;
    runs.push({ at: elapsed(), tick: Number(scheduledFor) - START, token: fencingToken, name });
  };
  const untilAborted = () =>
    new Promise((end) => currentTask()!.signal.addEventListener('abort', end));

  /** A node with one job. Setting `link.before` breaks or delays its calls to the store. */
  async function bootNode(options: JobOptions, body: () => unknown = () => {}) {
    const link: { before?: (operation: string) => unknown } = {};
    const lockStore: LockStore = {
      async open() {
        const real = await postgresLockStore(database).open();
        const through =
          (operation: keyof LockConnection) =>
          async (...args: unknown[]) => {
            await link.before?.(operation);
            return Reflect.apply(real[operation]!, real, args);
          };
        return { read: through('read'), acquire: through('acquire'), extend: through('extend') };
      },
    };
    @Injectable()
    class Jobs {
      @Scheduled({ name: 'job', ...options })
      async run() {
        record();
        await body();
      }
    }
    return { link, ...(await bootScheduling({ providers: [Jobs] }, { lockStore })) };
  }
  const down = () => Promise.reject(new Error('connection refused'));

  it('runs each cron tick once, with growing tokens, though one node is 2 s late', async () => {
    const nodes = [];
    for (let i = 0; i < 3; i++) nodes.push(await bootNode({ cron: '*/3 * * * * *' }));
    nodes[2]!.link.before = (operation) => operation === 'read' && wait(2_000);
    await advance(11_500);
    expect(ticks()).toEqual([3_000, 6_000, 9_000]);
    expect(runs[0]!.token! < runs[1]!.token! && runs[1]!.token! < runs[2]!.token!).toBe(true);
    expect(nodes[2]!.lockOutcomes()).toEqual(['taken', 'taken', 'taken']);
    expect(nodes.map(({ scheduler }) => scheduler.get('job').missed)).toEqual([0, 0, 0]);
  });

  it.each([{ cron: '* * * * * *' }, { fixedRate: '1s' }])(
    "counts the ticks under a dead holder's lease as missed, with one warning: %j",
    async (trigger) => {
      await database.exec(postgresLockStoreSql());
      await database.exec(
        `INSERT INTO nestjs_async.locks VALUES ('job', 1, now(), now() + interval '3.5 s')`,
      );
      const warn = jest.spyOn(Logger.prototype, 'warn');
      const { scheduler } = await bootNode(trigger);
      await advance(4_500);
      expect([starts(), scheduler.get('job').missed]).toEqual([[4_000], 3]);
      expect(warn.mock.calls).toEqual([[expect.stringContaining('locked by another node')]]);
      warn.mockRestore();
    },
  );

  it('loses no tick when a node joins one whose clock is several ticks behind', async () => {
    await database.exec(postgresLockStoreSql());
    // At 00:00:00 by the store's clock, the other node has run the tick of 23:59:57.
    await database.exec(
      `INSERT INTO nestjs_async.locks VALUES ('job', ${START}, '2029-12-31 23:59:57Z', now())`,
    );
    await bootNode({ cron: '* * * * * *' }, () => runs.length === 2 && down());
    await advance(2_500);
    expect(ticks()).toEqual([-2_000, -1_000, 0, 1_000, 2_000]);
  });

  it('makes up for no tick of a pause, even after runNow', async () => {
    const { scheduler } = await bootNode({ cron: '* * * * * *' });
    await advance(1_500);
    scheduler.pause('job');
    await advance(9_000);
    await Promise.all([scheduler.runNow('job'), advance(100)]);
    scheduler.resume('job');
    await advance(1_000);
    expect(ticks()).toEqual([1_000, 10_500, 11_000]);
    expect(runs[0]!.token! < runs[1]!.token! && runs[1]!.token! < runs[2]!.token!).toBe(true);
  });

  it('runs a job with lock: false on every node', async () => {
    for (let i = 0; i < 2; i++) await bootNode({ cron: '* * * * * *', lock: false });
    await advance(1_500);
    expect(runs.map(({ token }) => token)).toEqual([undefined, undefined]);
  });

  it('keeps fixedRate across nodes that booted at different times, and when one leaves', async () => {
    const first = await bootNode({ fixedRate: '1s' });
    await advance(400);
    await bootNode({ fixedRate: '1s' });
    await advance(2_000);
    first.scheduler.pause('job');
    await advance(2_000);
    expect(starts()).toEqual([0, 1_000, 2_000, 3_000, 4_000]);
  });

  it('keeps fixedRate on its grid when runs are longer than the interval', async () => {
    await bootNode({ fixedRate: '1s' }, () => wait(1_200));
    await advance(400);
    await bootNode({ fixedRate: '1s' }, () => wait(1_200));
    await advance(5_200);
    expect(starts()).toEqual([0, 2_000, 4_000]);
  });

  it('counts fixedDelay from the end of the last run on any node', async () => {
    const first = await bootNode({ fixedDelay: '1s' }, () => wait(500));
    await advance(200);
    await bootNode({ fixedDelay: '1s' }, () => wait(500));
    first.scheduler.pause('job');
    await advance(3_600);
    expect(starts()).toEqual([0, 1_500, 3_000]);
  });

  it('runs initialDelay alone once for nodes that boot together, and again later', async () => {
    await bootNode({ initialDelay: '1s' });
    await advance(300);
    await bootNode({ initialDelay: '1s' });
    await advance(9_700);
    await bootNode({ initialDelay: '1s' });
    await advance(1_500);
    expect(starts()).toEqual([1_000, 11_000]);
  });

  it('claims each tick of a job that may overlap', async () => {
    const gate = latch();
    for (let i = 0; i < 2; i++) {
      await bootNode({ cron: '* * * * * *', overlap: true }, () => gate.opened);
    }
    await advance(3_500);
    gate.open();
    expect(ticks()).toEqual([1_000, 2_000, 3_000]);
  });

  it('renews the lease of a long run, through a short outage and past a timeout', async () => {
    const gate = latch();
    const holder = await bootNode({ fixedRate: '10s', timeout: '1s' }, () => gate.opened);
    await advance(100);
    await bootNode({ fixedRate: '10s' });
    holder.link.before = down;
    await advance(12_000);
    holder.link.before = undefined;
    await advance(60_000);
    gate.open();
    expect(runs).toHaveLength(1);
    expect(holder.lockOutcomes()).toEqual(['acquired', 'error', 'error']);
  });

  it('aborts a holder that is cut off, before another node takes over within 30 s', async () => {
    let abortedAt = Infinity;
    const holder = await bootNode({ fixedRate: '1s' }, async () => {
      await untilAborted();
      abortedAt = elapsed();
    });
    await advance(100);
    holder.link.before = () => new Promise(() => {});
    holder.scheduler.pause('job');
    await bootNode({ fixedRate: '1s' });
    await advance(30_000);
    expect(runs[1]!.at).toBeGreaterThanOrEqual(abortedAt);
    expect(holder.uncaught).toMatchObject([{ error: expect.any(LeaseLostError) }]);
    expect(holder.lockOutcomes()).toContain('lost');
  });

  it.each([
    ['at the renewal', untilAborted],
    ['at the release', () => wait(1_000)],
  ])('reports a lock that the store has lost, %s, and tokens go on growing', async (_, body) => {
    const { uncaught } = await bootNode({ fixedDelay: '10s' }, () => runs.length === 1 && body());
    await advance(100);
    await database.exec('DELETE FROM nestjs_async.locks');
    await advance(16_000);
    expect(uncaught).toMatchObject([{ error: expect.any(LeaseLostError), task: { name: 'job' } }]);
    expect(runs[1]!.token).toBeGreaterThan(runs[0]!.token!);
  });

  it.each([
    ['fails', { cron: '*/10 * * * * *' }, down],
    ['fails', { fixedDelay: '10s', initialDelay: '10s' }, down],
    ['hangs', { cron: '*/10 * * * * *' }, () => new Promise(() => {})],
  ])('reports a tick that is not run while the store %s: %j', async (_, trigger, fault) => {
    const { link, uncaught, lockOutcomes } = await bootNode(trigger);
    link.before = fault;
    await advance(16_000);
    link.before = undefined;
    await advance(5_000);
    expect(ticks()).toEqual([20_000]);
    expect(uncaught).toMatchObject([{ error: expect.any(LockStoreError), task: { name: 'job' } }]);
    expect(lockOutcomes()).toEqual(['error', 'acquired']);
  });

  it('releases a lock that is granted after it has given up', async () => {
    const { link } = await bootNode({ cron: '*/10 * * * * *' });
    link.before = (operation) => operation === 'acquire' && elapsed() < 11_000 && wait(6_000);
    await advance(21_000);
    expect(ticks()).toEqual([20_000]);
  });

  it('is not silenced by a claim from a clock that was years ahead', async () => {
    await bootNode({ cron: '* * * * * *' });
    await database.exec(`INSERT INTO nestjs_async.locks VALUES ('job', 1, '2099-01-01', now())`);
    await advance(1_500);
    expect(ticks()).toEqual([1_000]);
  });

  it('lets runNow wait for a run on another node, and use up no tick', async () => {
    await bootNode({ cron: '1,5 * * * * *' }, () => wait(2_000));
    await advance(1_500);
    const { scheduler } = await bootNode({ cron: '-' });
    const manual = scheduler.runNow('job');
    await advance(6_000);
    await manual;
    expect(runs.map(({ at }) => Math.floor(at / 1_000))).toEqual([1, 3, 5]);
  });

  it.each([
    ['claimed', 'acquire', [1_000]],
    ['not yet claimed', 'read', []],
  ])('at shutdown, loses no tick that is %s', async (_, slowStep, expected) => {
    const { link, app } = await bootNode({ cron: '* * * * * *' });
    link.before = (operation) => operation === slowStep && wait(500);
    await advance(1_100);
    await Promise.all([app.close(), advance(2_000)]);
    const { rows } = await database.query(
      'SELECT FROM nestjs_async.locks WHERE lease_end <= now()',
    );
    expect([ticks(), rows.length]).toEqual([expected, expected.length]);
  });

  describe('catchUp', () => {
    const nightly = { cron: '0 0 3 * * *', zone: 'UTC', catchUp: true };
    const restart = async (downFor: number, options: JobOptions) => {
      jest.setSystemTime(Date.now() + downFor);
      const nodes = await Promise.all([bootNode(options), bootNode(options)]);
      await advance(1_000);
      for (const { app } of nodes) await app.close();
    };

    it('runs nothing for a new job, then the latest missed tick, once', async () => {
      await restart(0, nightly);
      expect(runs).toEqual([]);
      await restart(4 * HOUR, nightly);
      await restart(3 * DAY, nightly);
      await restart(HOUR, nightly);
      expect(ticks()).toEqual([3 * HOUR, 3 * DAY + 3 * HOUR]);
    });

    it('waits out the lease of a node that died just before the tick', async () => {
      await database.exec(postgresLockStoreSql());
      await database.exec(
        `INSERT INTO nestjs_async.locks VALUES ('job', 1, '2029-12-31 03:00Z', '2030-01-01 03:00:15Z')`,
      );
      jest.setSystemTime(START + 3 * HOUR + 5_000);
      await Promise.all([bootNode(nightly), bootNode(nightly)]);
      await advance(9_000);
      expect(runs).toEqual([]);
      await advance(20_000);
      expect(ticks()).toEqual([3 * HOUR]);
    });

    it('is off by default', async () => {
      await restart(3 * HOUR - 500, { ...nightly, catchUp: undefined });
      await restart(3 * DAY, { ...nightly, catchUp: undefined });
      expect(ticks()).toEqual([3 * HOUR]);
    });
  });

  it('boots on the table that the printed SQL makes', async () => {
    await database.exec(postgresLockStoreSql());
    await database.exec(`INSERT INTO nestjs_async.locks VALUES ('job', 1, now(), now())`);
    await bootNode({ fixedDelay: '1s' });
    await advance(1_500);
    expect(starts()).toEqual([1_000]);
  });

  it('opens the locks of version 1, and finishes the work in them', async () => {
    await database.exec(readFileSync(new URL('stored-locks.sql', import.meta.url), 'utf8'));
    const { scheduler } = await bootScheduling({}, { lockStore: postgresLockStore(database) });
    scheduler.add('settle', { cron: '0 0 3 * * *', zone: 'UTC', catchUp: true }, record);
    scheduler.add('sweep', { fixedDelay: '10s' }, record);
    await advance(30_000);
    expect(runs).toMatchObject([
      { name: 'settle', tick: -21 * HOUR },
      { name: 'sweep', tick: 25_000 },
    ]);
  });
});
