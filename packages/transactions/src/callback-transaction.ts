import { frames, type Frame } from './current-transaction.js';
import { addedFromNow, openScope } from './known-scopes.js';
import type { HandleDescription } from './transaction-adapter.js';
import type { TransactionScope } from './transaction-scope.js';
import { watcherOfNext, type TransactionWatcher } from './transaction-watcher.js';
import { NoTransactionError } from './transaction.js';

export interface CallbackTransaction<Handle, Result> {
  begin(run: (handle: Handle) => Promise<unknown>): PromiseLike<Result>;
  work(handle: Handle): unknown;
  describe(handle: Handle): HandleDescription;
  /** Makes the scope, for a handle that has none yet. With no scope, the work runs untracked. */
  open(handle: Handle, description: HandleDescription): TransactionScope | undefined;
  /** Whether the application has asked for this transaction to be tracked. */
  readonly isAsked: boolean;
  readonly isSuspended?: (() => boolean) | undefined;
}

/** Calls `begin`, and gives each call of its callback a scope that ends as `begin` does. */
export async function runCallbackTransaction<Handle, Result>(
  transaction: CallbackTransaction<Handle, Result>,
): Promise<Result> {
  const outer = frames.getStore();
  const watcher = watcherOfNext();
  const isNew = addedFromNow();
  // `begin` may retry, and then every attempt but the last was rolled back.
  const attempts: TransactionScope[] = [];

  // It is not async: a handle that is refused must throw before a synchronous ORM commits.
  const run = (handle: Handle): Promise<unknown> => {
    const description = transaction.describe(handle);
    const known = openScope(description.id);
    const isAsked = transaction.isAsked && !description.isImplicit;
    const work = (): unknown => {
      const result = transaction.work(handle);
      return watcher ? tell(watcher, attempts.at(-1)!, result) : result;
    };
    const enter = (scope: TransactionScope, perform: () => Promise<unknown>): Promise<unknown> => {
      const isSuspended = transaction.isSuspended ?? suspensionOf(scope.outermost, outer);
      return frames.run({ scope, outer, isSuspended }, perform);
    };

    if (known && isNew(known) && known === frames.getStore()?.scope) {
      // `begin` went through a tracked ORM. The callbacks run here, inside what `begin` has set up.
      known.runner = transaction;
      attempts.push(known);
      return enter(known, () => performInside(known, work, isAsked));
    }
    // A tracked ORM may just have begun it as a transaction with no callback.
    const isBegun = known && isNew(known) && !known.hasCallback;
    const scope = isBegun ? known : transaction.open(handle, description);
    if (!scope) return new Promise((resolve) => resolve(work()));
    scope.handle = handle;
    scope.description = description;
    scope.runner = transaction;
    attempts.push(scope);
    return enter(scope, () => perform(scope, work, isAsked));
  };

  let committed: TransactionScope | undefined;
  try {
    const result = await transaction.begin(run);
    committed = attempts.at(-1);
    return result;
  } finally {
    for (const scope of attempts) {
      if (scope.mayCommit && scope === committed) scope.end('committed');
      // A `begin` around this one may yet find out that a COMMIT with a lost answer has succeeded.
      if (scope.runner !== transaction) continue;
      scope.end('rolled-back');
      if (scope.isWatched) await scope.runAfterCompletion();
    }
    watcher?.onEnd();
  }
}

async function tell(
  watcher: TransactionWatcher,
  scope: TransactionScope,
  work: unknown,
): Promise<unknown> {
  const result = await work;
  if (scope.isOpen) watcher.onResult(scope, result);
  return result;
}

/** Code that has stepped out of a transaction has stepped out of its savepoints too. */
function suspensionOf(outermost: TransactionScope, outer: Frame | undefined): Frame['isSuspended'] {
  return outer?.scope.outermost === outermost ? outer.isSuspended : undefined;
}

/** If it resolves, the ORM may commit. */
async function perform(
  scope: TransactionScope,
  work: () => unknown,
  isAsked: boolean,
): Promise<unknown> {
  try {
    const entering = isAsked ? scope.enter() : scope.description.ready;
    if (entering) await entering;
    const result = await work();
    if (scope.isWatched) await scope.prepare();
    if (scope.isWatched && scope.status === 'rolled-back' && !scope.willRollBack) {
      throw new NoTransactionError(
        'The transaction ended before its callback had finished. The function that opens a ' +
          'transaction must await the callback.',
      );
    }
    scope.mayCommit = true;
    return result;
  } catch (error) {
    // A write that came after the ROLLBACK would be kept.
    await scope.writesSettled();
    throw error;
  } finally {
    scope.close();
  }
}

async function performInside(
  scope: TransactionScope,
  work: () => unknown,
  isAsked: boolean,
): Promise<unknown> {
  if (isAsked) await scope.enter();
  const result = await work();
  if (scope.isWatched && scope.isOpen && !scope.willRollBack) await scope.drain();
  return result;
}
