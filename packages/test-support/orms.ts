// Every supported ORM behind one interface. Each is loaded only when a test opens it.
import type { TransactionalAdapter } from '@nestjs-cls/transactional';
import type { PGlite } from '@electric-sql/pglite';
import type { EntityManager } from 'typeorm';
import type { PrismaHandle } from './prisma/client.js';

type Run = (handle: unknown) => Promise<unknown>;
type Rows = Record<string, unknown>[];
type Adapter = TransactionalAdapter<unknown, unknown, object>;

export interface Orm {
  /** The Pool, PGlite, DataSource, PrismaClient or Drizzle database. */
  client: unknown;
  /** The first argument of `trackTransaction`. */
  begin: (run: Run) => Promise<unknown>;
  /** The same, for a savepoint in the transaction of `handle`. */
  savepoint: (handle: unknown) => (run: Run) => Promise<unknown>;
  /** Through the ORM's own API, on a transaction's handle or else outside of any. */
  query: (text: string, handle?: unknown) => Promise<Rows>;
  /** A new adapter for ClsPluginTransactional. */
  adapter: () => Adapter;
  close: () => Promise<void>;
}

const POOL_SIZE = 5;

/** Hands the adapter its client directly, where an application would name a provider. */
const connected = (adapter: object, connection: unknown) =>
  Object.assign(adapter, { connectionToken: undefined, connection }) as unknown as Adapter;

interface Driver {
  query(text: string): Promise<{ rows: unknown[] }>;
}

async function between(driver: Driver, [open, keep, undo]: string[], run: Run) {
  await driver.query(open!);
  try {
    const result = await run(driver);
    await driver.query(keep!);
    return result;
  } catch (error) {
    await driver.query(undo!);
    throw error;
  }
}

let savepoints = 0;

function overDriver(client: Driver, begin: Orm['begin'], close: Orm['close']): Orm {
  const savepoint: Orm['savepoint'] = (handle) => (run) => {
    const name = `SAVEPOINT s${++savepoints}`;
    return between(handle as Driver, [name, `RELEASE ${name}`, `ROLLBACK TO ${name}`], run);
  };
  const adapter = (): Adapter => ({
    connection: client,
    optionsFactory: () => ({
      wrapWithTransaction: (_, work, set) => begin((tx) => (set(tx), work())),
      wrapWithNestedTransaction: (_, work, set, outer) =>
        savepoint(outer)((tx) => (set(tx), work())),
      getFallbackInstance: () => client,
    }),
  });
  const query: Orm['query'] = async (text, handle = client) =>
    (await (handle as Driver).query(text)).rows as Rows;
  return { client, begin, savepoint, query, adapter, close };
}

async function createPool(connectionString: string) {
  const { default: pg } = await import('pg');
  // Dropping the database may cut a connection that is still closing.
  return new pg.Pool({ connectionString, max: POOL_SIZE }).on('error', () => {});
}

export async function openPg(url: string): Promise<Orm> {
  const pool = await createPool(url);
  const begin = async (run: Run) => {
    const client = await pool.connect();
    return between(client, ['BEGIN', 'COMMIT', 'ROLLBACK'], run).finally(() => client.release());
  };
  return overDriver(pool, begin, () => pool.end());
}

/** For a `postgres://` or a `mysql://` URL. */
export async function openTypeOrm(url: string): Promise<Orm> {
  const { DataSource } = await import('typeorm');
  const { TransactionalAdapterTypeOrm } = await import('@nestjs-cls/transactional-adapter-typeorm');
  const type = url.startsWith('mysql') ? 'mariadb' : 'postgres';
  const source = await new DataSource({ type, url, poolSize: POOL_SIZE }).initialize();
  return {
    client: source,
    begin: (run) => source.transaction(run),
    savepoint: (handle) => (run) => (handle as EntityManager).transaction(run),
    query: (text, handle = source.manager) => (handle as EntityManager).query(text),
    adapter: () => connected(new TransactionalAdapterTypeOrm({ dataSourceToken: '' }), source),
    close: () => source.destroy(),
  };
}

async function openPrisma(url: string): Promise<Orm> {
  const { createPrismaClient } = await import('./prisma/client.js');
  const { TransactionalAdapterPrisma } = await import('@nestjs-cls/transactional-adapter-prisma');
  const prisma = createPrismaClient(url, POOL_SIZE);
  const options = { prismaInjectionToken: '', sqlFlavor: 'postgresql' } as const;
  return {
    client: prisma,
    begin: (run) => prisma.$transaction(run),
    savepoint: (handle) => (run) => (handle as PrismaHandle).$transaction(run),
    query: async (text, handle = prisma) => await (handle as PrismaHandle).$queryRawUnsafe(text),
    adapter: () => connected(new TransactionalAdapterPrisma(options), prisma),
    close: () => prisma.$disconnect(),
  };
}

interface Drizzle {
  transaction(run: Run): Promise<unknown>;
  execute(text: string): PromiseLike<{ rows: Rows }>;
}

async function overDrizzle(db: Drizzle, close: Orm['close']): Promise<Orm> {
  const { TransactionalAdapterDrizzleOrm: DrizzleAdapter } =
    await import('@nestjs-cls/transactional-adapter-drizzle-orm');
  // With the plugin's empty options, Drizzle sends PGlite a SET TRANSACTION that sets nothing.
  const options = {
    drizzleInstanceToken: '',
    defaultTxOptions: { isolationLevel: 'read committed' },
  };
  return {
    client: db,
    begin: (run) => db.transaction(run),
    savepoint: (handle) => (run) => (handle as Drizzle).transaction(run),
    query: async (text, handle = db) => (await (handle as Drizzle).execute(text)).rows,
    adapter: () => connected(new DrizzleAdapter(options), db),
    close,
  };
}

async function openDrizzle(url: string): Promise<Orm> {
  const { drizzle } = await import('drizzle-orm/node-postgres');
  const pool = await createPool(url);
  return overDrizzle(drizzle(pool), () => pool.end());
}

const leaveOpen = () => Promise.resolve();

/** Open each with the URL of `createDatabase()`. */
export const POSTGRES_ORMS = [
  { name: 'pg', open: openPg },
  { name: 'TypeORM', open: openTypeOrm },
  { name: 'Prisma', open: openPrisma },
  { name: 'Drizzle', open: openDrizzle },
];

/** The PGlite instance remains the caller's to close. */
export const PGLITE_ORMS = [
  {
    name: 'PGlite',
    open: (db: PGlite) => Promise.resolve(overDriver(db, (run) => db.transaction(run), leaveOpen)),
  },
  {
    name: 'Drizzle on PGlite',
    open: async (db: PGlite) =>
      overDrizzle((await import('drizzle-orm/pglite')).drizzle(db), leaveOpen),
  },
];

/** Open each with the URL of `useMariaDb()`. */
export const MARIADB_ORMS = [{ name: 'TypeORM', open: openTypeOrm }];
