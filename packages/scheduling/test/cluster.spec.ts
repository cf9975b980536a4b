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

const fixture = (version: number) =>
  readFileSync(new URL(`stored-locks-v${version}.sql`, import.meta.url), 'utf8');

let database: PGlite;
beforeAll(async () => void (database = await PGlite.create()));
afterAll(() => database.close());

it('refuses to lock under a class name that looks minified', async () => {
  const boot = (options: object) => {
    class n {
      @Scheduled({ cron: '@yearly', ...options })
      run() {}
    }
    return bootScheduling({ providers: [n] }, { lockStore: postgresLockStore(database) });
  };

  await expect(boot({})).rejects.toThrow(/'n\.run' .* looks minified.*@Scheduled\(\{ name \}\)/);
  expect((await boot({ name: 'n.run' })).scheduler.has('n.run')).toBe(true);
  expect((await boot({ lock: false })).scheduler.has('n.run')).toBe(true);
});

describe('the PGlite store', () => {
  lockStoreContract((prefix) => postgresLockStore(database, { prefix }));

  it('fails only the request that PostgreSQL refuses', async () => {
    const store = await postgresLockStore(database).open();
    const reads = await Promise.allSettled(['a', 'b\0', 'c'].map((job) => store.read(job)));
    await store.close!();
    expect(reads.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
  });

  it('keeps schemas apart, and prints the SQL of one', async () => {
    await database.exec(postgresLockStoreSql({ schema: 'shop' }));
    for (const schema of ['shop', 'admin']) {
      const store = await postgresLockStore(database, { schema }).open();
      const change = { expectedToken: 0, token: 1, tick: 1, lease: 60_000 };
      expect(await store.acquire('job', change)).toBe(true);
      expect((await database.query(`SELECT FROM ${schema}.locks`)).rows).toHaveLength(1);
      await store.close!();
    }
  });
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

  /** A node with one job. `link.before` and `link.after` break or delay its requests and answers. */
  async function bootNode(options: JobOptions, body: () => unknown = () => {}) {
    const link: Partial<Record<'before' | 'after', (operation: string) => unknown>> = {};
    const lockStore: LockStore = {
      async open() {
        const real = await postgresLockStore(database).open();
        const through =
          (operation: keyof LockConnection) =>
          async (...args: unknown[]) => {
            await link.before?.(operation);
            const answer = await Reflect.apply(real[operation]!, real, args);
            await link.after?.(operation);
            return answer;
          };
        return {
          read: through('read'),
          acquire: through('acquire'),
          extend: through('extend'),
          setPaused: through('setPaused'),
        };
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
    expect(starts()).toEqual([1_000, 10_500, 11_000]);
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

  it('runs initialDelay alone once, whenever the other nodes boot', async () => {
    await bootNode({ initialDelay: '1s' });
    await advance(300);
    await bootNode({ initialDelay: '1s' });
    await advance(9_700);
    const { scheduler } = await bootNode({ initialDelay: '1s' });
    await advance(1_500);
    expect([starts(), scheduler.get('job').state]).toEqual([[1_000], 'finished']);
  });

  it('runs initialDelay alone once more when running nodes ask for it again', async () => {
    const nodes = [await bootNode({ initialDelay: '1s' }), await bootNode({ initialDelay: '1s' })];
    await advance(2_000);
    for (const { scheduler } of nodes) scheduler.reschedule('job', { initialDelay: '1s' });
    await advance(2_000);
    for (const { scheduler } of nodes) {
      scheduler.remove('job');
      scheduler.add('job', { initialDelay: '1s' }, record);
    }
    await advance(2_000);
    expect(starts()).toEqual([1_000, 3_000, 5_000]);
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

  const hang = () => new Promise(() => {});

  it.each([
    ['fails', { cron: '0 * * * * *' }, down],
    ['fails', { fixedDelay: '1m', initialDelay: '1m' }, down],
    ['fails', { initialDelay: '1m' }, down],
    ['hangs', { cron: '0 * * * * *' }, hang],
  ])(
    'reports and shows that the store %s, and runs the tick late: %j',
    async (_, trigger, fault) => {
      const { link, uncaught, scheduler } = await bootNode(trigger);
      await advance(100);
      link.before = fault;
      await advance(80_000);
      const lockFailure = { error: expect.any(LockStoreError) };
      expect(scheduler.get('job')).toMatchObject({ state: 'scheduled', lockFailure });
      link.before = undefined;
      await advance(11_000);
      expect(ticks()).toEqual([60_000]);
      expect(uncaught).toMatchObject([
        { error: expect.any(LockStoreError), task: { name: 'job' } },
      ]);
      expect(scheduler.get('job').lockFailure).toBeUndefined();
    },
  );

  it('gives a tick up when the next is due, and reports each once', async () => {
    const { link, uncaught } = await bootNode({ cron: '*/10 * * * * *' });
    link.before = down;
    await advance(29_000);
    link.before = undefined;
    await advance(5_000);
    expect(ticks()).toEqual([30_000]);
    expect(uncaught.map(({ task }) => Number(task.scheduledFor) - START)).toEqual([10_000, 20_000]);
  });

  it('does not hold up shutdown while it waits to try the store again', async () => {
    const { link, app, uncaught } = await bootNode({ cron: '1 0 * * * *' });
    link.before = down;
    await advance(1_500);
    await app.close();
    expect(uncaught).toMatchObject([{ error: expect.any(LockStoreError) }]);
  });

  it.each(['acquire', 'extend'])(
    'runs the tick and frees the lock if the answer to %s is lost',
    async (lost) => {
      const { link, uncaught } = await bootNode({ cron: '*/10 * * * * *' });
      link.after = (operation) => operation === lost && elapsed() < 11_000 && hang();
      await advance(21_000);
      expect(ticks()).toEqual([10_000, 20_000]);
      expect(uncaught.filter(({ error }) => error instanceof LeaseLostError)).toEqual([]);
    },
  );

  it('releases a lock that is granted after it has given the tick up', async () => {
    const { link } = await bootNode({ cron: '1,10,50 * * * * *' });
    const backlog = latch();
    link.before = (operation) =>
      operation === 'acquire' ? backlog.opened : elapsed() > 5_000 && elapsed() < 45_000 && down();
    await advance(45_000);
    backlog.open();
    await advance(6_000);
    expect(ticks().at(-1)).toBe(50_000);
  });

  it('sends a release again, so that the lock is not held for the whole lease', async () => {
    const { link } = await bootNode({ cron: '*/10 * * * * *' });
    link.before = (operation) => operation === 'extend' && elapsed() < 13_000 && down();
    await advance(21_000);
    expect(ticks()).toEqual([10_000, 20_000]);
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

    it.each([
      ['a later time that has passed', '0 0 5 * * *'],
      ['one more time that has passed', '0 0 3,5 * * *'],
    ])('runs nothing when a deploy gives it %s, and catches up from then on', async (_, cron) => {
      await restart(3 * HOUR - 500, nightly);
      await restart(3 * HOUR, { ...nightly, cron });
      await restart(HOUR, { ...nightly, cron });
      expect(ticks()).toEqual([3 * HOUR]);
      await restart(DAY, { ...nightly, cron });
      expect(ticks()).toEqual([3 * HOUR, DAY + 5 * HOUR]);
    });

    it('runs a missed tick that both the old and the new trigger have', async () => {
      await restart(0, nightly);
      await restart(4 * HOUR, { ...nightly, cron: '0 3,15 * * *' });
      expect(ticks()).toEqual([3 * HOUR]);
    });

    it('runs nothing when the upgrade from version 1 also moves it', async () => {
      await database.exec(fixture(1));
      await restart(0, { ...nightly, cron: '0 0 5 * * *', name: 'settle' } as JobOptions);
      expect(runs).toEqual([]);
    });

    it('makes up for no tick of a pause', async () => {
      jest.setSystemTime(START + 3 * HOUR - 500);
      const { scheduler, app } = await bootNode(nightly);
      await Promise.all([scheduler.pauseInCluster('job'), advance(1_000)]);
      await scheduler.resumeInCluster('job');
      await app.close();
      await restart(HOUR, nightly);
      expect(runs).toEqual([]);
    });

    it('is off by default', async () => {
      await restart(3 * HOUR - 500, { ...nightly, catchUp: undefined });
      await restart(3 * DAY, { ...nightly, catchUp: undefined });
      expect(ticks()).toEqual([3 * HOUR]);
    });
  });

  it("keeps version 2's pause, trigger and single run", async () => {
    await database.exec(fixture(2));
    await bootNode({ name: 'report', fixedRate: '1s' } as JobOptions);
    await bootNode({
      name: 'moved',
      cron: '0 0 5 * * *',
      zone: 'UTC',
      catchUp: true,
    } as JobOptions);
    await bootNode({ name: 'backfill', initialDelay: 0 } as JobOptions);
    await advance(3_000);
    expect(runs).toEqual([]);
  });

  describe('a pause for the cluster', () => {
    it.each([
      { cron: '* * * * * *' },
      { fixedRate: '1s' },
      { fixedDelay: '1s' },
      { initialDelay: '2s' },
    ])(
      'holds on other nodes and after a restart, until any node resumes it: %j',
      async (trigger) => {
        const [first, second] = [await bootNode(trigger), await bootNode(trigger)];
        await advance(1_500);
        await first.scheduler.pauseInCluster('job');
        await first.app.close();
        runs = [];
        const third = await bootNode(trigger);
        await advance(5_000);
        expect(runs).toEqual([]);
        for (const { scheduler } of [second, third]) {
          const paused = { state: 'paused', pausedInCluster: true, nextRun: undefined, missed: 0 };
          expect(scheduler.get('job')).toMatchObject(paused);
        }
        await third.scheduler.resumeInCluster('job');
        await third.app.close();
        await advance(10_000);
        expect(runs).not.toEqual([]);
        expect(second.scheduler.get('job').pausedInCluster).toBe(false);
      },
    );

    it('shows on a node that refreshes or boots, and lets runNow through', async () => {
      const [first, second] = [
        await bootNode({ cron: '@yearly' }),
        await bootNode({ cron: '@yearly' }),
      ];
      await advance(100);
      await first.scheduler.pauseInCluster('job');
      const third = await bootNode({ cron: '@yearly' });
      await Promise.all([second.scheduler.refresh(), advance(100)]);
      expect([second, third].map(({ scheduler }) => scheduler.get('job').state)).toEqual([
        'paused',
        'paused',
      ]);
      await Promise.all([second.scheduler.runNow('job'), advance(100)]);
      expect(runs).toHaveLength(1);
    });

    it('rejects if the store fails', async () => {
      const { scheduler, link } = await bootNode({ cron: '@yearly' });
      link.before = down;
      await expect(scheduler.pauseInCluster('job')).rejects.toThrow(/job was not paused.*refused/);
      expect(scheduler.get('job').state).toBe('scheduled');
    });
  });

  it('runs 500 ticks on a store that has only the three operations, and a long queue', async () => {
    const states = new Map();
    let freeAt = 0;
    const inTurn = async (answer: () => unknown) => {
      freeAt = Math.max(freeAt, Date.now()) + 12;
      await wait(freeAt - Date.now());
      return answer();
    };
    const connection = {
      read: (job) =>
        inTurn(() => ({ token: 0, tick: 0, leaseEnd: 0, ...states.get(job), now: Date.now() })),
      acquire: (job, { token, tick }) => inTurn(() => !!states.set(job, { token, tick })),
      extend: () => inTurn(() => true),
    } as LockConnection;
    const { scheduler, uncaught } = await bootScheduling(
      {},
      { lockStore: { open: async () => connection } },
    );
    for (let i = 0; i < 500; i++) scheduler.add(`job ${i}`, { cron: '1 0 * * * *' }, record);
    await advance(25_000);
    expect([runs.length, uncaught]).toEqual([500, []]);
    await expect(scheduler.pauseInCluster('job 1')).rejects.toThrow('no setPaused()');
  });

  it('asks the store nothing between ticks', async () => {
    const { link } = await bootNode({ cron: '@yearly' });
    await advance(100);
    link.before = jest.fn();
    await advance(DAY);
    expect(link.before).not.toHaveBeenCalled();
  });

  it('boots on the table that the printed SQL makes', async () => {
    await database.exec(postgresLockStoreSql());
    await database.exec(`INSERT INTO nestjs_async.locks VALUES ('job', 1, now(), now())`);
    await bootNode({ fixedDelay: '1s' });
    await advance(1_500);
    expect(starts()).toEqual([1_000]);
  });

  it.each([1, 2])(
    'opens the locks of version %d, and finishes the work in them',
    async (version) => {
      await database.exec(fixture(version));
      const { scheduler } = await bootScheduling({}, { lockStore: postgresLockStore(database) });
      scheduler.add('settle', { cron: '0 0 3 * * *', zone: 'UTC', catchUp: true }, record);
      scheduler.add('sweep', { fixedDelay: '10s' }, record);
      await advance(30_000);
      expect(runs).toMatchObject([
        { name: 'settle', tick: -21 * HOUR },
        { name: 'sweep', tick: 25_000 },
      ]);
    },
  );
});
