import type { TransactionalAdapter } from '@nestjs-cls/transactional';

export type Run = (handle: unknown) => Promise<unknown>;
export type Rows = Record<string, unknown>[];
export type Adapter = TransactionalAdapter<unknown, unknown, object>;

export type Hook = () => unknown;

export interface Order {
  id: number;
  code: number;
}

export interface ManualTransaction {
  handle: object;
  commit: () => Promise<unknown>;
  rollback: () => Promise<unknown>;
  savepoint: () => Promise<ManualTransaction>;
}

export interface Orm {
  /** What `trackTransactionsOf` takes, or else the pool of pg or mysql2. */
  client: unknown;
  /** The first argument of `trackTransaction`. */
  begin: (run: Run) => Promise<unknown>;
  /** The same, for a savepoint in the transaction of `handle`. */
  savepoint: (handle: unknown) => (run: Run) => Promise<unknown>;
  /** Begins a transaction with no callback, if the library has those. */
  beginManually?: () => Promise<ManualTransaction>;
  /**
   * Saves an order as an entity, and calls `hook` from the library's hook after the INSERT. With no
   * handle, the library opens a transaction by itself.
   */
  saveEntity?: (order: Order, hook: Hook, handle?: unknown) => Promise<unknown>;
  /** Through the ORM's own API, on a transaction's handle or else outside of any. */
  query: (text: string, handle?: unknown) => Promise<Rows>;
  /** A new adapter for ClsPluginTransactional. */
  adapter: () => Adapter;
  close: () => Promise<void>;
}

export const POOL_SIZE = 5;

export const isMysql = (url: string) => url.startsWith('mysql');

/** Hands the adapter its client directly, where an application would name a provider. */
export const connected = (adapter: object, connection: unknown) =>
  Object.assign(adapter, { connectionToken: undefined, connection }) as unknown as Adapter;

export async function between(
  send: (text: string) => Promise<unknown>,
  [open, keep, undo]: string[],
  work: () => Promise<unknown>,
) {
  await send(open!);
  try {
    const result = await work();
    await send(keep!);
    return result;
  } catch (error) {
    await send(undo!);
    throw error;
  }
}

let savepoints = 0;

/** Fills in savepoints as plain SQL, and a plain adapter, for a library that has neither. */
export function complete(parts: Omit<Orm, 'savepoint' | 'adapter'> & Partial<Orm>): Orm {
  const { client, begin, query } = parts;
  const inSql: Orm['savepoint'] = (handle) => (run) => {
    const name = `SAVEPOINT s${++savepoints}`;
    const statements = [name, `RELEASE ${name}`, `ROLLBACK TO ${name}`];
    return between(
      (text) => query(text, handle),
      statements,
      () => run(handle),
    );
  };
  const savepoint = parts.savepoint ?? inSql;
  const adapter = (): Adapter => ({
    connection: client,
    optionsFactory: () => ({
      wrapWithTransaction: (_, work, set) => begin((tx) => (set(tx), work())),
      wrapWithNestedTransaction: (_, work, set, outer) =>
        savepoint(outer)((tx) => (set(tx), work())),
      getFallbackInstance: () => client,
    }),
  });
  return { adapter, ...parts, savepoint };
}
