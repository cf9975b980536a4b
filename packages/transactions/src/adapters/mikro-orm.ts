import { hasMethods, processWide } from 'nestjs-async/internal';
import { hiddenField } from '../hidden-field.js';
import type { HandleDescription, TransactionTracker } from '../transaction-adapter.js';
import { NoTransactionError } from '../transaction.js';
import { describeKnex, type KnexTransaction } from './knex.js';
import { kysely, type Kysely } from './kysely.js';
import { intercept, inUtc, peek, peekMethods, type OrmAdapter } from './support.js';

/** A transaction of Knex in MikroORM 6 and of Kysely in 7, or a session of MongoDB. */
type Context = object;

interface EntityManager {
  config: object;
  fork(options?: unknown): EntityManager;
  /** The manager of the current request or transaction, which an injected one stands for. */
  getContext(validate: false): EntityManager;
  getTransactionContext(): Context | undefined;
  setTransactionContext(context: Context): void;
  getConnection(type: 'write'): Connection;
  getPlatform(): { getTimezone(): string | undefined };
  getUnitOfWork(useContext: false): UnitOfWork;
  flush(): Promise<void>;
  transactional(work: (em: EntityManager) => unknown, options?: unknown): Promise<unknown>;
  begin(options?: unknown): Promise<void>;
  commit(): Promise<void>;
  rollback(): Promise<void>;
}

interface UnitOfWork {
  getChangeSets(): unknown[];
  getCollectionUpdates(): unknown[];
  getExtraUpdates(): Set<unknown>;
}

interface BeginOptions {
  /** For a savepoint: the transaction around it. */
  ctx?: Context;
  /** Absent unless an EntityManager opens the transaction. */
  eventBroadcaster?: { em: EntityManager };
}

/** All managers of one ORM share it. */
interface Connection {
  transactional(work: (context: Context) => unknown, options?: BeginOptions): Promise<unknown>;
  begin(options?: BeginOptions): Promise<Context>;
}

type Tracker = TransactionTracker<EntityManager>;
type Orm = EntityManager | { em: EntityManager };

const known = processWide('mikro-orm', () => ({
  /** For the connection of a tracked ORM, and for each known transaction. */
  trackers: hiddenField<Tracker>(),
  /** A savepoint of Kysely has no way back to the transaction around it. */
  parents: hiddenField<Context>(),
  /** The transactions that a flush has opened by itself. */
  implicit: hiddenField<true>(),
  /** A manager forgets its transaction at the end, and the application may call rollback after that. */
  lastContexts: hiddenField<Context>(),
}));

const isManager = (value: unknown): boolean => hasMethods(value, 'transactional', 'fork', 'flush');

const managerOf = (orm: Orm): EntityManager => ('em' in orm ? orm.em : orm);

const isKnex = (context: Context): context is KnexTransaction =>
  hasMethods(context, 'queryBuilder');

const isKysely = (context: Context): context is Kysely => kysely.isHandle(context);

export const mikroOrm: OrmAdapter<Orm, EntityManager> = {
  isHandle: isManager,

  describe(handle) {
    const em = handle.getContext(false);
    const context = em.getTransactionContext() ?? known.lastContexts.get(em);
    if (!context) {
      throw new NoTransactionError(
        'This MikroORM EntityManager is in no transaction. Use it inside em.transactional(), or ' +
          'after em.begin().',
      );
    }
    const isImplicit = known.implicit.get(context) === true;
    const { id, parent, sql, mysql } = describeContext(context);
    return {
      id,
      parent,
      sql,
      mysql,
      utcOffset: em.getPlatform().getTimezone() === 'Z' ? inUtc : undefined,
      isImplicit,
      // Entity hooks may publish events, and before-commit listeners may change entities. MikroORM
      // refuses a flush inside a flush.
      flush: isImplicit ? undefined : () => em.flush(),
    };
  },

  watch(handle, tracker) {
    const em = trackManager(handle.getContext(false), tracker);
    const context = em.getTransactionContext()!;
    known.lastContexts.set(em, context);
    known.trackers.set(context, tracker);
    trackConnection(em.getConnection('write'));
    onCommit(context, () => tracker.committed(em));
  },

  isOrm: (value) => isManager(managerOf(value as Orm)),

  isProvider(value) {
    const em = peek(value, 'em') ?? value;
    // A service or a repository may have a field `em` too, but not that manager's configuration.
    return (
      peekMethods(em, 'transactional', 'fork', 'getUnitOfWork') &&
      peekMethods(peek(em, 'config'), 'getDriver') &&
      peek(value, 'config') === peek(em, 'config')
    );
  },

  ownerOf: (orm) => managerOf(orm).config,

  track(orm, tracker) {
    const connection = trackManager(managerOf(orm), tracker).getConnection('write');
    known.trackers.set(connection, tracker);
    trackConnection(connection);
  },
};

function describeContext(context: Context): HandleDescription {
  if (isKnex(context)) return describeKnex(context);
  if (!isKysely(context)) return { id: context };
  // An empty object is no scope's id, so a savepoint of an unknown transaction counts as that.
  const outer = known.parents.get(context) ?? ('savepointName' in context ? {} : undefined);
  return { ...kysely.describe(context), parent: outer && describeContext(outer).id };
}

/** An afterTransactionCommit subscriber can fail after a successful COMMIT. */
function onCommit(context: Context, committed: () => void): void {
  if (isKnex(context)) {
    intercept(context, 'commit', (commit, args) => {
      void context.executionPromise.then(committed, () => undefined);
      return commit(...args);
    });
  } else if (isKysely(context)) {
    const trx = context as Kysely & { commit(): { execute(): Promise<unknown> } };
    intercept(trx, 'commit', (commit) => ({ execute: () => commit().execute().then(committed) }));
  }
}

/** Both `em.transactional()` and a flush outside of it open their transaction here. */
function trackConnection(connection: Connection): void {
  intercept(connection, 'begin', (begin, [options]) => {
    const outer = options?.ctx;
    if (!outer) return begin(options);
    return begin(options).then((context) => (known.parents.set(context, outer), context));
  });

  intercept(connection, 'transactional', (transactional, [work, options]) => {
    const { ctx: outer, eventBroadcaster } = options ?? {};
    const tracker = (outer && known.trackers.get(outer)) ?? known.trackers.get(connection);
    if (!tracker || !eventBroadcaster) return transactional(work, options);
    const { em } = eventBroadcaster;
    const isImplicit = isFlushing(em.getUnitOfWork(false));
    // So that the new manager stands for the outer transaction until its savepoint is open.
    if (outer) known.lastContexts.set(em, outer);
    const begin = (run: (em: EntityManager) => unknown): Promise<unknown> =>
      transactional((context) => {
        if (isImplicit) known.implicit.set(context, true);
        // `work` would do this first of all.
        em.setTransactionContext(context);
        return run(em);
      }, options);
    return tracker.run(begin, () => work(em.getTransactionContext()!), outer && em);
  });
}

/** The manager that `em.transactional()` makes has computed no change yet. */
function isFlushing(unit: UnitOfWork): boolean {
  return (
    unit.getChangeSets().length + unit.getCollectionUpdates().length + unit.getExtraUpdates().size >
    0
  );
}

function trackManager(manager: EntityManager, tracker: Tracker): EntityManager {
  const inTransaction = (): EntityManager | undefined => {
    const em = manager.getContext(false);
    return em.getTransactionContext() && em;
  };

  intercept(manager, 'fork', (fork, [options]) => trackManager(fork(options), tracker));

  // Depending on the propagation, the callback runs in no transaction.
  intercept(manager, 'transactional', (transactional, [work, options]) =>
    transactional(
      (em) => (em.getTransactionContext() ? work(em) : tracker.suspend(() => work(em))),
      options,
    ),
  );

  intercept(manager, 'begin', async (begin, [options]) => {
    // With `disableTransactions` nothing begins, and there is nothing to report.
    await begin(options);
    const em = inTransaction();
    if (em) await tracker.begin(() => Promise.resolve(em));
  });

  // After `em.begin()`, there is no callback for the entity hooks to run in.
  intercept(manager, 'flush', (flush) => {
    const em = inTransaction();
    return em ? tracker.within(em, flush) : flush();
  });

  const rollback = manager.rollback.bind(manager);
  intercept(manager, 'commit', (commit) => {
    const em = inTransaction();
    return em ? tracker.commit(em, commit, rollback) : commit();
  });
  intercept(manager, 'rollback', () => {
    const em = manager.getContext(false);
    return known.lastContexts.get(em) ? tracker.rollback(em, rollback) : rollback();
  });
  return manager;
}
