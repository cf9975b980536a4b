import { AsyncConfigurationError } from 'nestjs-async';
import { adapterOfHandle } from './adapters/index.js';
import { runCallbackTransaction } from './callback-transaction.js';
import { frames, scopeInEffect } from './current-transaction.js';
import { addScope, isObject, openScope, parentOf } from './known-scopes.js';
import { Tracker } from './tracker.js';
import type { HandleDescription, TransactionAdapter } from './transaction-adapter.js';
import type { TransactionScope } from './transaction-scope.js';
import { NoTransactionError, type TransactionSql } from './transaction.js';

/** None of these is needed for a library that has a built-in adapter. */
export interface TrackOptions<Handle> {
  /** For another library. */
  adapter?: TransactionAdapter | undefined;
  /** Whether `begin` opens a savepoint in the current transaction. Default: the adapter tells. */
  savepoint?: boolean;
  /** Raw SQL on the handle of a PostgreSQL library that has no adapter. */
  sql?: (handle: Handle) => TransactionSql;
  /** For a transaction manager: whether the calling code has stepped out of this transaction. */
  isSuspended?: () => boolean;
}

/**
 * Runs `work` in one transaction of any library, and makes that transaction known to listeners and
 * durable jobs. It resolves after the listeners that are not `@Async` have run.
 *
 * @example
 * await trackTransaction((run) => dataSource.transaction(run), async (tx: EntityManager) => { ... });
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- TypeScript cannot infer the handle from `begin`
export async function trackTransaction<Handle = any, Result = unknown>(
  begin: (run: (handle: Handle) => Promise<unknown>) => PromiseLike<unknown>,
  work: (handle: Handle) => Result,
  options: TrackOptions<Handle> = {},
): Promise<Awaited<Result>> {
  const around = scopeInEffect(frames.getStore());
  let adapter: TransactionAdapter | undefined;
  let attempt: Promise<unknown> | undefined;

  function describe(handle: Handle): HandleDescription {
    adapter = adapterOfHandle(handle, options.adapter);
    const description = adapter?.describe(handle) ?? describeUnknown(handle, around, options);
    return options.sql ? { ...description, sql: options.sql(handle) } : description;
  }

  function open(handle: Handle, description: HandleDescription): TransactionScope {
    const { savepoint } = options;
    const stated = savepoint ? around : undefined;
    if (!adapter) return addScope(handle, description, stated, undefined);
    const parent = savepoint === false ? undefined : (parentOf(description) ?? stated);
    return new Tracker(adapter).open(handle, description, parent);
  }

  // A write still under way would land in the savepoint, and be lost if that is rolled back.
  if (around?.hasWrites && options.savepoint !== false) await around.writesSettled();
  await runCallbackTransaction({
    begin: (run) => begin((handle) => (attempt = run(handle))),
    work,
    describe,
    open,
    isSuspended: options.isSuspended,
    isAsked: true,
  });
  if (!attempt) {
    throw new TypeError(
      "trackTransaction's first argument must pass its callback on to the ORM and return the " +
        'promise, as in (run) => dataSource.transaction(run).',
    );
  }
  // This rejects if `begin` has swallowed the failure of the work.
  return (await attempt) as Awaited<Result>;
}

/** With no adapter, only the caller can say what the handle is. */
function describeUnknown<Handle>(
  handle: Handle,
  around: TransactionScope | undefined,
  { savepoint, sql }: TrackOptions<Handle>,
): HandleDescription {
  if (savepoint === undefined && around?.isOpen) {
    throw new AsyncConfigurationError(
      'trackTransaction() got a handle that no adapter knows inside another transaction, and ' +
        'cannot tell whether it is a savepoint. Give it { adapter }, or say which it is with ' +
        '{ savepoint: true } or { savepoint: false }.',
    );
  }
  if (savepoint === undefined && !sql && !isEmpty(handle)) {
    throw new AsyncConfigurationError(
      'trackTransaction() got a handle that no adapter knows, so it could miss a rollback. Give ' +
        'it { adapter } with a TransactionAdapter for that library, or { sql } if it is on ' +
        'PostgreSQL. If it has committed whenever its promise resolves, pass { savepoint: false }.',
    );
  }
  return { id: {} };
}

/** No statement can run on such a handle, so it hides no failure from us. */
function isEmpty(handle: unknown): boolean {
  if (!isObject(handle)) return handle === undefined;
  return handle.constructor?.name === 'Object' && Reflect.ownKeys(handle).length === 0;
}

/**
 * Runs `work` as a part of a transaction that has no callback, and that a tracked ORM has begun.
 * The commit or rollback stays the caller's, inside `work` or after it.
 *
 * @example
 * const trx = await knex.transaction();
 * await withinTransaction(trx, () => orders.place(trx));
 * await trx.commit();
 */
export async function withinTransaction<Result>(
  handle: object,
  work: () => Result,
): Promise<Awaited<Result>> {
  const id = adapterOfHandle(handle)?.describe(handle).id;
  let scope = id && openScope(id);
  if (!scope) {
    throw new NoTransactionError(
      'withinTransaction() needs the handle of an open transaction of a tracked ORM. Begin the ' +
        'transaction before this call. If the ORM is no provider, call trackTransactionsOf(orm).',
    );
  }
  // The handle also stands for the transaction around a savepoint that may end during the work.
  while (!scope.hasCallback && scope.parent && scope.parent.description.id === id)
    scope = scope.parent;
  await scope.enter();
  return await frames.run({ scope, outer: frames.getStore() }, work);
}
