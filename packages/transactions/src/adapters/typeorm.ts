import { hasMethods, processWide } from 'nestjs-async/internal';
import { hiddenField } from '../hidden-field.js';
import type { TransactionTracker } from '../transaction-adapter.js';
import {
  intercept,
  interceptorOf,
  peek,
  sqlFrom,
  type Method,
  type OrmAdapter,
} from './support.js';
import { ADDED_AS, followPropagation } from './typeorm-transactional.js';

interface DataSource {
  [ADDED_AS]?: string;
  options: { type: string };
  manager: EntityManager;
  createQueryRunner(...args: unknown[]): QueryRunner;
  createEntityManager(...args: unknown[]): EntityManager;
}

interface OnDataSource {
  dataSource?: DataSource;
  /** The name of `dataSource` before TypeORM 1.0. */
  connection: DataSource;
}

interface EntityManager extends OnDataSource {
  queryRunner?: QueryRunner;
  /** An isolation level may come before the callback. */
  transaction(...args: unknown[]): Promise<unknown>;
}

interface QueryRunner extends OnDataSource {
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
interface Broadcaster extends Record<`broadcast${string}Event`, Method> {
  queryRunner: QueryRunner;
}

type Handle = EntityManager | QueryRunner;
type Work = (handle: Handle) => unknown;
type Tracker = TransactionTracker<Handle>;

const trackers = processWide('typeorm-trackers', () => hiddenField<Tracker>());

const runnerOf = (handle: Handle): QueryRunner | undefined =>
  'startTransaction' in handle ? handle : handle.queryRunner;

const sourceOf = (handle: Handle): DataSource => handle.dataSource ?? handle.connection;

export const typeOrm: OrmAdapter<DataSource, Handle> = {
  isHandle: (value) =>
    hasMethods(runnerOf(value as Handle), 'startTransaction', 'commitTransaction'),

  describe(handle) {
    const runner = runnerOf(handle)!;
    const { type } = sourceOf(runner).options;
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
    trackers.set(runner, tracker);
    trackHooks(runner.broadcaster);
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
    const source = sourceOf(self);
    if (self.queryRunner || source[ADDED_AS] === undefined)
      return tracker.run(begin, work, self.queryRunner);
    return tracker.run(begin, (handle) => followPropagation(source, handle, () => work(handle)));
  });
  return manager;
}

function trackBegin(runner: QueryRunner, tracker: Tracker): QueryRunner {
  intercept(runner, 'startTransaction', (start, args) =>
    tracker.begin(() => start(...args).then(() => runner.manager), runner).then(() => {}),
  );
  return runner;
}

function trackEnd(runner: QueryRunner, tracker: Tracker): void {
  const rollback = runner.rollbackTransaction.bind(runner);
  intercept(runner, 'rollbackTransaction', () => tracker.rollback(runner, rollback));
  intercept(runner, 'commitTransaction', (commit) => {
    // An afterTransactionCommit subscriber can fail after a successful COMMIT.
    const noteCommit = (error: unknown): never => {
      if (!runner.isTransactionActive) tracker.committed(runner);
      throw error;
    };
    return tracker.commit(runner, () => commit().catch(noteCommit), rollback);
  });
  intercept(runner, 'release', (release) =>
    // SQLite has one query runner, which is never released.
    release().then(() => (runner.isReleased ? tracker.released(runner) : undefined)),
  );
}

const ENTITY_EVENTS = ['Insert', 'Update', 'Remove', 'SoftRemove', 'Recover']
  .flatMap((change) => [`Before${change}`, `After${change}`])
  .concat('Load');

/** `save()` and `remove()` open a transaction by themselves, with no callback for hooks to run in. */
const trackHooks = interceptorOf<Broadcaster>((prototype) => {
  for (const key of ENTITY_EVENTS.map((event) => `broadcast${event}Event` as const)) {
    intercept(prototype, key, (broadcast, args, self) => {
      const { queryRunner } = self;
      return trackers.get(queryRunner)!.within(queryRunner, () => broadcast(...args));
    });
  }
});
