import { checkPeer } from 'nestjs-async/internal';
import { isPGlite, parseDatabase, type DatabaseSource } from './database-source.js';
import type { Database } from './database.js';
import { PGliteDatabase } from './pglite-database.js';
import { createPool } from './postgres/pools.js';
import { PostgresDatabase } from './postgres/postgres-database.js';

interface Shared {
  readonly opening: Promise<Database>;
  users: number;
}

const sharedBySource = new Map<DatabaseSource, Shared>();

/** Connects on first use. All who open one source share it. `neededBy` names the module in errors. */
export async function openDatabase(given: DatabaseSource, neededBy: string): Promise<Database> {
  const source = parseDatabase(given, `The database of ${neededBy}`);
  const shared = sharedBySource.get(source) ?? { opening: open(source, neededBy), users: 0 };
  sharedBySource.set(source, shared);
  shared.users++;

  const database = await shared.opening.catch((error: unknown) => {
    sharedBySource.delete(source);
    throw error;
  });
  let released: Promise<void> | undefined;
  const release = async (): Promise<void> => {
    if (--shared.users > 0) return;
    sharedBySource.delete(source);
    await database.close();
  };
  return {
    isSingleProcess: database.isSingleProcess,
    reserved: database.reserved,
    peek: database.peek,
    user: database.user,
    query: database.query.bind(database),
    transaction: database.transaction.bind(database),
    userTransaction: database.userTransaction.bind(database),
    listen: database.listen.bind(database),
    close: () => (released ??= release()),
  };
}

async function open(source: DatabaseSource, neededBy: string): Promise<Database> {
  checkPeer(neededBy, isPGlite(source) ? '@electric-sql/pglite' : 'pg');
  if (isPGlite(source)) return new PGliteDatabase(source);
  if (typeof source !== 'string') return new PostgresDatabase(source, { isOurs: false });
  return new PostgresDatabase(await createPool(source, neededBy), { isOurs: true });
}
