import { randomUUID } from 'node:crypto';
import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { createDatabase, latch, until } from '@nestjs-async/test-support';
import { migrate, migrationSql, openDatabase, type Database } from './index.js';

const create = (schema: string) => `CREATE TABLE ${schema}.things (id int)`;
const schema = { component: 'test', migrations: [create] };

let scratch: Awaited<ReturnType<typeof createDatabase>>;
let admin: Database;
const cleanUps: (() => Promise<unknown>)[] = [];

async function open(config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: scratch.url, ...config }).on('error', () => {});
  const database = await openDatabase(pool, 'Test');
  cleanUps.push(() => database.close().then(() => pool.end()));
  return database;
}

beforeEach(async () => {
  Logger.overrideLogger(false);
  scratch = await createDatabase();
  cleanUps.push(scratch.drop);
  admin = await open();
});

afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

it('migrates once when nodes boot together, whatever the default isolation', async () => {
  const options = '-c default_transaction_isolation=serializable';
  const nodes = await Promise.all(Array.from({ length: 6 }, () => open({ options })));
  await Promise.all(nodes.map((node) => migrate(node, schema, 'billing')));
  const { rows } = await admin.query('SELECT component, version FROM billing.migrations');
  expect(rows).toEqual([{ component: 'test', version: 1 }]);
});

it('gives way to an open transaction, and holds up nobody behind it', async () => {
  await migrate(admin, schema, 'billing');
  const [isOpen, mayEnd] = [latch(), latch()];
  const long = admin.userTransaction(async (tx) => {
    await tx.query('INSERT INTO billing.things VALUES (1)');
    isOpen.open();
    await mayEnd.opened;
  });
  await isOpen.opened;

  const alter = (name: string) => `ALTER TABLE ${name}.things ADD note text`;
  const migration = migrate(await open(), { ...schema, migrations: [create, alter] }, 'billing');
  const waiting = `SELECT FROM pg_locks WHERE relation = 'billing.things'::regclass AND NOT granted`;
  await until(async () => (await admin.query(waiting)).rows.length > 0);
  await admin.query('INSERT INTO billing.things VALUES (2)');

  mayEnd.open();
  await Promise.all([long, migration]);
  expect((await admin.query('SELECT note FROM billing.things')).rows).toHaveLength(2);
});

it('boots a role without DDL rights once the printed SQL has been run', async () => {
  const role = `nestjs_async_${randomUUID().slice(0, 8)}`;
  await admin.query(`CREATE ROLE ${role}`);
  cleanUps.push(() => admin.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`));
  const limited = await open({ options: `-c role=${role}` });
  await expect(migrate(limited, schema, 'billing')).rejects.toThrow(/as a role that can.*billing/);

  await admin.user.query(migrationSql(schema, 'billing'));
  await admin.query(`GRANT USAGE ON SCHEMA billing TO ${role}`);
  await admin.query(`GRANT SELECT ON ALL TABLES IN SCHEMA billing TO ${role}`);
  await migrate(limited, schema, 'billing');
});

it('refuses a database that cannot hold every character', async () => {
  const url = new URL(scratch.url);
  url.pathname += '_latin';
  const name = url.pathname.slice(1);
  const client = new pg.Client(scratch.url);
  await client.connect();
  await client.query(`CREATE DATABASE ${name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0`);
  cleanUps.push(() => client.query(`DROP DATABASE ${name} WITH (FORCE)`).then(() => client.end()));

  const latin = await open({ connectionString: url.href });
  await expect(migrate(latin, schema, 'billing')).rejects.toThrow('encoding is LATIN1');
  await migrate(latin, { ...schema, anyEncoding: true }, 'billing');
});
