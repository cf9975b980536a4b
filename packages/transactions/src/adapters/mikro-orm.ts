import { hasMethods } from 'nestjs-async/internal';
import type { TransactionAdapter, TransactionTracker } from '../transaction-adapter.js';
import { NoTransactionError } from '../transaction.js';
import { describeKnex, type KnexTransaction } from './knex.js';
import { intercept, inUtc } from './support.js';

interface EntityManager {
  fork(options?: unknown): EntityManager;
  /** The manager of the current request or transaction, which an injected one stands for. */
  getContext(validate: false): EntityManager;
  /** A Knex transaction, or a session of MongoDB. */
  getTransactionContext(): object | undefined;
  getPlatform(): { getTimezone(): string | undefined };
  flush(): Promise<void>;
  transactional(work: (em: EntityManager) => unknown, options?: unknown): Promise<unknown>;
  begin(options?: unknown): Promise<void>;
  commit(): Promise<void>;
  rollback(): Promise<void>;
}

type Tracker = TransactionTracker<EntityManager>;
type Orm = EntityManager | { em: EntityManager };

const isManager = (value: unknown): boolean => hasMethods(value, 'transactional', 'fork', 'flush');

const managerOf = (orm: Orm): EntityManager => ('em' in orm ? orm.em : orm);

/** A manager forgets its transaction at the end, and the application may call rollback after that. */
const lastContexts = new WeakMap<EntityManager, object>();

export const mikroOrm: TransactionAdapter<Orm, EntityManager> = {
  isHandle: isManager,

  describe(handle) {
    const em = handle.getContext(false);
    const context = em.getTransactionContext() ?? lastContexts.get(em);
    if (!context) {
      throw new NoTransactionError(
        'This MikroORM EntityManager is in no transaction. Use it inside em.transactional(), or ' +
          'after em.begin().',
      );
    }
    return {
      ...(hasMethods(context, 'queryBuilder')
        ? describeKnex(context as KnexTransaction)
        : { id: context }),
      utcOffset: em.getPlatform().getTimezone() === 'Z' ? inUtc : undefined,
      // Entity hooks may publish events, and before-commit listeners may change entities.
      flush: () => em.flush(),
    };
  },

  watch(handle, tracker) {
    const em = track(handle.getContext(false), tracker);
    const context = em.getTransactionContext()!;
    lastContexts.set(em, context);
    if (!hasMethods(context, 'queryBuilder')) return;
    // An afterTransactionCommit subscriber can fail after a successful COMMIT.
    const trx = context as KnexTransaction;
    intercept(trx, 'commit', (commit, args) => {
      void trx.executionPromise.then(
        () => tracker.committed(em),
        () => undefined,
      );
      return commit(...args);
    });
  },

  isOrm: (value) => isManager(managerOf(value as Orm)),
  track: (orm, tracker) => void track(managerOf(orm), tracker),
};

function track(manager: EntityManager, tracker: Tracker): EntityManager {
  const inTransaction = (): EntityManager | undefined => {
    const em = manager.getContext(false);
    return em.getTransactionContext() && em;
  };

  intercept(manager, 'fork', (fork, [options]) => track(fork(options), tracker));

  intercept(manager, 'transactional', (transactional, [work, options]) => {
    const outer = inTransaction();
    const outerContext = outer?.getTransactionContext();
    // Depending on the propagation, the callback runs in no transaction, or joins the caller's.
    const begin = (run: (em: EntityManager) => unknown): Promise<unknown> =>
      transactional((em) => {
        const context = em.getTransactionContext();
        if (!context) return tracker.suspend(() => work(em));
        return context === outerContext ? work(em) : run(em);
      }, options);
    return tracker.run(begin, work, outer);
  });

  intercept(manager, 'begin', async (begin, [options]) => {
    // With `disableTransactions` nothing begins, and there is nothing to report.
    await begin(options);
    const em = inTransaction();
    if (em) await tracker.begin(() => Promise.resolve(em));
  });

  const rollback = manager.rollback.bind(manager);
  intercept(manager, 'commit', (commit) => {
    const em = inTransaction();
    return em ? tracker.commit(em, commit, rollback) : commit();
  });
  intercept(manager, 'rollback', () => {
    const em = manager.getContext(false);
    return lastContexts.has(em) ? tracker.rollback(em, rollback) : rollback();
  });
  return manager;
}
