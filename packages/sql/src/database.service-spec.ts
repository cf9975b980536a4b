import { randomUUID } from 'node:crypto';
import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { createDatabase } from '@nestjs-async/test-support';
import { migrate, migrationSql, openDatabase, type Database, type Queryable } from './index.js';

const schema = { component: 'test', migrations: ['CREATE TABLE nestjs_async.things (id int)'] };

let scratch: Awaited<ReturnType<typeof createDatabase>>;
let admin: Database;
const opened: Database[] = [];

async function open(url = scratch.url) {
  opened.push(await openDatabase(url, 'Test'));
  return opened.at(-1)!;
}

async function pidOf(sql: Queryable) {
  return (await sql.query<{ pid: number }>('SELECT pg_backend_pid() AS pid')).rows[0]!.pid;
}

beforeEach(async () => {
  Logger.overrideLogger(false);
  scratch = await createDatabase();
  admin = await open();
});

afterEach(async () => {
  jest.useRealTimers();
  await Promise.all(opened.splice(0).map((database) => database.close()));
  await scratch.drop();
});

it('fails a COMMIT that became a ROLLBACK', async () => {
  const swallowing = admin.transaction((tx) => tx.query('SELECT 1/0').catch(() => {}));
  await expect(swallowing).rejects.toThrow('PostgreSQL rolled the transaction back');
});

it("leaves the application's pool open", async () => {
  await (await openDatabase(admin.driver, 'Test')).close();
  expect(await pidOf(admin)).toBeGreaterThan(0);
});

it('migrates once when nodes boot together, whatever the default isolation', async () => {
  const name = new URL(scratch.url).pathname.slice(1);
  await admin.query(`ALTER DATABASE ${name} SET default_transaction_isolation = 'serializable'`);
  const nodes = await Promise.all(Array.from({ length: 6 }, () => open()));
  await Promise.all(nodes.map((node) => migrate(node, schema)));
  const { rows } = await admin.query('SELECT component, version FROM nestjs_async.migrations');
  expect(rows).toEqual([{ component: 'test', version: 1 }]);
});

it('boots a role without DDL rights once the printed SQL has been run', async () => {
  const role = `nestjs_async_${randomUUID().slice(0, 8)}`;
  await admin.query(`CREATE ROLE ${role}`);
  const pool = new pg.Pool({ connectionString: scratch.url, options: `-c role=${role}` });
  try {
    const limited = await openDatabase(pool, 'Test');
    await expect(migrate(limited, schema)).rejects.toThrow('Start the application once as a role');

    await admin.query(migrationSql(schema));
    await admin.query(`GRANT USAGE ON SCHEMA nestjs_async TO ${role}`);
    await admin.query(`GRANT SELECT ON ALL TABLES IN SCHEMA nestjs_async TO ${role}`);
    await migrate(limited, schema);
  } finally {
    await pool.on('error', () => {}).end();
    await admin.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`);
  }
});
