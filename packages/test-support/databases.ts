import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { createDatabase, MARIADB_URL } from './services.js';
import { openMysql2, openPg, type Orm } from './orms.js';
import { POSTGRES_TABLE } from './shop.js';

async function runOnce(opening: Promise<Orm>, statement: string) {
  const orm = await opening;
  await orm.query(statement).finally(() => orm.close());
}

/** A database with the table `orders`, for the enclosing suite. Returns a getter of its URL. */
export function usePostgres() {
  let database: Awaited<ReturnType<typeof createDatabase>>;
  beforeAll(async () => {
    database = await createDatabase();
    await runOnce(openPg(database.url), POSTGRES_TABLE);
  });
  afterAll(() => database.drop());
  return () => database.url;
}

export function useMariaDb() {
  const name = `nestjs_async_${randomUUID().replaceAll('-', '')}`;
  const url = new URL(MARIADB_URL);
  url.pathname = name;
  beforeAll(async () => {
    await runOnce(openMysql2(MARIADB_URL), `CREATE DATABASE ${name}`);
    await runOnce(openMysql2(url.href), 'CREATE TABLE orders (id int PRIMARY KEY, code int)');
  });
  afterAll(() => runOnce(openMysql2(MARIADB_URL), `DROP DATABASE ${name}`));
  return () => url.href;
}
