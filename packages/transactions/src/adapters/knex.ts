import { hasMethods } from 'nestjs-async/internal';
import type { HandleDescription, TransactionTracker } from '../transaction-adapter.js';
import { mysqlOn, type MysqlConnection } from './drivers.js';
import { intercept, peek, peekMethods, sqlFrom, type OrmAdapter } from './support.js';

interface PgConnection {
  query(text: string, values: unknown[]): Promise<{ rows: unknown }>;
}

interface Knex {
  /** `knex.transaction`, `transactionProvider` and `batchInsert` all call this one. */
  context: { transaction(work?: unknown, config?: unknown): PromiseLike<unknown> };
  client: { dialect: string; acquireConnection(): Promise<PgConnection & MysqlConnection> };
  isTransaction?: boolean;
  withUserParams(params: unknown): Knex;
}

export interface KnexTransaction extends Knex {
  parentTransaction?: KnexTransaction;
  /** It alone tells whether COMMIT has succeeded: `commit()` resolves either way. */
  executionPromise: Promise<unknown>;
  commit(value?: unknown): Promise<unknown>;
  rollback(error?: unknown): Promise<unknown>;
}

type Tracker = TransactionTracker<KnexTransaction>;

const isKnex = (value: object): boolean => hasMethods(value, 'transactionProvider', 'queryBuilder');

export function describeKnex(trx: KnexTransaction): HandleDescription {
  const { dialect } = trx.client;
  // `trx.raw` takes no `$1`, and passes its rows through the application's postProcessResponse.
  const raw = sqlFrom(async (text, values) => {
    const connection = await trx.client.acquireConnection();
    const sql = dialect === 'postgresql' ? connection : mysqlOn(connection);
    return (await sql.query(text, values)).rows;
  });
  return {
    id: trx,
    parent: trx.parentTransaction,
    sql: dialect === 'postgresql' ? raw : undefined,
    mysql: dialect === 'mysql' || dialect === 'mariadb' ? raw : undefined,
  };
}

export const knex: OrmAdapter<Knex, KnexTransaction> = {
  isHandle: (value) => isKnex(value) && (value as Knex).isTransaction === true,
  describe: describeKnex,

  watch(trx, tracker) {
    trackBegin(trx, tracker, trx);
    const rollback = trx.rollback.bind(trx);
    intercept(trx, 'rollback', (_, [error]) => tracker.rollback(trx, () => rollback(error)));
    intercept(trx, 'commit', async (commit, [value]) => {
      let answer: Promise<unknown> | undefined;
      const send = (): Promise<unknown> =>
        (answer = commit(value)).then(() => trx.executionPromise);
      // Knex resolves even if COMMIT fails, and so do we. A before-commit failure is thrown.
      await tracker
        .commit(trx, send, rollback)
        .catch((error: Error) => answer ?? Promise.reject(error));
      return answer;
    });
  },

  isOrm: (value) => isKnex(value) && !(value as Knex).isTransaction,
  isProvider: (value) =>
    typeof value === 'function' &&
    peekMethods(peek(value, 'context'), 'transaction', '_transaction', 'transactionProvider') &&
    !peek(value, 'isTransaction'),
  ownerOf: ({ context }) => context,
  track,
};

function track(orm: Knex, tracker: Tracker): Knex {
  trackBegin(orm, tracker);
  intercept(orm, 'withUserParams', (clone, [params]) => track(clone(params), tracker));
  return orm;
}

function trackBegin({ context }: Knex, tracker: Tracker, outer?: KnexTransaction): void {
  intercept(context, 'transaction', (transaction, [work, config]) => {
    if (typeof work !== 'function') {
      return tracker.begin(() => transaction(work, config) as Promise<KnexTransaction>, outer);
    }
    const untilItEnds = (trx: KnexTransaction): unknown => {
      const result = (work as (trx: KnexTransaction) => unknown)(trx);
      // A callback that returns no promise calls commit or rollback itself.
      return hasMethods(result, 'then') ? result : trx.executionPromise;
    };
    let begun: PromiseLike<unknown> | undefined;
    const ended = tracker.run(
      (run) => (begun = transaction(run, config)).then((result) => result),
      untilItEnds,
      outer,
    );
    // Knex's result is more than a promise: it has `on` and `asCallback`. It now waits for our end.
    return begun ? Object.assign(begun, { _promise: ended }) : ended;
  });
}
