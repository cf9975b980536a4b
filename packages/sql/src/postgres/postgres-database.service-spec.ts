import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { createDatabase, latch, proxyTo, until } from '@nestjs-async/test-support';
import { isOutage, openDatabase, type Database, type Queryable } from '../index.js';

let scratch: Awaited<ReturnType<typeof createDatabase>>;
let admin: Database;
const cleanUps: (() => unknown)[] = [];

async function open(source: string | pg.Pool) {
  const database = await openDatabase(source, 'Test');
  cleanUps.push(() => database.close());
  return database;
}

function createPool(config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: scratch.url, idleTimeoutMillis: 500, ...config });
  cleanUps.push(() => pool.on('error', () => {}).end());
  return pool;
}

async function behindProxy(config: pg.PoolConfig = {}) {
  const proxy = await proxyTo(scratch.url);
  cleanUps.push(() => proxy.close());
  const pool = createPool({ connectionString: proxy.url, idleTimeoutMillis: 0, max: 3, ...config });
  return { proxy, pool, database: await open(pool) };
}

async function valueOf(sql: Queryable, expression: string, values?: unknown[]) {
  return (await sql.query(`SELECT ${expression} AS value`, values)).rows[0]!.value;
}

const failureOf = (work: Promise<unknown>) =>
  work.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error: Error) => error,
  );
const times = <Result>(length: number, work: () => Promise<Result>) =>
  Promise.all(Array.from({ length }, work));
const isGone = async (pid: unknown) =>
  !(await valueOf(admin, 'EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1)', [pid]));

beforeAll(async () => {
  Logger.overrideLogger(false);
  scratch = await createDatabase();
  cleanUps.push(scratch.drop);
  admin = await open(scratch.url);
});

afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

describe('a source', () => {
  it('has one pool, which the last user closes', async () => {
    const url = `${scratch.url}?application_name=shared`;
    const [first, second] = await Promise.all([open(url), open(url)]);
    const pid = await valueOf(first, 'pg_backend_pid()');
    await first.close();
    await first.close();
    expect(await valueOf(second, 'pg_backend_pid()')).toBe(pid);

    await second.close();
    await until(() => isGone(pid));
    expect(isOutage(await failureOf(second.query('SELECT')))).toBe(false);
  });

  it("stays open if it is the application's, with no listener of ours", async () => {
    const pool = createPool();
    await (await open(pool)).close();
    expect(await valueOf(pool, '1')).toBe(1);
    expect(pool.listenerCount('error')).toBe(0);
  });
});

describe('closing', () => {
  it("between two statements raises no error on the application's pool", async () => {
    const errors = [];
    const pool = createPool().on('error', (error) => errors.push(error));
    const database = await open(pool);
    const interrupted = database.transaction(async (tx) => {
      await tx.query('SELECT');
      await database.close();
      await tx.query('SELECT');
    });
    await expect(interrupted).rejects.toThrow('has been closed');
    expect(await valueOf(pool, '1')).toBe(1);
    expect(errors).toEqual([]);
  });

  it('is named as the cause when the application has ended its pool', async () => {
    const pool = new pg.Pool({ connectionString: scratch.url });
    const database = await open(pool);
    await pool.end();
    await expect(database.query('SELECT')).rejects.toThrow('has ended its pool');
  });

  it('fails a statement that is still waiting for its connection', async () => {
    const pool = createPool();
    const database = await open(pool);
    const waiting = times(3, () => failureOf(database.query('SELECT pg_sleep(0.1)')));
    await database.close();
    for (const { message } of await waiting) expect(message).toContain('has been closed');
    await until(() => pool.idleCount === pool.totalCount);
  });
});

describe("the application's settings", () => {
  const SETTINGS = `SET default_transaction_isolation = 'serializable'; SET DateStyle = 'SQL, DMY';
    SET TimeZone = 'Asia/Dhaka'; SET extra_float_digits = -10; SET bytea_output = 'escape';
    SET search_path = public, pg_catalog; SET client_encoding = 'LATIN1';
    SET standard_conforming_strings = off`;

  it('change nothing that we store or read, and are left as they were', async () => {
    await admin.query(`CREATE FUNCTION public.pi() RETURNS float8 LANGUAGE sql AS 'SELECT 3'`);
    const pool = createPool({ max: 1, types: { getTypeParser: () => (text: string) => text } });
    const database = await open(pool);
    await pool.query(SETTINGS);
    const before = (await pool.query('SHOW ALL')).rows;

    const at = new Date('2026-03-01T02:03:04.567Z');
    const { rows } = await database.query(
      `SELECT current_setting('transaction_isolation') AS level, pi(), $1::timestamptz AS at,
              $2::jsonb AS json, length($3), $4::bytea AS bytes, 'a\\b' AS literal`,
      [at, { é: [1] }, 'é😀', Buffer.from([0, 255])],
    );
    expect(rows).toEqual([
      {
        level: 'read committed',
        pi: Math.PI,
        at,
        json: { é: [1] },
        length: 2,
        bytes: Buffer.from([0, 255]),
        literal: 'a\\b',
      },
    ]);
    await database.query('SELECT 1; SELECT 2', [], { settings: { enable_seqscan: 'off' } });
    await failureOf(database.query('SELECT 1/0'));
    expect((await pool.query('SHOW ALL')).rows).toEqual(before);
  });

  it("hold for the application's own statements", async () => {
    const types = { getTypeParser: () => (text: string) => `<${text}>` };
    const database = await open(createPool({ types, options: '-c TimeZone=Asia/Dhaka' }));
    expect(await valueOf(database.user, `current_setting('TimeZone')`)).toBe('<Asia/Dhaka>');
    const level = await database.userTransaction(async (tx) => {
      await tx.query('SET TRANSACTION ISOLATION LEVEL SERIALIZABLE');
      return valueOf(tx, `current_setting('transaction_isolation')`);
    });
    expect(level).toBe('<serializable>');
  });

  it('include a password, which a pool hides', async () => {
    const { hostname: host, port, username: user, password, pathname } = new URL(scratch.url);
    const secret = decodeURIComponent(password) || 'unchecked';
    const address = { host, port: Number(port) || undefined, user, database: pathname.slice(1) };
    const pool = createPool({ ...address, connectionString: undefined, password: secret });
    const passwords = [];
    pool.on('connect', (client) => passwords.push((client as pg.Client).password));
    await (await open(pool)).reserved.query('SELECT');
    expect(passwords).toEqual([secret]);
  });

  it('for a new connection reach the reserved one too', async () => {
    const pool = createPool({
      onConnect: async (client) => void (await client.query(`SET app.hook = 'ran'`)),
    });
    pool.on('connect', (client) => void client.query('SET ROLE pg_monitor'));
    const { reserved } = await open(pool);
    expect(await valueOf(reserved, `current_user || current_setting('app.hook')`)).toBe(
      'pg_monitorran',
    );
  });

  it.each([{ pipeline: true }, { query_timeout: 1 }, { binary: true }])(
    'may include %p',
    async (config) => {
      const database = await open(createPool(config));
      expect(await valueOf(database, '(SELECT $1::int FROM pg_sleep(0.02))', [7])).toBe(7);
    },
  );
});

describe('a statement', () => {
  it('is one write, and a transaction of two is three', async () => {
    const pool = createPool({ max: 1 });
    const database = await open(pool);
    const client = await pool.connect();
    const write = jest.spyOn((client as unknown as pg.Client).connection.stream, 'write');
    client.release();

    await database.query('SELECT $1::int', [1]);
    expect(write).toHaveBeenCalledTimes(1);
    await database.transaction((tx) => times(2, () => tx.query('SELECT')));
    expect(write).toHaveBeenCalledTimes(4);
  });

  it.each([
    ['runs too long', 'SELECT pg_sleep(30)', '57014'],
    ['waits for a lock', 'SELECT pg_advisory_xact_lock(1)', /55P03|57014/],
  ])('is ended by the server if it %s', async (_, text, code) => {
    const error = await admin.transaction(async (tx) => {
      await tx.query('SELECT pg_advisory_xact_lock(1)');
      return failureOf(admin.query(text, [], { timeout: 200 }));
    });
    expect(error).toHaveProperty('code', expect.stringMatching(code));
    expect(isOutage(error)).toBe(true);
  });

  it('is not failed by a blocked event loop', async () => {
    await admin.query('SELECT');
    const answer = admin.query('SELECT', [], { timeout: 200 });
    await new Promise((resolve) => setImmediate(resolve));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1_400);
    expect((await answer).rows).toHaveLength(1);
  });

  it('meets an outage when its connection is ended or refused, and works afterwards', async () => {
    const { proxy, database } = await behindProxy();
    const ended = failureOf(database.query('SELECT pg_terminate_backend(pg_backend_pid())'));
    expect(isOutage(await ended)).toBe(true);
    proxy.cut();
    expect(isOutage(await failureOf(database.query('SELECT')))).toBe(true);
    proxy.mend();
    expect(await valueOf(database, '1')).toBe(1);
  });

  it.each([
    ['XX000', 'FATAL'],
    ['XX000', 'ВАЖНО'],
    ['28P01', 'ВАЖНО'],
    ['22023', 'FATAL'],
  ])('meets an outage in %s %s, and gets a new connection', async (code, severity) => {
    const { proxy, database } = await behindProxy({ max: 1 });
    void proxy.failAt(/doomed/, code, severity);
    expect(isOutage(await failureOf(database.query('SELECT 1 AS doomed')))).toBe(true);
    expect(await valueOf(database, '1')).toBe(1);
  });

  it('meets an outage in a refused login, in any language', async () => {
    const closed = await createDatabase();
    cleanUps.push(closed.drop);
    await admin.query(
      `ALTER DATABASE "${new URL(closed.url).pathname.slice(1)}" ALLOW_CONNECTIONS false`,
    );
    for (const url of [closed.url, `${scratch.url}_missing`]) {
      const error = await failureOf((await open(url)).query('SELECT'));
      expect(isOutage(Object.assign(error, { severity: 'ВАЖНО' }))).toBe(true);
    }
  });

  it('meets no outage in a missing grant', async () => {
    const denied = admin.query('SET LOCAL ROLE pg_monitor; SELECT FROM pg_authid');
    expect(isOutage(await failureOf(denied))).toBe(false);
  });

  it('costs one deadline and one log line when every connection goes silent', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const { proxy, database } = await behindProxy({ max: 5 });
    await times(5, () => database.query('SELECT pg_sleep(0.1)'));
    proxy.silence();
    expect(isOutage(await failureOf(database.query('SELECT', [], { timeout: 200 })))).toBe(true);

    await times(10, () => database.query('SELECT'));
    expect(warn.mock.calls).toEqual([[expect.stringContaining('gave no answer')]]);
    warn.mockRestore();
  });
});

describe("the application's transactions", () => {
  it('do not stop our statements by holding the whole pool', async () => {
    const pool = createPool({ max: 2 });
    const database = await open(pool);
    const held = await times(2, () => pool.connect());
    expect(await times(50, () => valueOf(database, '1'))).toHaveLength(50);
    expect(pool.waitingCount).toBeLessThanOrEqual(3);
    for (const client of held) client.release();
  });

  it('are named as the cause if the server allows no other connection', async () => {
    const url = new URL(scratch.url);
    url.username = `nestjs_async_${randomUUID().slice(0, 8)}`;
    url.password = 'secret';
    await admin.query(`CREATE ROLE ${url.username} LOGIN PASSWORD 'secret' CONNECTION LIMIT 1`);
    cleanUps.push(() => admin.query(`DROP ROLE ${url.username}`));
    const pool = createPool({ connectionString: url.href, max: 1 });
    const database = await open(pool);
    const held = await pool.connect();
    await expect(database.query('SELECT')).rejects.toThrow("the application's pool are in use");
    held.release();
  });

  it('that we open leave connections free, and can stop waiting for their turn', async () => {
    const pool = createPool({ max: 4 });
    const database = await open(pool);
    const mayEnd = latch();
    let running = 0;
    const all = times(6, () => database.userTransaction(() => (running++, mayEnd.opened)));
    await until(() => running === 2);
    expect(await valueOf(database.user, '1')).toBe(1);
    expect(await valueOf(pool, '1')).toBe(1);

    const late = database.userTransaction(() => mayEnd.opened, { signal: AbortSignal.timeout(1) });
    await expect(late).rejects.toHaveProperty('name', 'TimeoutError');
    expect(running).toBe(2);
    mayEnd.open();
    await all;
  });

  it.each(['transaction', 'userTransaction'] as const)(
    'fail a COMMIT that became a ROLLBACK (%s)',
    async (method) => {
      const swallowing = admin[method]((tx: Queryable) => tx.query('SELECT 1/0').catch(() => {}));
      await expect(swallowing).rejects.toThrow('PostgreSQL rolled the transaction back');
    },
  );
});

// These sit out real deadlines, and so they run together.
describe('waits', () => {
  it.concurrent('in our own queue are not counted while it moves', async () => {
    const database = await open(createPool({ max: 5 }));
    expect(await times(1_000, () => database.query('SELECT pg_sleep(0.06)'))).toHaveLength(1_000);
  });

  it.concurrent('end for everyone in line if the server never answers', async () => {
    let sockets = 0;
    const silent = createServer((socket) => {
      sockets++;
      socket.resume().on('close', () => sockets--);
    }).listen(0, '127.0.0.1');
    cleanUps.push(() => silent.close());
    await once(silent, 'listening');
    const { port } = silent.address() as AddressInfo;
    const pool = createPool({ connectionString: `postgres://me@127.0.0.1:${port}` });
    const database = await open(pool);

    const errors = await times(1_000, () => failureOf(database.query('SELECT')));
    expect(errors.every(isOutage)).toBe(true);
    await until(() => pool.totalCount === 0 && sockets === 0, 20_000);
  });

  it.concurrent('for a lock end when its holder goes silent at the COMMIT', async () => {
    const { proxy, database } = await behindProxy();
    let pid: unknown;
    const holder = database.transaction(async (tx) => {
      pid = await valueOf(tx, 'pg_backend_pid()');
      proxy.silence();
    });
    expect(isOutage(await failureOf(holder))).toBe(true);
    await until(() => isGone(pid), 5_000);
  });

  it.concurrent("for the application's slow statement are not cut short", async () => {
    const pool = createPool().on(
      'connect',
      (client) => void client.query('SET ROLE pg_signal_backend'),
    );
    expect(await valueOf((await open(pool)).user, '(SELECT 1 FROM pg_sleep(8))')).toBe(1);
  });

  it.concurrent("for the application's statement end on a silent connection", async () => {
    const { proxy, database } = await behindProxy();
    let pid: unknown;
    const chunk = database.userTransaction(async (tx) => {
      pid = await valueOf(tx, 'pg_backend_pid()');
      void proxy.silenceAt(/lost/, 'answer');
      await tx.query(`SELECT 'lost'`);
    });
    expect((await failureOf(chunk)).message).toContain('gave no answer');
    await until(() => isGone(pid), 5_000);
  });

  it.concurrent("for the application's single statement end there too", async () => {
    const { proxy, database } = await behindProxy();
    await database.user.query('SELECT');
    proxy.silence();
    expect((await failureOf(database.user.query('SELECT'))).message).toContain('gave no answer');
  });

  it.concurrent.each(['silence', 'cut'] as const)('for messages survive a %s', async (fault) => {
    const { proxy, database } = await behindProxy();
    const heard: string[] = [];
    const reconnected = latch();
    await database.listen(`News ${fault}`, (text) => heard.push(text), reconnected.open);
    await admin.query(`NOTIFY "News ${fault}", 'before'`);
    await until(() => heard.length === 1);

    proxy[fault]();
    proxy.mend();
    await reconnected.opened;
    await admin.query(`NOTIFY "News ${fault}", 'after'`);
    await until(() => heard.length === 2);
    expect(heard).toEqual(['before', 'after']);
  });
});
