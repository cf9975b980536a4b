import { PGlite } from '@electric-sql/pglite';
import { afterAll, describe, expect, it } from '@jest/globals';
import pg from 'pg';
import { migrate, migrationSql, openDatabase, parseDatabase, quoteIdentifier } from './index.js';

const pglite = await PGlite.create();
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

describe('on PGlite', () => {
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
  const versions = (component: string) => {
    const table = `nestjs_async.${component}`;
    const migrations = [
      `CREATE TABLE ${table} (a int); INSERT INTO ${table} VALUES (1);`,
      `ALTER TABLE ${table} ADD b text DEFAULT 'it''s'`,
    ];
    return {
      first: { component, migrations: migrations.slice(0, 1) },
      second: { component, migrations },
      rows: async () => (await database.query(`SELECT * FROM ${table}`)).rows,
    };
  };

  it('applies each version once, by itself or as printed', async () => {
    const { first, second, rows } = versions('once');
    await migrate(database, first);
    await pglite.exec(migrationSql(second));
    await pglite.exec(migrationSql(second));
    await migrate(database, second);
    expect(await rows()).toEqual([{ a: 1, b: "it's" }]);
  });

  it('applies nothing if one version fails', async () => {
    const { first, rows } = versions('broken');
    const broken = { ...first, migrations: [...first.migrations, 'SELECT 1/0'] };
    await expect(migrate(database, broken)).rejects.toThrow('division by zero');
    await expect(rows()).rejects.toThrow('does not exist');
  });

  it('accepts the tables of a later release, unless they are marked as incompatible', async () => {
    const { first, second } = versions('later');
    await migrate(database, second);
    await migrate(database, first);

    await database.query(
      `UPDATE nestjs_async.migrations SET compatible_from = 2 WHERE component = 'later'`,
    );
    await expect(migrate(database, first)).rejects.toThrow(/to version 2.*Upgrade nestjs-async/);
  });
});
