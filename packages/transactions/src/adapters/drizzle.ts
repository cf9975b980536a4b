import { AsyncConfigurationError } from 'nestjs-async';
import { hasMethods, processWide } from 'nestjs-async/internal';
import { DRIVERS } from './drivers.js';
import { intercept, inUtc, peek, peekMethods, sqlFrom, type OrmAdapter } from './support.js';

/** A database, a transaction or a savepoint. */
interface Drizzle {
  transaction(work: (tx: Drizzle) => unknown, config?: unknown): Promise<unknown>;
  session: {
    client?: object;
    prepareQuery(query: { sql: string; params: unknown[] }): { execute(): Promise<unknown> };
  };
  dialect: object;
  nestedIndex?: number;
  /** On SQLite. */
  resultKind?: 'sync' | 'async';
}

const ENTITY_KIND = Symbol.for('drizzle:entityKind');

/** On postgres.js, a savepoint has nothing in common with the transaction around it. */
const parents = processWide('drizzle-parents', () => new WeakMap<Drizzle, Drizzle>());

const dialectOf = ({ dialect }: Partial<Drizzle>): unknown =>
  dialect?.constructor && Reflect.get(dialect.constructor, ENTITY_KIND);

const isDrizzle = (value: object): boolean =>
  hasMethods(value, 'transaction') && !!dialectOf(value);

export const drizzle: OrmAdapter<Drizzle, Drizzle> = {
  isHandle: (value) => isDrizzle(value) && hasMethods(value, 'rollback'),

  describe(tx) {
    refuseSynchronous(tx);
    // The session is no scope's id, so a savepoint of an unknown transaction is refused.
    const parent = parents.get(tx) ?? (tx.nestedIndex ? tx.session : undefined);
    const raw = sqlFrom((text, values) => queryOn(tx, text, values));
    const dialect = dialectOf(tx);
    return {
      id: tx,
      parent,
      sql: dialect === 'PgDialect' ? raw : undefined,
      mysql: dialect === 'MySqlDialect' || dialect === 'SingleStoreDialect' ? raw : undefined,
      utcOffset: inUtc,
    };
  },

  watch(tx, tracker) {
    intercept(tx, 'transaction', (savepoint, [work, config]) =>
      tracker.run(
        (run) => savepoint((inner) => (parents.set(inner, tx), run(inner)), config),
        work,
        tx,
      ),
    );
  },

  isOrm: (value) => isDrizzle(value) && !hasMethods(value, 'rollback'),

  // By its parts, since `withReplicas` gives a plain object.
  isProvider: (value) =>
    ['dialect', 'session'].every((part) => peek(value, part, 'constructor', ENTITY_KIND)) &&
    peekMethods(value, 'transaction', 'select') &&
    !peekMethods(value, 'rollback') &&
    peek(value, 'resultKind') !== 'sync',

  track(db, tracker) {
    refuseSynchronous(db);
    intercept(db, 'transaction', (transaction, [work, config]) =>
      tracker.run((run) => transaction(run, config), work),
    );
  },
};

function refuseSynchronous({ resultKind }: Drizzle): void {
  if (resultKind !== 'sync') return;
  throw new AsyncConfigurationError(
    'Drizzle on a synchronous SQLite driver, such as sql.js or better-sqlite3, commits as soon ' +
      'as the callback returns, before any awaited work. Use an asynchronous driver such as libSQL, ' +
      'or leave these transactions untracked and emit their events afterwards.',
  );
}

async function queryOn(tx: Drizzle, sql: string, params: unknown[]): Promise<unknown> {
  // The driver comes first: Drizzle leaves dates as text, and prints parameters in its errors.
  const { client } = tx.session;
  const driver = client && DRIVERS.find((adapter) => adapter.isHandle(client))?.describe(client);
  const raw = driver?.sql ?? driver?.mysql;
  if (raw) return (await raw.query(sql, params)).rows;
  const result = await tx.session.prepareQuery({ sql, params }).execute();
  if (!Array.isArray(result)) return (result as { rows?: unknown }).rows;
  return dialectOf(tx) === 'MySqlDialect' ? (result[0] as unknown) : result;
}
