import { PGlite } from '@electric-sql/pglite';
import { afterAll, describe, expect, it } from '@jest/globals';
import pg from 'pg';
import { latch, until } from '@nestjs-async/test-support';
import { migrate, migrationSql, openDatabase, parseDatabase } from './index.js';
import { parseSchemaName, quoteIdentifier } from './index.js';

const pglite = await PGlite.create({
  parsers: { 3802: () => 'changed' },
  serializers: { 25: () => 'changed' },
});
const database = await openDatabase(pglite, 'Test');
afterAll(() => pglite.close());

describe('parseDatabase', () => {
  it('takes a URL as people type it, a pool and PGlite', () => {
    const pool = new pg.Pool();
    expect(parseDatabase(' PostgreSQL://Me@db/App\n', 'db')).toBe('postgresql://Me@db/App');
    expect(parseDatabase(pool, 'db')).toBe(pool);
    expect(parseDatabase(pglite, 'db')).toBe(pglite);
  });

  it.each([
    'mysql://me:hunter2@db/app',
    'me:hunter2@db/app',
    '',
    undefined,
    { password: 'hunter2' },
    new pg.Client({ password: 'hunter2' }),
  ])('refuses anything else without printing the password (%#)', (value) => {
    expect(() => parseDatabase(value, 'X.database')).toThrow(
      'X.database must be a postgres:// URL',
    );
    expect(() => parseDatabase(value, 'X.database')).not.toThrow('hunter2');
  });
});

describe('parseSchemaName', () => {
  it('takes a name as people type it', () => {
    expect(parseSchemaName(' Billing_2 ', 'schema')).toBe('billing_2');
    expect(parseSchemaName(undefined, 'schema')).toBe('nestjs_async');
  });

  it.each(['', 'my-app', '2nd', `a'b`, 'a'.repeat(51), 'public', 'pg_jobs'])(
    'refuses %p',
    (name) => {
      expect(() => parseSchemaName(name, 'X.schema')).toThrow('X.schema must be');
    },
  );
});

describe('on PGlite', () => {
  it.each([
    ['text', 'é😀 \\ "\''],
    ['text', null],
    ['bool', false],
    ['int4', -7],
    ['int8', '9007199254740993'],
    ['numeric', '1.50'],
    ['float8', 0.1 + 0.2],
    ['jsonb', { a: [1, null] }],
    ['timestamptz', new Date('2026-03-08T02:30:00.120Z')],
    ['timestamptz', new Date('+012026-03-08T02:30:00Z')],
    ['text[]', ['', 'NULL', null, 'a,b', '{"\\}', ' x\n']],
    ['int4[]', []],
    ['jsonb[]', [{ a: '"' }, { b: 2 }]],
  ])('gives back a %s: %j', async (type, value) => {
    const { rows } = await database.query(`SELECT $1::${type} AS value`, [value]);
    expect(rows).toEqual([{ value }]);
  });

  it('runs a script as a whole or not at all, and gives all its rows', async () => {
    const { rows } = await database.query('SELECT 1 AS a; SELECT 2 AS b');
    expect(rows).toEqual([{ a: 1 }, { b: 2 }]);
    await expect(database.query('CREATE TABLE half (); SELECT 1/0')).rejects.toThrow('by zero');
    await expect(database.query('SELECT FROM half')).rejects.toThrow('does not exist');
  });

  it('runs what PostgreSQL refuses in a transaction', async () => {
    await database.query('CREATE TABLE vacuumed AS SELECT generate_series(1, 3)');
    await database.query('VACUUM vacuumed');
    const { rows } = await pglite.query(
      `SELECT reltuples FROM pg_class WHERE relname = 'vacuumed'`,
    );
    expect(rows).toEqual([{ reltuples: 3 }]);
  });

  it.each(['BEGIN', 'START TRANSACTION'])('does not commit what %s has opened', async (begin) => {
    await pglite.exec(`${begin}; CREATE TABLE theirs ()`);
    const ours = database.query(`SELECT FROM pg_tables WHERE tablename = 'theirs'`);
    await new Promise((resolve) => setImmediate(resolve));
    await pglite.exec('ROLLBACK');
    expect((await ours).rows).toEqual([]);
  });

  it('outlives a transaction that is idle past its timeout', async () => {
    const later = latch();
    setTimeout(later.open, 100);
    const idle = database.transaction(
      (tx) => tx.query('SELECT').then(() => later.opened.then(() => tx.query('SELECT 1 AS a'))),
      { timeout: 10 },
    );
    expect((await idle).rows).toEqual([{ a: 1 }]);
  });

  it('delivers messages until it is told to stop', async () => {
    const heard: string[] = [];
    const unlisten = await database.listen('News', (text) => heard.push(text));
    await database.query(`NOTIFY "News", 'first'; NOTIFY other, 'other'`);
    await until(() => heard.length > 0);
    await unlisten();
    await database.query(`NOTIFY "News", 'second'`);
    expect(heard).toEqual(['first']);
  });

  it('fails a transaction whose work swallowed an SQL error', async () => {
    const swallowing = database.transaction((tx) => tx.query('SELECT 1/0').catch(() => {}));
    await expect(swallowing).rejects.toThrow('PostgreSQL rolled the transaction back');
  });

  it('leaves the instance open', async () => {
    await database.close();
    expect(pglite.closed).toBe(false);
  });

  it('keeps a quoted identifier a name', async () => {
    const name = 'a"; DROP TABLE b; --';
    const { rows } = await database.query(`SELECT 1 AS ${quoteIdentifier(name)}`);
    expect(rows).toEqual([{ [name]: 1 }]);
    expect(() => quoteIdentifier('')).toThrow('cannot be an SQL identifier');
  });
});

describe('migrate', () => {
  const create = (schema: string) =>
    `CREATE TABLE ${schema}.things (a int); INSERT INTO ${schema}.things VALUES (1);`;
  const alter = (schema: string) => `ALTER TABLE ${schema}.things ADD b text DEFAULT 'it''s'`;
  const first = { component: 'test', migrations: [create] };
  const second = { component: 'test', migrations: [create, alter] };
  const rows = async (name: string) =>
    (await database.query(`SELECT * FROM "${name}".things`)).rows;

  it('applies each version once, by itself or as printed, in each schema', async () => {
    await migrate(database, first, 'user');
    await migrate(database, first, 'other');
    await pglite.exec(migrationSql(second, 'user'));
    await pglite.exec(migrationSql(second, 'user'));
    await migrate(database, second, 'user');
    expect(await rows('user')).toEqual([{ a: 1, b: "it's" }]);
    expect(await rows('other')).toEqual([{ a: 1 }]);
  });

  it('applies nothing if one version fails', async () => {
    const broken = { ...first, migrations: [create, () => 'SELECT 1/0'] };
    await expect(migrate(database, broken, 'broken')).rejects.toThrow('division by zero');
    await expect(rows('broken')).rejects.toThrow('does not exist');
  });

  it('accepts the tables of a later release, unless they are marked as incompatible', async () => {
    await migrate(database, second, 'later');
    await migrate(database, first, 'later');

    await database.query(
      'INSERT INTO later.migrations (component, version, compatible_from) VALUES ($1, 3, 2)',
      [first.component],
    );
    await migrate(database, second, 'later');
    await expect(migrate(database, first, 'later')).rejects.toThrow(
      /version 3.*Upgrade nestjs-async/,
    );
  });
});
