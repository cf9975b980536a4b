import { isPGlite, parseDatabase } from './database-source.js';
import type { DatabaseSource, PGliteLike, PgPool, Queryable } from './database-source.js';
import { createPool } from './pool.js';

export interface Database extends Queryable {
  readonly kind: 'postgres' | 'pglite';
  readonly driver: PgPool | PGliteLike;
  /** Resolves only if `work` was committed. `tx` is the driver's own client. */
  transaction<Result>(work: (tx: Queryable) => Promise<Result>): Promise<Result>;
  /** Closes a pool that was opened from a URL, and leaves the application's own alone. */
  close(): Promise<void>;
}

/** Connects on first use. `neededBy` names the module in errors and logs. */
export async function openDatabase(given: DatabaseSource, neededBy: string): Promise<Database> {
  const source = parseDatabase(given, `The database of ${neededBy}`);
  if (isPGlite(source)) return overPGlite(source);
  if (typeof source !== 'string') return overPool(source);

  const pool = await createPool(source, neededBy);
  let closed: Promise<void> | undefined;
  return { ...overPool(pool), close: () => (closed ??= pool.end()) };
}

function rolledBack(cause?: unknown): Error {
  return new Error(
    'PostgreSQL rolled the transaction back, because one of its statements had failed. ' +
      'Let that error through, or run the statement in a savepoint.',
    { cause },
  );
}

function overPool(pool: PgPool): Database {
  return {
    kind: 'postgres',
    driver: pool,
    query: (text, values) => (pool as Queryable).query(text, values),
    close: () => Promise.resolve(),

    async transaction(work) {
      const client = await pool.connect();
      let isBroken = false;
      // The pool does not listen to a client that is checked out, and an unheard error is fatal.
      const markBroken = (): void => void (isBroken = true);
      client.on('error', markBroken);
      try {
        await client.query('BEGIN');
        const result = await work(client as Queryable);
        const { command } = await client.query('COMMIT');
        if (command === 'ROLLBACK') throw rolledBack();
        return result;
      } catch (error) {
        await client.query('ROLLBACK').catch(markBroken);
        throw error;
      } finally {
        client.release(isBroken);
        if (!isBroken) client.off('error', markBroken);
      }
    },
  };
}

function overPGlite(pglite: PGliteLike): Database {
  return {
    kind: 'pglite',
    driver: pglite,
    query: (text, values) => (pglite as Queryable).query(text, values),
    close: () => Promise.resolve(),

    transaction: (work) =>
      pglite.transaction(async (tx) => {
        const result = await work(tx as Queryable);
        // PGlite keeps the answer to its COMMIT to itself. An aborted transaction refuses this.
        await tx.query('SELECT 1').catch((cause: unknown) => Promise.reject(rolledBack(cause)));
        return result;
      }),
  };
}
