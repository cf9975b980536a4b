import type { PGlite } from '@electric-sql/pglite';
import { between, complete, POOL_SIZE, type Run } from './orm.js';

export async function pgPool(connectionString: string) {
  const { default: pg } = await import('pg');
  // Dropping the database may cut a connection that is still closing.
  return new pg.Pool({ connectionString, max: POOL_SIZE }).on('error', () => {});
}

export async function mysqlPool(uri: string, options: object = {}) {
  return (await import('mysql2/promise')).createPool({
    uri,
    connectionLimit: POOL_SIZE,
    ...options,
  });
}

export async function postgresJs(url: string, options: object = {}) {
  return (await import('postgres')).default(url, {
    max: POOL_SIZE,
    onnotice: () => {},
    ...options,
  });
}

const beginOn = (connect: () => Promise<unknown>) => async (run: Run) => {
  const client = await connect();
  const ending = between(
    (text) => client.query(text),
    ['BEGIN', 'COMMIT', 'ROLLBACK'],
    () => run(client),
  );
  return ending.finally(() => client.release());
};

export async function openPg(url: string) {
  const client = await pgPool(url);
  return complete({
    client,
    begin: beginOn(() => client.connect()),
    query: async (text, handle = client) => (await handle.query(text)).rows,
    close: () => client.end(),
  });
}

export async function openMysql2(url: string, options?: object) {
  const client = await mysqlPool(url, options);
  return complete({
    client,
    begin: beginOn(() => client.getConnection()),
    query: async (text, handle = client) => (await handle.query(text))[0],
    close: () => client.end(),
  });
}

export async function openPostgresJs(url: string, options?: object) {
  const client = await postgresJs(url, options);
  return complete({
    client,
    begin: (run) => client.begin(run),
    savepoint: (handle) => (run) => handle.savepoint(run),
    query: async (text, handle = client) => [...(await handle.unsafe(text))],
    close: () => client.end(),
  });
}

export async function openPglite(client: PGlite) {
  return complete({
    client,
    begin: (run) => client.transaction(run),
    query: async (text, handle = client) => (await handle.query(text)).rows,
    close: async () => {},
  });
}
