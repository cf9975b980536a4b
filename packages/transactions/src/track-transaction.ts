import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from 'nestjs-async/internal';
import { inspectHandle } from './handles.js';
import { TransactionScope } from './transaction-scope.js';
import type { Transaction, TransactionSql } from './transaction.js';

/** None of these is needed for pg, PGlite, TypeORM, Prisma or Drizzle. */
export interface TrackOptions<Handle> {
  /**
   * Whether `begin` opens a savepoint in the current transaction. Default: whether the handle is
   * on the connection of a transaction around it.
   */
  savepoint?: boolean;
  /** Raw SQL on the handle of another PostgreSQL library. */
  sql?: (handle: Handle) => TransactionSql;
  /** For a transaction manager: whether the calling code has stepped out of this transaction. */
  isSuspended?: () => boolean;
}

/** The scopes around the running code, from the inside out. */
interface Frame {
  readonly scope: TransactionScope;
  readonly isSuspended: (() => boolean) | undefined;
  readonly outer: Frame | undefined;
}

const frames = processWide('transaction-frames', () => new AsyncLocalStorage<Frame>());

function findScope(
  innermost: Frame | undefined,
  matches: (frame: Frame) => boolean,
): TransactionScope | undefined {
  let frame = innermost;
  while (frame && !matches(frame)) frame = frame.outer;
  return frame?.scope.owner;
}

const isInEffect = (frame: Frame): boolean => !frame.isSuspended?.();

/** The transaction that the calling code runs in, or ran in if it has outlived it. */
export function currentTransaction(): Transaction | undefined {
  return findScope(frames.getStore(), isInEffect);
}

/**
 * Runs `work` in a transaction of any ORM, and makes that transaction known to listeners and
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
  const outer = frames.getStore();
  // `begin` may retry, and then every attempt but the last was rolled back.
  const attempts: TransactionScope[] = [];
  let finished: { scope: TransactionScope; result: Promise<Awaited<Result>> } | undefined;
  let committed: TransactionScope | undefined;

  const run = (handle: Handle): Promise<Awaited<Result>> => {
    const scope = openScope(handle, outer, options);
    const frame = { scope, outer, isSuspended: options.isSuspended };
    const result = frames.run(frame, () => scope.perform(() => work(handle)));
    attempts.push(scope);
    finished = { scope, result };
    return result;
  };

  // A write still under way would land in the savepoint, and be lost if that is rolled back.
  if (outer && options.savepoint !== false) await outer.scope.owner.writesSettled();
  try {
    await begin(run);
    if (!finished) {
      throw new TypeError(
        "trackTransaction's first argument must pass its callback on to the ORM and return the " +
          'promise, as in (run) => dataSource.transaction(run).',
      );
    }
    // This rejects if `begin` has swallowed the failure of the work.
    const result = await finished.result;
    committed = finished.scope;
    return result;
  } finally {
    for (const scope of attempts) {
      await scope.complete(scope === committed ? 'committed' : 'rolled-back');
    }
  }
}

function openScope<Handle>(
  handle: Handle,
  outer: Frame | undefined,
  { savepoint, sql }: TrackOptions<Handle>,
): TransactionScope {
  const known = inspectHandle(handle);
  const info = { ...known, sql: sql?.(handle) ?? known.sql };
  if (savepoint === false) return new TransactionScope(handle, info, undefined);
  const parent =
    findScope(outer, ({ scope }) => scope.isOpen && scope.connection === info.connection) ??
    (savepoint ? findScope(outer, isInEffect) : undefined);
  return new TransactionScope(handle, info, parent);
}
