import { hasMethods } from 'nestjs-async/internal';
import type { TransactionTracker } from '../transaction-adapter.js';
import { intercept, peek, peekMethods, sqlFrom, type OrmAdapter } from './support.js';

type Work = (transaction: Transaction) => unknown;

type Options = { transaction?: unknown } | undefined;

interface Model {
  runHooks(...args: unknown[]): unknown;
}

interface Sequelize {
  modelManager: { models: Model[]; addModel(model: Model): unknown };
  options: { timezone: string };
  getDialect(): string;
  query(text: string, options: object): Promise<[unknown]>;
  transaction(options?: Work | { transaction?: Transaction | null }, work?: Work): Promise<unknown>;
}

interface Transaction {
  sequelize: Sequelize;
  parent?: Transaction | null;
  name: string;
  /** Its length numbers the next savepoint. */
  savepoints: unknown[];
  finished?: 'commit' | 'rollback';
  commit(): Promise<void>;
  rollback(): Promise<void>;
  /** Called when COMMIT or ROLLBACK has succeeded. */
  cleanup(): void;
}

/** These override the application's defaults for queries. Our parameters may hold secrets. */
const RAW = {
  type: 'RAW',
  raw: true,
  plain: false,
  nest: false,
  logging: false,
  retry: { max: 0 },
  // `prependSearchPath` would add a second command, which a statement with parameters cannot have.
  supportsSearchPath: false,
};

const isHandle = (value: unknown): value is Transaction =>
  hasMethods(value, 'commit', 'afterCommit') && 'sequelize' in (value as object);

export const sequelize: OrmAdapter<Sequelize, Transaction> = {
  isHandle,

  describe(transaction) {
    const orm = transaction.sequelize;
    const dialect = orm.getDialect();
    const query = async (text: string, parameters: object): Promise<unknown> =>
      (await orm.query(text, { ...RAW, ...parameters, transaction }))[0];
    // With `bind`, a dollar sign that starts no parameter must be doubled.
    const sql = sqlFrom((text, bind) => query(text.replace(/\B\$(?!\d)/g, '$$$$'), { bind }));
    const mysql = sqlFrom((text, replacements) => query(text, { replacements }));
    return {
      id: transaction,
      parent: transaction.parent ?? undefined,
      sql: dialect === 'postgres' ? sql : undefined,
      mysql: dialect === 'mysql' || dialect === 'mariadb' ? mysql : undefined,
      utcOffset: (date) => offsetIn(orm.options.timezone, date),
    };
  },

  watch(transaction, tracker) {
    // Sequelize 6 repeats savepoint names at each depth, and renames a savepoint when another opens
    // in it. It would then roll back to the wrong one, and keep rows that count as rolled back.
    const { name, parent } = transaction;
    if (parent) transaction.savepoints = parent.savepoints;
    const original = transaction.rollback.bind(transaction);
    const rollback = (): Promise<void> => ((transaction.name = name), original());
    intercept(transaction, 'rollback', () => tracker.rollback(transaction, rollback));
    intercept(transaction, 'commit', (commit) => tracker.commit(transaction, commit, rollback));
    // `commit()` also rejects if an afterCommit hook fails.
    intercept(transaction, 'cleanup', (cleanup) => {
      if (transaction.finished === 'commit') tracker.committed(transaction);
      cleanup();
    });
  },

  isOrm: (value) => hasMethods(value, 'transaction', 'getDialect', 'getQueryInterface'),

  isProvider: (value) =>
    peek(value, 'modelManager', 'sequelize') === value && peekMethods(value, 'getQueryInterface'),

  track(orm, tracker) {
    for (const model of orm.modelManager.models) trackHooks(model, tracker);
    intercept(orm.modelManager, 'addModel', (add, [model]) => add(trackHooks(model, tracker)));
    intercept(orm, 'transaction', (transaction, [first, second]) => {
      const [options, work] = typeof first === 'function' ? [undefined, first] : [first, second];
      const outer = options?.transaction ?? undefined;
      return work
        ? tracker.run((run) => transaction(options, run), work, outer)
        : tracker.begin(() => transaction(options) as Promise<Transaction>, outer);
    });
  },
};

/** `findOrCreate` opens a transaction by itself, which its hooks know only from their options. */
function trackHooks(model: Model, tracker: TransactionTracker<Transaction>): Model {
  intercept(model, 'runHooks', (run, args) => {
    // The options come last, except that `validationFailed` has its error after them.
    const transaction = (args.at(args[0] === 'validationFailed' ? -2 : -1) as Options)?.transaction;
    return isHandle(transaction) ? tracker.within(transaction, () => run(...args)) : run(...args);
  });
  return model;
}

const formats = new Map<string, Intl.DateTimeFormat>();

/** The zone is an offset such as '+09:00', or a name such as 'Asia/Seoul'. */
function offsetIn(timeZone: string, date: Date): number {
  let text = timeZone;
  if (!/^[+-]/.test(timeZone)) {
    const format =
      formats.get(timeZone) ??
      new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' });
    formats.set(timeZone, format);
    text = format.format(date);
  }
  const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):?(\d\d)?/.exec(text) ?? [];
  return (sign === '-' ? -1 : 1) * (Number(hours) * 60 + Number(minutes));
}
