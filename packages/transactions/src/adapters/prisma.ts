import { inspect, types } from 'node:util';
import { hasMethods } from 'nestjs-async/internal';
import type { TransactionTracker } from '../transaction-adapter.js';
import type { TransactionSql } from '../transaction.js';
import { intercept, inUtc, sqlFrom, type OrmAdapter } from './support.js';

const SCOPE: unique symbol = Symbol.for('prisma.client.transaction.scope_context');

interface Client {
  $transaction(work: unknown, options?: unknown): Promise<unknown>;
  $extends(extension: unknown): Client;
  $queryRawUnsafe(text: string, ...values: unknown[]): PromiseLike<unknown>;
  /** Prisma has no public way to tell the database, nor to tell a savepoint from a transaction. */
  _activeProvider: string;
  /** The client that all extended ones inherit from. */
  _originalClient: object;
  /** Absent in the versions that have no savepoints. */
  [SCOPE]?: { scopeState: { stack: unknown[] } };
}

/** The client of a transaction lacks the methods that manage connections. */
const isHandle = (value: object): boolean =>
  hasMethods(value, '$queryRawUnsafe') && !hasMethods(value, '$connect');

/**
 * Every client is a proxy, and so are the mocks and the lazy providers that we must not wake. Only
 * `inspect` shows a proxy's target without running a trap. At this depth it prints just the class.
 */
const isProxyOfClient = (value: object): boolean =>
  types.isProxy(value) &&
  /\[PrismaClient\]/.test(inspect(value, { showProxy: true, customInspect: false, depth: 0 }));

export const prisma: OrmAdapter<Client, Client> = {
  isHandle,

  describe(tx) {
    const state = tx[SCOPE]?.scopeState;
    const raw = sqlFrom((text, values) => tx.$queryRawUnsafe(text, ...values));
    return {
      id: state ?? tx,
      parent: state && state.stack.length > 1 ? state : undefined,
      sql: tx._activeProvider.startsWith('postgres') ? raw : undefined,
      mysql: tx._activeProvider === 'mysql' ? raw : undefined,
      isActive: () => isActive(raw),
      utcOffset: inUtc,
    };
  },

  isOrm: (value) => hasMethods(value, '$transaction', '$extends'),
  isProvider: (value) =>
    isProxyOfClient(value) &&
    '_originalClient' in value &&
    hasMethods(value, '$transaction', '$extends'),
  ownerOf: (client) => client._originalClient,
  track,
};

function track(client: Client, tracker: TransactionTracker<Client>): Client {
  // The client of a transaction inherits this method, and calls it for a savepoint.
  intercept(client, '$transaction', (transaction, [work, options], self) => {
    // A list of queries runs no code of the application.
    if (typeof work !== 'function') return transaction(work, options);
    const outer = isHandle(self) ? self : undefined;
    return tracker.run((run) => transaction(run, options), work as (tx: Client) => unknown, outer);
  });
  // An extended client inherits from the first client, not from the one that it extends.
  intercept(client, '$extends', (extend, [extension]) => track(extend(extension), tracker));
  return client;
}

/** Prisma prepares each statement, and MySQL cannot prepare SAVEPOINT. */
async function isActive(mysql: TransactionSql): Promise<boolean> {
  // Only MariaDB runs what is in this comment.
  const { rows } = await mysql.query<{ active: string }>(
    "SELECT CONCAT('' /*M! , @@in_transaction */) AS active",
  );
  if (rows[0]!.active !== '') return rows[0]!.active === '1';
  // MySQL refuses this inside a transaction, with error 1568.
  return mysql.query('SET TRANSACTION READ WRITE').then(
    () => false,
    (error: Error) => error.message.includes('1568') || Promise.reject(error),
  );
}
