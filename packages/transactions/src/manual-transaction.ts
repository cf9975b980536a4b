// The end of a transaction whose handle has `commit` and `rollback`.
import { endsWithin, processWide } from 'nestjs-async/internal';
import { frames, outsideOf } from './current-transaction.js';
import { newestScope, unendedScope } from './known-scopes.js';
import type { TransactionScope } from './transaction-scope.js';

/** Sequelize rolls back from inside a statement that deadlocks, which may be a joined write. */
const WRITES_BEFORE_ROLLBACK_MS = 5000;

interface Ending {
  /** Resolves when the database has answered the ROLLBACK. */
  rolledBack?: Promise<unknown>;
  listeners?: Promise<void>;
  /** We have rolled back in place of a commit, and the application may now roll back too. */
  isRolledBackByUs?: boolean;
  /** COMMIT has failed, and the call that runs the callback will tell the outcome. */
  isInDoubt?: boolean;
}

const endings = processWide('transaction-endings', () => new WeakMap<TransactionScope, Ending>());

function endingFor(scope: TransactionScope): Ending {
  const ending = endings.get(scope) ?? {};
  endings.set(scope, ending);
  return ending;
}

const ignore = (): void => {};

/** The ORM awaits the application's hooks, and a job that they called in the scope would await the ORM. */
function sendEnd<Result>(scope: TransactionScope | undefined, send: () => Result): Result {
  return outsideOf((each) => !!scope?.contains(each), send);
}

export async function commitScope<Result>(
  id: object,
  commit: () => PromiseLike<Result>,
  rollback: (error: unknown) => PromiseLike<unknown>,
): Promise<Result> {
  const scope = unendedScope(id);
  if (!scope) return commit();
  try {
    // The hooks that a flush runs may be the first to depend on the transaction.
    if (scope.isWatched || scope.willRollBack || scope.description.flush)
      await prepare(scope, rollback);
    scope.close();
    scope.mayCommit = true;
    let result: Result;
    try {
      result = await sendEnd(scope, commit);
    } catch (error) {
      noteFailedCommit(scope);
      throw error;
    }
    scope.end('committed');
    if (scope.isWatched) await runListeners(scope);
    return result;
  } catch (error) {
    // Not awaited: the ORM may hold the connection until the application has called rollback.
    void runListeners(scope);
    throw error;
  }
}

async function prepare(
  scope: TransactionScope,
  rollback: (error: unknown) => PromiseLike<unknown>,
): Promise<void> {
  // A rollback that nobody awaited must reach the database first.
  if (scope.willRollBack) await endings.get(scope)?.rolledBack;
  try {
    await frames.run({ scope, outer: undefined }, () => scope.prepare());
  } catch (error) {
    // A savepoint holds no connection of its own, and is left for the application to roll back.
    if (scope.parent || scope.hasEnded) throw error;
    endingFor(scope).isRolledBackByUs = true;
    await rollBack(scope, () => rollback(error)).catch(ignore);
    throw error;
  }
}

function noteFailedCommit(scope: TransactionScope): void {
  if (scope.parent) return;
  if (scope.hasCallback) endingFor(scope).isInDoubt = true;
  else scope.end('rolled-back');
}

export async function rollBackScope(
  id: object,
  rollback: () => PromiseLike<unknown>,
): Promise<unknown> {
  const scope = unendedScope(id);
  if (!scope) {
    const last = newestScope(id);
    // The ORM would throw, and hide the error that the commit has given.
    if (last && endings.get(last.outermost)?.isRolledBackByUs) return undefined;
    return sendEnd(last, rollback);
  }
  if (endings.get(scope)?.isInDoubt) return sendEnd(scope, rollback);
  const rollingBack = rollBack(scope, rollback);
  endingFor(scope).rolledBack = rollingBack.catch(ignore);
  return rollingBack.finally(() => runListeners(scope));
}

async function rollBack(
  scope: TransactionScope,
  rollback: () => PromiseLike<unknown>,
): Promise<unknown> {
  scope.markForRollback();
  // A write that came after the ROLLBACK would be kept.
  if (scope.hasWrites) await endsWithin(WRITES_BEFORE_ROLLBACK_MS, scope.writesSettled());
  scope.close();
  try {
    return await sendEnd(scope, rollback);
  } finally {
    scope.end('rolled-back');
  }
}

/** The listeners may need the pool, so nobody waits for them while holding a connection. */
function runListeners(scope: TransactionScope): Promise<void> | undefined {
  if (scope.hasCallback || !scope.hasEnded) return undefined;
  const listeners = (endingFor(scope).listeners ??= scope.runAfterCompletion());
  return scope.description.needsRelease ? undefined : listeners;
}

export async function releaseScope(id: object): Promise<void> {
  const scope = newestScope(id)?.outermost;
  if (!scope || scope.hasCallback) return;
  // Nobody can commit a transaction whose connection was given back.
  scope.end('rolled-back');
  if (scope.isWatched) await (endingFor(scope).listeners ??= scope.runAfterCompletion());
}
