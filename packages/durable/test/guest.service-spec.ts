import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  describe,
  expect,
  it,
  jest,
} from '@jest/globals';
import { createDatabase, latch, until } from '@nestjs-async/test-support';
import { Gone, starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { currentJob, Durable, resultOf } from 'nestjs-async/durable';
import { threadPool } from 'nestjs-async/threads';
import { trackTransaction } from 'nestjs-async/transactions';
import pg from 'pg';
import { bootDurable } from './support.js';

// Our bookkeeping and the application share a database, and neither may harm the other.

let database, pool;
let schema = '';
let tests = 0;
beforeAll(async () => {
  database = await createDatabase();
  pool = new pg.Pool({ connectionString: database.url, max: 10 }).on('error', () => {});
});
beforeEach(() => void (schema = `test_${++tests}`));
afterEach(() => void jest.restoreAllMocks());
afterAll(() => pool.end().then(database.drop));

const start = starterFor(() => ({ database: pool, schema }));
const idle = { workers: false };
const range = (length: number) => Array.from({ length }, (_, index) => index);
const dedupeKey = (key) => key;

async function inTransaction(work, level = 'READ COMMITTED') {
  const client = await pool.connect();
  const begin = async (run) => {
    await client.query(`BEGIN ISOLATION LEVEL ${level}`);
    try {
      await run(client);
    } catch (error) {
      await client.query('ROLLBACK');
      throw error;
    }
    await client.query('COMMIT');
  };
  return trackTransaction(begin, work).finally(() => client.release());
}

/** Counts every statement of every connection from now on. */
function countStatements() {
  const spy = jest.spyOn(pg.Client.prototype, 'query');
  return () => spy.mock.calls.length;
}

describe("a key is no lock in the caller's transaction", () => {
  it('when two use the same keys in opposite orders', async () => {
    const { add, work, jobs, advance } = await start({ dedupeKey }, idle);
    const [first, second] = [latch(), latch()];
    const ids = [];
    const use = (one, other, mine, theirs) =>
      inTransaction(async () => {
        ids.push(await add(one));
        mine.open();
        await theirs.opened;
        ids.push(await add(other));
      });
    await Promise.all([use('x', 'y', first, second), use('y', 'x', second, first)]);
    await advance();
    expect(work.runs.sort()).toEqual(['x', 'y']);
    const records = await Promise.all(ids.map((id) => jobs.get(id)));
    expect(new Set(records.map(({ id }) => id)).size).toBe(2);
  });

  it.each(['REPEATABLE READ', 'SERIALIZABLE'])(
    'at %s, with the key of a running job',
    async (level) => {
      const { add, work, jobs } = await start({ dedupeKey });
      const gate = latch();
      work.behaviour = () => gate.opened;
      await jobs.pause('work');
      await add('x');
      await inTransaction(async (client) => {
        await client.query('SELECT 1');
        await jobs.resume('work');
        await until(() => work.runs.length === 1);
        await add('x');
      }, level);
      expect(await jobs.count()).toBe(1);
      gate.open();
    },
  );

  it('while it stays open and others use its key', async () => {
    const { add, jobs } = await start({ dedupeKey, orderKey: dedupeKey });
    const [used, gate] = [latch(), latch()];
    const open = inTransaction(() => add('x').then(() => (used.open(), gate.opened)));
    await used.opened;
    const ids = await Promise.all(range(10).map(() => add('x')));
    expect(await jobs.finished(ids[0])).toMatchObject({ state: 'completed' });
    gate.open();
    await open;
  });
});

it('a control that is written, and not committed yet, holds no lock on its job', async () => {
  const { add, jobs } = await start({ dedupeKey, delay: '1d' }, idle);
  const id = await add('x');
  const client = await pool.connect();
  const begin = async (run) => {
    await client.query('BEGIN');
    try {
      await run(client);
      expect(await jobs.promote(id)).toBe(true);
    } finally {
      await client.query('COMMIT').finally(() => client.release());
    }
  };
  await trackTransaction(begin, () => jobs.cancel(id));
  expect(await jobs.get(id)).toMatchObject({ state: 'cancelled' });
});

describe('the order of calls', () => {
  it('holds across savepoints, and for a call just after the commit', async () => {
    const { add, work, advance } = await start({ orderKey: () => 'one' }, idle);
    for (let round = 0; round < 5; round++) {
      await inTransaction(async (client) => {
        await add(1);
        const savepoint = async (run) => {
          await client.query('SAVEPOINT s');
          await run(client);
          await client.query('RELEASE s');
        };
        await trackTransaction(savepoint, () => add(2));
        await add(3);
      });
      await add(4);
    }
    await advance();
    expect(work.runs).toEqual(range(20).map((n) => (n % 4) + 1));
  });
});

describe('the cost', () => {
  it('of 1,000 calls in a transaction is a few statements, and none notifies', async () => {
    const { work, jobs } = await start({ dedupeKey }, idle);
    let texts;
    await inTransaction(async (client) => {
      texts = jest.spyOn(client, 'query').mock.calls;
      for (const n of range(1_000)) await work.run(n);
    }).then(() => (texts = texts.map(([text]) => text).filter((text) => typeof text === 'string')));
    expect(texts.length).toBeLessThanOrEqual(5);
    expect(texts.join()).not.toMatch(/notify/i);
    expect(await jobs.count()).toBe(1_000);
  });

  it('of 1,000 calls with a dedupe key is at most 20 statements', async () => {
    const { work, jobs } = await start({ dedupeKey }, idle);
    const statements = countStatements();
    await Promise.all(range(1_000).map((n) => work.run(n % 900)));
    expect(statements()).toBeLessThanOrEqual(20);
    expect(await jobs.count()).toBe(900);
  });

  it('of progress in a loop, and of waiting for the end, is a few statements', async () => {
    const { add, work, jobs } = await start();
    work.behaviour = async () => {
      for (const n of range(2_000)) currentJob().setProgress({ n });
    };
    const statements = countStatements();
    expect(await jobs.finished(await add(1))).toMatchObject({ progress: { n: 1_999 } });
    expect(statements()).toBeLessThan(60);
  });

  it('of 200 idle queues is that of a few', async () => {
    const providers = range(200).map((n) => {
      class Idle {
        @Durable(`queue-${n}`, { name: `idle-${n}` }) async run(): Promise<void> {}
      }
      return Idle;
    });
    const { jobs } = await start({}, {}, providers);
    await jobs.runDue();
    const spy = jest.spyOn(pg.Client.prototype, 'query');
    expect(await jobs.queues()).toHaveLength(201);
    const before = performance.now();
    await until(() => spy.mock.calls.length >= 15);
    expect(spy.mock.calls.length / ((performance.now() - before) / 1_000)).toBeLessThan(20);
  });
});

describe("one job's trouble", () => {
  const refuse = (check, table = 'durable_jobs') =>
    pool.query(`ALTER TABLE ${schema}.${table} ADD CONSTRAINT refused CHECK (${check}) NOT VALID`);

  it('fails no other call of the same turn', async () => {
    const { work, jobs } = await start(
      { tags: (text) => text.slice(0, 3).replaceAll('\0', '0') },
      idle,
    );
    await refuse(`tags <> '{bad}'`);
    const texts = [...range(30).map(() => '\0'.repeat(1_000_000)), 'bad', ...range(10).map(String)];
    const outcomes = await Promise.allSettled(texts.map((text) => work.run(text)));
    expect(outcomes.flatMap(({ status }, index) => (status === 'rejected' ? index : []))).toEqual([
      30,
    ]);
    expect(await jobs.count()).toBe(40);
  });

  it('holds up no other job of the same commit, and is reported', async () => {
    const { add, work, uncaught, advance } = await start({ dedupeKey, tags: (text) => text }, idle);
    await refuse(`tags <> '{bad}'`);
    await inTransaction(() => Promise.all(['one', 'bad', 'two'].map((text) => add(text))));
    await advance();
    expect(work.runs).toEqual(['one', 'two']);
    expect(uncaught).toMatchObject([{ task: { args: ['bad'] } }]);
  });

  it('completes a job whose result the store refuses, with no result', async () => {
    const { add, work, jobs, uncaught, advance } = await start({}, idle);
    await refuse('result IS NULL', 'durable_history');
    work.behaviour = (n) => n === 2 && currentJob().setResult(n);
    const ids = await Promise.all([1, 2, 3].map((n) => add(n)));
    await advance();
    expect(await Promise.all(ids.map((id) => jobs.get(id)))).toMatchObject([
      { state: 'completed' },
      { state: 'completed', result: undefined },
      { state: 'completed' },
    ]);
    expect(uncaught).toMatchObject([{ task: { args: [2] } }]);
  });

  it.each([
    ['that result', "result::text NOT LIKE '%poison%'"],
    ['every result', 'result IS NULL'],
  ])('gives resultOf an error if the store refuses %s', async (_, check) => {
    const { work, uncaught } = await start();
    await refuse(check, 'durable_history');
    work.behaviour = () => currentJob().setResult('poison');
    await expect(resultOf(work.run())).rejects.toThrow('has no result. The store has refused');
    expect(uncaught).toHaveLength(1);
  });
});

describe("the application's settings", () => {
  it('change nothing: isolation level, date style, zone, search path and type parsers', async () => {
    const options = [
      'default_transaction_isolation=serializable',
      'DateStyle=German',
      'IntervalStyle=iso_8601',
      'TimeZone=Asia/Kathmandu',
      'search_path=nowhere',
    ];
    const strict = new pg.Pool({
      connectionString: database.url,
      options: options.map((option) => `-c ${option}`).join(' '),
      types: { getTypeParser: () => (text) => `parsed ${text}` },
    }).on('error', () => {});
    const method = { dedupeKey, tags: (n) => `n:${n}`, concurrencyLimit: { max: 4 } };
    const nodes = await Promise.all([1, 2].map(() => start(method, { database: strict })));
    for (const { work } of nodes) work.behaviour = (n) => n === 0 && Promise.reject(new Gone());
    const ids = await Promise.all(range(200).map((n) => nodes[n % 2].add(n)));
    const records = await Promise.all(ids.map((id) => nodes[0].jobs.finished(id)));
    expect(records.filter(({ state }) => state === 'completed')).toHaveLength(199);
    expect(records[0]).toMatchObject({ state: 'dead', tags: ['n:0'], error: { name: 'Gone' } });
    expect(Math.abs(records[0].finishedAt - Date.now())).toBeLessThan(60_000);
    for (const { app } of nodes) await app.close();
    await strict.end();
  });

  it('let ten untracked transactions that fill the pool each await a call', async () => {
    const { work, jobs } = await start({}, idle);
    const clients = await Promise.all(range(10).map(() => pool.connect()));
    await Promise.all(clients.map((client, n) => work.run(n).finally(() => client.release())));
    expect(await jobs.count()).toBe(10);
  });

  it('keep two applications apart by their schemas', async () => {
    const [shop, billing] = [await start(), await start({}, { schema: 'billing' })];
    await Promise.all([shop, billing].map(async ({ add, jobs }, n) => jobs.finished(await add(n))));
    expect([shop.work.runs, billing.work.runs]).toEqual([[0], [1]]);
  });
});

describe('a delay', () => {
  it('to a Date ends at that instant, in an old transaction and on a clock that is ahead', async () => {
    const { add, jobs } = await start({ delay: (at) => at }, idle);
    const at = new Date(Date.now() + 3_600_000);
    jest.spyOn(Date, 'now').mockReturnValue(+at + 60_000);
    const ids = [await add(at)];
    await inTransaction(async () => ids.push(await add(at)));
    for (const id of ids) expect(await jobs.get(id)).toMatchObject({ state: 'delayed', runAt: at });
  });

  it('counts from the call, and may be of any length', async () => {
    const { add, jobs } = await start({ delay: (delay) => delay }, idle);
    let id, calledAt;
    await inTransaction(async (client) => {
      await client.query('SELECT pg_sleep(0.3)');
      calledAt = Date.now();
      id = await add('25d');
    });
    expect((await jobs.get(id)).runAt - calledAt).toBeGreaterThanOrEqual(25 * 86_400_000 - 5);
    expect(await jobs.get(await add(Infinity))).toMatchObject({ state: 'delayed' });
  });
});

describe('wiring', () => {
  class Payments {
    constructor(readonly region) {}
    @Durable('payments') async charge(): Promise<void> {}
  }

  it('refuses a thread pool as the executor of a queue', async () => {
    const executors = { 'durable:payments': threadPool({ entry: import.meta.url }) };
    const booting = bootDurable(
      { database: pool, schema },
      { providers: [Payments] },
      { executors },
    );
    await expect(booting).rejects.toThrow(/Payments.charge.*'durable:payments'/);
  });

  it('refuses one dynamic module that is registered twice', async () => {
    class RegionModule {}
    const register = (region) => ({
      module: RegionModule,
      providers: [
        { provide: 'region', useValue: region },
        { provide: Payments, useFactory: (name) => new Payments(name), inject: ['region'] },
      ],
    });
    const booting = bootDurable(
      { database: pool, schema },
      { imports: [register('eu'), register('us')] },
    );
    await expect(booting).rejects.toThrow('Payments.charge is provided twice');
  });
});
