import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import mysql from 'mysql2/promise';
import { latch, proxyTo, until } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { MARIADB_ORMS, openPg, openTypeOrm, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import type { Orm } from '@nestjs-async/test-support/orms';
import { currentTransaction, trackTransaction } from 'nestjs-async/transactions';
import type { NewJob } from 'nestjs-async/internal/engine';
import { mysqlOutbox } from './mysql-outbox.js';
import type { Outbox, OutboxTable } from './outbox.js';
import { postgresOutbox } from './postgres-outbox.js';
import { Relay } from './relay.js';
import type { TakenRow } from './rows.js';

const cleanUps: (() => unknown)[] = [];
beforeAll(() => Logger.overrideLogger(false));
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

function mysqlPool(uri: string, options: mysql.PoolOptions = {}) {
  const pool = mysql.createPool({ uri, connectionLimit: 3, ...options });
  cleanUps.push(() => pool.end().catch(() => {}));
  return pool;
}

async function open(outbox: Outbox, schema = 'nestjs_async') {
  const table = await outbox.open(schema);
  cleanUps.push(() => table.close());
  return table;
}

const job = (name: string, more: object = {}) =>
  ({ id: randomUUID(), queue: 'mail', name, setup: '', call: {}, ...more }) as NewJob;

async function takeAll(table: OutboxTable, limit = 1_000) {
  const taken: NewJob[] = [];
  await table.take(limit, (rows) => {
    taken.push(...rows.map(({ command }) => command as NewJob));
    return Promise.resolve(rows);
  });
  return taken;
}
const takeNames = async (table: OutboxTable) => (await takeAll(table)).map(({ name }) => name);

const postgres = usePostgres();
const mariaDb = useMariaDb();

describe.each([
  {
    kind: 'PostgreSQL',
    url: postgres,
    outboxOn: postgresOutbox,
    orms: POSTGRES_ORMS,
    openOrm: openPg,
  },
  {
    kind: 'MariaDB',
    url: mariaDb,
    outboxOn: (url: string) => mysqlOutbox(mysqlPool(url)),
    orms: MARIADB_ORMS,
    openOrm: openTypeOrm,
  },
])('on $kind', ({ url, outboxOn, orms, openOrm }) => {
  let orm: Orm;
  beforeAll(async () => void (orm = await openOrm(url())));
  afterAll(() => orm.close());

  const write = (table: OutboxTable, ...jobs: NewJob[]) => table.write(currentTransaction()!, jobs);
  const commit = (table: OutboxTable, ...jobs: NewJob[]) =>
    trackTransaction(orm.begin, () => write(table, ...jobs));

  it.each(orms)(
    'keeps what $name commits, exactly and in order, and nothing else',
    async (each) => {
      const table = await open(outboxOn(url()));
      const own = await each.open(url());
      cleanUps.push(() => own.close());
      const odd = job(`é😀\ud800 \0 \n \\ ' " ? $1`);

      const rolledBack = trackTransaction(own.begin, async () => {
        await write(table, job('rolled back'));
        throw new Error('no');
      });
      await expect(rolledBack).rejects.toThrow('no');
      const last = job('last');
      await trackTransaction(own.begin, async () => {
        expect(await write(table, odd, last)).toBe(true);
      });

      expect(await table.backlog()).toBe(2);
      expect(await takeAll(table)).toEqual([odd, last]);
      expect(await table.backlog()).toBe(0);
    },
  );

  it('tells whether a waiting row is a control, or has an id, a key or a tag', async () => {
    const table = await open(outboxOn(url()));
    const id = `é😀 \\ ' " %`;
    await commit(table, job('"control":', { id, tags: ['order:12'], keys: { dedupe: 'key' } }));
    const asked = [[], ['order:1'], [id], ['none', 'order:12'], ['key']];
    const answers = await Promise.all(asked.map((texts) => table.mentions(texts)));
    expect(answers).toEqual([false, false, true, true, true]);

    await commit(table, { control: 'cancel', ids: ['any'] } as never);
    expect(await table.mentions([])).toBe(true);
    await takeAll(table);
  });

  it('drops the rows of a savepoint that is rolled back', async () => {
    const table = await open(outboxOn(url()));
    await trackTransaction(orm.begin, async (tx) => {
      await write(table, job('before'));
      await trackTransaction(orm.savepoint(tx), () => write(table, job('kept')));
      await trackTransaction(orm.savepoint(tx), async () => {
        await write(table, job('dropped'));
        throw new Error('no');
      }).catch(() => {});
      await write(table, job('after'));
    });
    expect(await takeNames(table)).toEqual(['before', 'kept', 'after']);
  });

  it.each(orms)('refuses a transaction of $name that cannot reach the table', async (each) => {
    const table = await open(outboxOn(url()), 'replaced');
    const own = await each.open(url());
    cleanUps.push(() => own.close());
    const isWritten = async () => {
      let answer;
      const work = async () => {
        answer = await write(table, job('foreign'));
        throw new Error('no');
      };
      await expect(trackTransaction(own.begin, work)).rejects.toThrow('no');
      return answer;
    };
    await orm.query(
      url === postgres ? 'DROP SCHEMA replaced CASCADE' : 'DROP TABLE replaced_outbox',
    );
    expect(await isWritten()).toBe(false);
    const namesake = await open(outboxOn(url()), 'replaced');
    expect([await isWritten(), await namesake.backlog()]).toEqual([false, 0]);
  });

  it('waits for no open transaction, and finds its row when it commits late', async () => {
    const table = await open(outboxOn(url()));
    const [hasWritten, mayCommit] = [latch(), latch()];
    const slow = trackTransaction(orm.begin, async () => {
      await write(table, job('slow'));
      currentTransaction()!.beforeCommit(() => (hasWritten.open(), mayCommit.opened));
    });
    await hasWritten.opened;
    await commit(table, ...Array.from({ length: 20 }, () => job('quick')));
    expect(await takeNames(table).finally(mayCommit.open)).toEqual(Array(20).fill('quick'));
    await slow;
    expect(await takeNames(table)).toEqual(['slow']);
  });

  it('lets transactions commit while a relay waits for the engine', async () => {
    const table = await open(outboxOn(url()));
    await commit(table, job('first'));
    const failing = table.take(10, async () => {
      await commit(table, job('second'));
      throw new Error('The engine is down.');
    });
    await expect(failing).rejects.toThrow('The engine is down.');
    expect(await takeNames(table)).toEqual(['first', 'second']);
  });

  it('delivers each row once and in order through three relays', async () => {
    const delivered: string[] = [];
    const tables = await Promise.all([1, 2, 3].map(() => open(outboxOn(url()))));
    const fail = (error: unknown) => delivered.push(String(error));
    const relays = tables.map(
      (table) =>
        new Relay(table, {
          deliver: (jobs) =>
            Promise.resolve(delivered.push(...jobs.map((each) => (each as NewJob).name))),
          isOutage: () => false,
          onStuck: (_, error) => fail(error),
          onTrouble: fail,
        }),
    );
    const names = Array.from({ length: 3_000 }, (_, index) => String(index));
    for (let at = 0; at < names.length; at += 100) {
      await commit(tables[0]!, ...names.slice(at, at + 100).map((name) => job(name)));
      for (const relay of relays) relay.wake();
    }
    await relays[0]!.flush();
    expect(delivered).toEqual(names);
    await Promise.all(relays.map((relay) => relay.stop()));
  });

  it('bounds a take by size', async () => {
    const table = await open(outboxOn(url()));
    const call = { text: 'x'.repeat(900_000) };
    await commit(table, ...Array.from({ length: 20 }, () => job('large', { call })));
    expect(await takeAll(table)).toHaveLength(3);
    await table.clear();
  });

  it('passes over a postponed row, and takes its wait off its delay', async () => {
    const table = await open(outboxOn(url()));
    await commit(table, job('postponed', { delay: 60_000 }), job('next'));
    let first!: TakenRow;
    await table
      .take(1, (rows) => Promise.reject(new Error((first = rows[0]!).seq)))
      .catch(() => {});
    await table.postpone(first, 60_000);
    expect(await takeNames(table)).toEqual(['next']);

    await table.postpone(first, 100);
    let taken: NewJob[] = [];
    await until(async () => (taken = await takeAll(table)).length > 0);
    expect(taken[0]!.delay).toBeLessThanOrEqual(59_900);
    expect(taken[0]!.delay).toBeGreaterThan(30_000);
  });

  it('keeps schemas apart, and takes the table of the printed SQL', async () => {
    const outbox = outboxOn(url());
    await orm.query(outbox.migrationSql({ schema: 'Billing' }));
    const [usual, billing] = [await open(outbox), await open(outbox, 'billing')];
    await commit(billing, job('invoice'));
    expect([await takeNames(usual), await takeNames(billing)]).toEqual([[], ['invoice']]);
  });

  it.each(['cut', 'silence'] as const)(
    'hands over the turn of a relay after a %s',
    async (fault) => {
      const proxy = await proxyTo(url());
      const [unlucky, other] = [await open(outboxOn(proxy.url)), await open(outboxOn(url()))];
      cleanUps.push(() => proxy.close());
      await commit(other, job('order'));
      const taking = unlucky.take(10, (rows) => (proxy[fault](), Promise.resolve(rows)));
      await expect(taking).rejects.toThrow();

      await until(async () => (await takeNames(other).catch(() => [])).includes('order'), 15_000);
      proxy.mend();
      expect(await unlucky.backlog()).toBe(0);
    },
  );
});

describe('mysqlOutbox', () => {
  it("is not changed by the pool's options, and leaves its sessions as they were", async () => {
    const options = { connectionLimit: 1, nestTables: true, typeCast: () => 'changed' };
    const pool = mysqlPool(mariaDb(), { ...options, namedPlaceholders: true, charset: 'latin1' });
    await pool.query(`SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED`);
    await pool.query(`SET autocommit = 0, wait_timeout = 1234, time_zone = '+06:00',
      sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', sql_safe_updates = 1`);
    const table = await open(mysqlOutbox(pool));

    const orm = await openTypeOrm(mariaDb());
    cleanUps.push(() => orm.close());
    const stored = job('é😀');
    await trackTransaction(orm.begin, async () => {
      await table.write(currentTransaction()!, [stored]);
      currentTransaction()!.beforeCommit(async () => expect(await takeAll(table)).toEqual([]));
    });
    expect(await takeAll(table)).toEqual([stored]);

    const [rows] = await pool.query({
      sql: `SELECT CONCAT_WS(' ', @@wait_timeout, @@tx_isolation, @@in_transaction) AS state`,
      nestTables: false,
      typeCast: (field: { string(): string | null }) => field.string(),
    });
    expect(rows).toEqual([{ state: '1234 READ-UNCOMMITTED 0' }]);
  });

  it('names the cure to a user who may not create the table, and then needs no such right', async () => {
    const root = mysqlPool(mariaDb());
    const url = new URL(mariaDb());
    url.username = `outbox_${randomUUID().slice(0, 8)}`;
    url.password = 'secret';
    const accounts = `${url.username}@'%', ${url.username}@localhost`;
    await root.query(`CREATE USER ${accounts.replace(/,|$/g, ` IDENTIFIED BY 'secret'$&`)}`);
    cleanUps.push(() => root.query(`DROP USER ${accounts}`));
    await root.query(
      `GRANT SELECT, INSERT, UPDATE, DELETE ON ${url.pathname.slice(1)}.* TO ${accounts}`,
    );

    const outbox = mysqlOutbox(mysqlPool(url.href));
    await expect(outbox.open('limited')).rejects.toThrow('migrationSql()');
    await root.query(outbox.migrationSql({ schema: 'limited' }));
    expect(await (await open(outbox, 'limited')).backlog()).toBe(0);
  });

  it('refuses what is no pool, and a pool with no database', async () => {
    const withUrl = () => mysqlOutbox('mysql://me:hunter2@db/app' as never);
    expect(withUrl).toThrow('a pool of mysql2/promise');
    expect(withUrl).not.toThrow('hunter2');
    const pool = mysqlPool(new URL('/', mariaDb()).href);
    await expect(mysqlOutbox(pool).open('nestjs_async')).rejects.toThrow('no default database');
  });
});
