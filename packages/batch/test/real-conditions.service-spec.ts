import { readFileSync } from 'node:fs';
import { afterAll, beforeEach, describe, expect, it } from '@jest/globals';
import { actionStep, batchMigrationSql, bulkWriter } from 'nestjs-async/batch';
import { chunkStep, keysetReader, type Queryable } from 'nestjs-async/batch';
import pg from 'pg';
import { closeAfterTest, createDatabase, latch, proxyTo } from '@nestjs-async/test-support';
import { openTypeOrm } from '@nestjs-async/test-support/orms';
import { BadRow, bootJob, copyStep, insert, numbersTo, outputOf } from './support.js';
import { range, resetSql } from './support.js';

const { url: database, drop } = await createDatabase();
const pool = new pg.Pool({ connectionString: database, max: 3 }).on('error', () => {});
beforeEach(() => pool.query(`DROP SCHEMA IF EXISTS billing CASCADE; ${resetSql()}`));
afterAll(() => pool.end().then(drop));

// Each of these takes seconds by its nature, so they run side by side, each on its own schema.
it('fails the attempt whose connection goes silent, and lets a slow one be', async () => {
  await pool.query(`CREATE TABLE input AS SELECT generate_series(1, 10) AS id;
                    CREATE TABLE copies (name text, id int, PRIMARY KEY (name, id))`);
  const cases: Record<
    string,
    {
      trap?: RegExp;
      lose?: 'answer';
      hasOrm?: boolean;
      hasReplica?: boolean;
      stall?: (tx: Queryable) => unknown;
    }
  > = {
    begin: { trap: /pg_try_advisory_xact_lock_shared/ },
    write: { trap: /INSERT INTO "copies"/, lose: 'answer' },
    read: { trap: /ORDER BY "id"/ },
    replica: { trap: /ORDER BY "id"/, hasReplica: true },
    orm_begin: { trap: /START TRANSACTION/, hasOrm: true },
    orm_write: { trap: /INSERT INTO "copies"/, lose: 'answer', hasOrm: true },
    orm_commit: { trap: /^Q.{4}COMMIT\0/s, lose: 'answer', hasOrm: true },
    orm_slow_statement: { hasOrm: true, stall: (tx: Queryable) => tx.query('SELECT pg_sleep(12)') },
    orm_slow_writer: { hasOrm: true, stall: () => new Promise((done) => setTimeout(done, 12_000)) },
  };

  const runs = Object.entries(cases).map(
    async ([name, { trap, lose, hasOrm, hasReplica, stall }]) => {
      const proxy = await proxyTo(database);
      const orm = hasOrm ? await openTypeOrm(proxy.url) : undefined;
      const write = bulkWriter<{ id: number }>({
        table: 'copies',
        columns: { name: () => name, id: ({ id }) => id },
      });
      const replica = hasReplica
        ? new pg.Pool({ connectionString: proxy.url }).on('error', () => {})
        : undefined;
      let attempts = 0;
      const step = chunkStep({
        name: 'copy',
        reader: keysetReader<{ id: number }>({ table: 'input', key: 'id', database: replica }),
        async writer(rows, tx) {
          attempts++;
          await stall?.(tx);
          await write(rows);
        },
        retry: name.endsWith('begin') ? undefined : { backoff: 0 },
      });
      const options = {
        database: hasOrm ? database : proxy.url,
        schema: name,
        transaction: orm?.begin,
      };
      const { app, launcher } = await bootJob(options, () => [step]);
      const sprung = trap && proxy.silenceAt(trap, lose);
      const { status } = await launcher.run('job');
      await sprung;
      await app.close();
      await proxy.close();
      await Promise.all([orm?.close(), replica?.end()]);
      return [name, { status, attempts }];
    },
  );

  const once = { status: 'completed', attempts: 1 };
  const twice = { status: 'completed', attempts: 2 };
  expect(Object.fromEntries(await Promise.all(runs))).toEqual({
    begin: once,
    write: twice,
    read: once,
    replica: once,
    orm_begin: once,
    orm_write: twice,
    orm_commit: once,
    orm_slow_statement: once,
    orm_slow_writer: once,
  });
  expect((await pool.query('SELECT FROM copies')).rowCount).toBe(90);
});

it.each([
  ['marks a step as running', /SET status = 'running', total/],
  ['opens a chunk', /pg_try_advisory_xact_lock_shared/],
  ['records the end', /stop_requested = stop_requested OR/],
])('completes if a busy pooler refuses the statement that %s', async (_, statement) => {
  const proxy = closeAfterTest(await proxyTo(database));
  const { launcher } = await bootJob({ database: proxy.url }, () => [copyStep()]);
  const sprung = proxy.failAt(statement, 'XX000');
  const { status, executionId } = await launcher.run('job');
  await sprung;
  expect([status, (await launcher.execution(executionId))?.status]).toEqual([
    'completed',
    'completed',
  ]);
  expect(await outputOf(pool)).toEqual(range(1, 10));
});

it('fails the boot if the login is refused', async () => {
  const url = Object.assign(new URL(database), { username: 'nobody_here', password: 'wrong' });
  await expect(bootJob({ database: url.href }, () => [])).rejects.toThrow('nobody_here');
});

it('lets a slow statement of an ORM be while a pooler answers no question about it', async () => {
  const proxy = closeAfterTest(await proxyTo(database));
  const orm = closeAfterTest(await openTypeOrm(database));
  const holder = await pool.connect();
  await holder.query('SELECT pg_advisory_lock(1)');
  // Five answers that show no work would end the transaction.
  async function swallowQuestions() {
    for (let count = 0; count < 6; count++) await proxy.silenceAt(/pg_stat_activity/);
    holder.release(true);
  }
  void swallowQuestions();
  const action = (tx: unknown) => orm.query('SELECT pg_advisory_xact_lock(1)', tx);
  const { launcher } = await bootJob({ database: proxy.url, transaction: orm.begin }, () => [
    actionStep({ name: 'wait', action }),
  ]);
  expect((await launcher.run('job')).status).toBe('completed');
}, 120_000);

it("runs jobs side by side on the application's pool, whatever its settings", async () => {
  const options =
    '-c default_transaction_isolation=serializable -c DateStyle=German -c search_path=public';
  const types = {
    getTypeParser: (oid: number) => (text: string) => (oid === 25 ? text : `<${text}>`),
  } as never;
  const own = new pg.Pool({ connectionString: database, options, types }).on('error', () => {});
  closeAfterTest({ close: () => own.end() });
  let writes = 0;
  const step = copyStep({
    reader: numbersTo(90),
    processor: (item) => (item % 10 === 0 ? Promise.reject(new BadRow()) : item),
    writer: (items, tx) => (writes++, insert(items, tx)),
    skip: { for: [BadRow] },
  });
  const { launcher } = await bootJob({ database: own, lease: 400 }, () => [step]);
  const results = await Promise.all(range(1, 4).map((n) => launcher.run('job', { n })));
  expect(results.map(({ status }) => status)).toEqual(Array(4).fill('completed'));
  expect([writes, (await outputOf(pool)).length]).toEqual([4 * 30, 4 * 81]);

  const reader = (await bootJob({ database }, () => [])).launcher;
  expect(await reader.executions()).toEqual(await launcher.executions());
});

describe('schema', () => {
  it('keeps two applications apart, also when one takes an execution over', async () => {
    const [reached, gate] = [latch(), latch()];
    const held = actionStep({ name: 'hold', action: () => (reached.open(), gate.opened) });
    const shop = await bootJob({ database }, () => [held]);
    const { result } = await shop.launcher.start('job');
    await reached.opened;

    await pool.query(batchMigrationSql({ schema: 'billing' }));
    let failures = 1;
    const action = () => (failures-- > 0 ? Promise.reject(new Error()) : undefined);
    const billing = await bootJob({ database, schema: 'billing' }, () => [
      actionStep({ name: 'act', action }),
    ]);
    expect(await billing.launcher.run('job')).toMatchObject({ executionId: '1', status: 'failed' });
    expect((await billing.launcher.run('job')).status).toBe('completed');
    gate.open();
    expect((await result).status).toBe('completed');
  });
});

it('refuses a transaction on another database, and commits nothing there', async () => {
  const other = await createDatabase();
  const orm = await openTypeOrm(other.url);
  closeAfterTest({ close: () => orm.close().then(other.drop) });
  await orm.query(batchMigrationSql());
  const { launcher } = await bootJob({ database, transaction: orm.begin }, () => [copyStep()]);
  expect(String((await launcher.run('job')).error)).toContain('must be on the same database');
});

it('needs no right but those that the manual grants', async () => {
  const manual = readFileSync(
    new URL('../../../docs/operations/database.md', import.meta.url),
    'utf8',
  );
  const url = new URL(database);
  const role = (url.username = url.password = url.pathname.slice(1));
  await pool.query(`${batchMigrationSql()};
    REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA nestjs_async FROM PUBLIC;
    CREATE ROLE ${role} LOGIN PASSWORD '${role}';
    GRANT USAGE ON SCHEMA public TO ${role}; GRANT INSERT ON output TO ${role};
    ${manual
      .match(/^GRANT .*$/gm)
      .join('')
      .replaceAll('shop', role)}`);
  closeAfterTest({
    close: async () => void (await pool.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`)),
  });

  const { launcher } = await bootJob({ database: url.href }, () => [copyStep()]);
  await launcher.run('job');
  expect(await outputOf(pool)).toEqual(range(1, 10));
});
