import { hasMethods } from 'nestjs-async/internal';
import type { TransactionTracker } from '../transaction-adapter.js';
import { intercept, peek, sqlFrom, type Method, type OrmAdapter } from './support.js';

interface DataSource {
  options: { type: string };
  manager: EntityManager;
  createQueryRunner(...args: unknown[]): QueryRunner;
  createEntityManager(...args: unknown[]): EntityManager;
}

interface EntityManager {
  queryRunner?: QueryRunner;
  /** An isolation level may come before the callback. */
  transaction(...args: unknown[]): Promise<unknown>;
}

interface QueryRunner {
  dataSource?: DataSource;
  /** The name of `dataSource` before TypeORM 1.0. */
  connection: DataSource;
  manager: EntityManager;
  broadcaster: Broadcaster;
  isReleased: boolean;
  isTransactionActive: boolean;
  transactionDepth: number;
  query(text: string, values: unknown[], isStructured: true): Promise<{ records: unknown }>;
  startTransaction(...args: unknown[]): Promise<void>;
  commitTransaction(): Promise<void>;
  rollbackTransaction(): Promise<void>;
  release(): Promise<void>;
}

/** It calls the entity listeners and the subscribers. */
interface Broadcaster {
  queryRunner: QueryRunner;
}

type Handle = EntityManager | QueryRunner;
type Work = (handle: Handle) => unknown;
type Tracker = TransactionTracker<Handle>;

const runnerOf = (handle: Handle): QueryRunner | undefined =>
  'startTransaction' in handle ? handle : handle.queryRunner;

export const typeOrm: OrmAdapter<DataSource, Handle> = {
  isHandle: (value) =>
    hasMethods(runnerOf(value as Handle), 'startTransaction', 'commitTransaction'),

  describe(handle) {
    const runner = runnerOf(handle)!;
    const { type } = (runner.dataSource ?? runner.connection).options;
    // The plain result has another shape for UPDATE and DELETE.
    const raw = sqlFrom(async (text, values) => (await runner.query(text, values, true)).records);
    return {
      id: runner,
      parent: runner.transactionDepth > 1 ? runner : undefined,
      sql: type === 'postgres' ? raw : undefined,
      mysql: type === 'mysql' || type === 'mariadb' ? raw : undefined,
      needsRelease: true,
    };
  },

  watch(handle, tracker) {
    const runner = runnerOf(handle)!;
    trackManager(runner.manager, tracker);
    trackBegin(runner, tracker);
    trackEnd(runner, tracker);
    trackHooks(runner.broadcaster, tracker);
  },

  isOrm: (value) => hasMethods(value, 'createQueryRunner', 'createEntityManager'),

  isProvider: (value) =>
    peek(value, '@instanceof') === Symbol.for('DataSource') &&
    peek(value, 'driver', 'transactionSupport') !== 'none' &&
    Array.isArray(peek(value, 'subscribers')),

  track(source, tracker) {
    trackManager(source.manager, tracker);
    intercept(source, 'createEntityManager', (create, args) =>
      trackManager(create(...args), tracker),
    );
    intercept(source, 'createQueryRunner', (create, args) => trackBegin(create(...args), tracker));
  },
};

function trackManager(manager: EntityManager, tracker: Tracker): EntityManager {
  intercept(manager, 'transaction', (transaction, args, self) => {
    const work = args.find((arg) => typeof arg === 'function') as Work | undefined;
    if (!work) return transaction(...args);
    const begin = (run: Work): Promise<unknown> =>
      transaction(...args.map((arg) => (arg === work ? run : arg)));
    return tracker.run(begin, work, self.queryRunner);
  });
  return manager;
}

function trackBegin(runner: QueryRunner, tracker: Tracker): QueryRunner {
  intercept(runner, 'startTransaction', async (start, args) => {
    await tracker.begin(() => start(...args).then(() => runner.manager), runner);
  });
  return runner;
}

function trackEnd(runner: QueryRunner, tracker: Tracker): void {
  const rollback = runner.rollbackTransaction.bind(runner);
  intercept(runner, 'rollbackTransaction', () => tracker.rollback(runner, rollback));
  intercept(runner, 'commitTransaction', (commit) => {
    // An afterTransactionCommit subscriber can fail after a successful COMMIT.
    const noteCommit = (): void => void (runner.isTransactionActive || tracker.committed(runner));
    return tracker.commit(runner, () => commit().finally(noteCommit), rollback);
  });
  intercept(runner, 'release', async (release) => {
    await release();
    // SQLite has one query runner, which is never released.
    if (runner.isReleased) await tracker.released(runner);
  });
}

const ENTITY_EVENT =
  /^broadcast(Load|(Before|After)(Insert|Update|Remove|SoftRemove|Recover))Event$/;

/** For each prototype of a broadcaster, and for the result itself, the one with tracked hooks. */
const hookPrototypes = new WeakMap<object, object>();

/**
 * `save()` and `remove()` open a transaction by themselves, with no callback for its hooks to run
 * in. Each transaction has a new broadcaster, so its many methods are replaced in one step.
 */
function trackHooks(broadcaster: Broadcaster, tracker: Tracker): void {
  const base = Object.getPrototypeOf(broadcaster) as Record<string, Method>;
  let tracked = hookPrototypes.get(base) as typeof base | undefined;
  if (!tracked) {
    tracked = Object.create(base) as typeof base;
    for (const key of Object.getOwnPropertyNames(base).filter((name) => ENTITY_EVENT.test(name))) {
      tracked[key] = function (this: Broadcaster, ...args) {
        return tracker.within(this.queryRunner, () => base[key]!.apply(this, args));
      };
    }
    hookPrototypes.set(base, tracked).set(tracked, tracked);
  }
  Object.setPrototypeOf(broadcaster, tracked);
}
