import { types } from 'node:util';
import { hasMethods } from 'nestjs-async/internal';
import type { TransactionAdapter } from '../transaction-adapter.js';
import type { TransactionSql } from '../transaction.js';
import { intercept, inUtc, peek, peekMethods, sqlFrom, type OrmAdapter } from './support.js';

interface PgClient extends TransactionSql {
  readyForQuery?: boolean;
  pipeline?: boolean;
  /** Only in recent versions. 'T' is a transaction with no error. */
  getTransactionStatus?(): string | null;
}

const pg: TransactionAdapter<never, PgClient> = {
  isHandle: (value) => hasMethods(value, 'query', 'escapeLiteral'),
  describe: (client) => ({
    id: client,
    sql: client,
    // An ORM on top of pg cannot use this: it may hold a statement that pg has not yet seen.
    isHealthy: () =>
      client.readyForQuery === true && !client.pipeline && client.getTransactionStatus?.() === 'T',
  }),
};

interface Pglite {
  transaction(work: (tx: TransactionSql) => unknown): Promise<unknown>;
}

interface PgliteTransaction extends TransactionSql {
  rollback?: () => Promise<void>;
}

const pglite: OrmAdapter<Pglite, PgliteTransaction> = {
  isHandle: (value) => hasMethods(value, 'query', 'exec', 'sql'),
  describe: (tx) => ({ id: tx, sql: tx, utcOffset: inUtc }),
  watch(tx, tracker) {
    if (!tx.rollback) return;
    intercept(tx as Required<PgliteTransaction>, 'rollback', (rollback) =>
      tracker.rollback(tx, rollback),
    );
  },
  isOrm: (value) => hasMethods(value, 'transaction', 'exec', 'sql'),
  isProvider: (value) =>
    peekMethods(value, 'transaction', 'sql', 'execProtocolRaw', '_runExclusiveTransaction') &&
    types.isPromise(peek(value, 'waitReady')),
  track(db, tracker) {
    intercept(db, 'transaction', (transaction, [work]) => tracker.run(transaction, work));
  },
};

/** The callback comes last, after the options of `begin` or the name of a savepoint. */
type PostgresJsBegin = (...args: unknown[]) => Promise<unknown>;

interface PostgresJs {
  unsafe(text: string, values: unknown[]): PromiseLike<unknown>;
  begin: PostgresJsBegin;
  savepoint: PostgresJsBegin;
}

/** postgres.js makes a new function for each savepoint, with no way back to the one around it. */
const parents = new WeakMap<PostgresJs, PostgresJs>();

function postgresJsWork(args: unknown[]): (sql: PostgresJs) => unknown {
  return (sql) => {
    const result = (args.at(-1) as (sql: PostgresJs) => unknown)(sql);
    return Array.isArray(result) ? Promise.all(result) : result;
  };
}

const postgresJs: OrmAdapter<PostgresJs, PostgresJs> = {
  isHandle: (value) => hasMethods(value, 'unsafe', 'savepoint'),
  describe: (sql) => ({
    id: sql,
    parent: parents.get(sql),
    sql: sqlFrom((text, values) => sql.unsafe(text, values)),
    utcOffset: inUtc,
  }),
  watch(sql, tracker) {
    intercept(sql, 'savepoint', (savepoint, args) => {
      // As a template tag it runs one statement, and no code of the application.
      if (Array.isArray(args[0])) return savepoint(...args);
      return tracker.run(
        (run) =>
          savepoint(
            ...args.slice(0, -1),
            (inner: PostgresJs) => (parents.set(inner, sql), run(inner)),
          ),
        postgresJsWork(args),
        sql,
      );
    });
  },
  isOrm: (value) => hasMethods(value, 'unsafe', 'begin'),
  isProvider: (value) =>
    typeof value === 'function' &&
    peekMethods(value, 'unsafe', 'begin', 'PostgresError') &&
    !!peek(value, 'options', 'shared'),
  track(sql, tracker) {
    intercept(sql, 'begin', (begin, args) =>
      tracker.run((run) => begin(...args.slice(0, -1), run), postgresJsWork(args)),
    );
  },
};

/** A connection of mysql, mysql2 or mariadb, in its callback form. */
export interface MysqlConnection {
  config?: { queryFormat?: unknown };
  escape(value: unknown): string;
  query(
    options: object,
    values: unknown[],
    done: (error: Error | null, result: unknown) => void,
  ): void;
}

/** It takes `?` and gives rows as plain objects, whatever the options of the application's pool. */
export function mysqlOn(connection: MysqlConnection): TransactionSql {
  return sqlFrom((text, values) => {
    // A `queryFormat` replaces the driver's own handling of `?`.
    const sql = connection.config?.queryFormat
      ? text.replaceAll('?', (mark) => (values.length ? connection.escape(values.shift()) : mark))
      : text;
    return new Promise((resolve, reject) =>
      connection.query({ sql, rowsAsArray: false, nestTables: false }, values, (error, result) =>
        error ? reject(error) : resolve(result),
      ),
    );
  });
}

interface Mysql2Connection {
  /** What the promise API wraps. A pool makes a new wrapper each time that it lends it. */
  connection: MysqlConnection;
}

const mysql2: TransactionAdapter<never, Mysql2Connection> = {
  isHandle: (value) => hasMethods(value, 'beginTransaction', 'execute') && 'connection' in value,
  describe: ({ connection }) => ({ id: connection, mysql: mysqlOn(connection) }),
};

export const DRIVERS: readonly TransactionAdapter[] = [pg, pglite, postgresJs, mysql2];
