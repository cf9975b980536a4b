import type { TransactionSql } from './transaction.js';

/**
 * Teaches the package one database library. A handle is what the library gives to the callback of
 * a transaction, or returns when it begins one that has no callback.
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- an adapter of any library must fit
export interface TransactionAdapter<Orm = any, Handle = any> {
  isHandle(value: object): boolean;
  /** Throws if the handle's transaction cannot be tracked. */
  describe(handle: Handle): HandleDescription;
  /**
   * Makes a handle report its savepoints, and its own `commit` and `rollback` if it has them. It is
   * called for each transaction or savepoint that becomes known, so one handle may come twice.
   */
  watch?(handle: Handle, tracker: TransactionTracker<Handle>): void;
  /** Whether `track` can take this. */
  isOrm?(value: object): boolean;
  /** For `trackTransactionsOf`: makes this instance report the transactions that it opens. */
  track?(orm: Orm, tracker: TransactionTracker<Handle>): void;
}

export interface HandleDescription {
  /**
   * Tells this transaction from every other open one. It may be the connection: a transaction that
   * begins with the `id` of an open one is a savepoint of it.
   */
  readonly id: object;
  /** For a savepoint: the `id` of the transaction or savepoint around it. */
  readonly parent?: object | undefined;
  /** On PostgreSQL: raw SQL with `$1` parameters. */
  readonly sql?: TransactionSql | undefined;
  /** On MySQL and MariaDB: raw SQL with `?` parameters. */
  readonly mysql?: TransactionSql | undefined;
  /** On PostgreSQL: `true` if the driver knows that no statement has failed or is under way. */
  readonly isHealthy?: () => boolean;
  /** On MySQL, for a library that cannot send SAVEPOINT: whether the transaction is still open. */
  readonly isActive?: () => Promise<boolean>;
  /** See `Transaction.utcOffset`. Default: the offset of the process's time zone. */
  readonly utcOffset?: ((date: Date) => number) | undefined;
  /** The work of the transaction waits for this, if the description needs time to be complete. */
  readonly ready?: Promise<unknown> | undefined;
  /** Writes the changes that the library holds in memory. It is called before the commit. */
  readonly flush?: (() => Promise<unknown>) | undefined;
  /** Whether the library opened it by itself. It is then checked only if it has a job or an event. */
  readonly isImplicit?: boolean;
  /** Whether the connection is held after the commit. If so, call `tracker.released` later. */
  readonly needsRelease?: boolean;
}

/** What an adapter reports to. `outer` is the handle on which a savepoint is being opened. */
export interface TransactionTracker<Handle> {
  /** A transaction with a callback: `begin` passes `run` to the library in place of `work`. */
  run<Result>(
    begin: (run: (handle: Handle) => Promise<unknown>) => PromiseLike<Result>,
    work: (handle: Handle) => unknown,
    outer?: Handle,
  ): Promise<Result>;
  /** A transaction with no callback. */
  begin(begin: () => PromiseLike<Handle>, outer?: Handle): Promise<Handle>;
  /** Does the before-commit work and calls `commit`, or `rollback` if that work fails. */
  commit<Result>(
    handle: Handle,
    commit: () => PromiseLike<Result>,
    rollback: (error: unknown) => PromiseLike<unknown>,
  ): Promise<Result>;
  rollback(handle: Handle, rollback: () => PromiseLike<unknown>): Promise<unknown>;
  /** Says that COMMIT has succeeded, for a library whose commit can still fail in a user's hook. */
  committed(handle: Handle): void;
  /** Says that the connection is back in its pool. It resolves when the listeners have run. */
  released(handle: Handle): Promise<void>;
  /** Runs a hook of the application as a part of the handle's transaction, if that is open. */
  within<Result>(handle: Handle, hook: () => Result): Result;
  /** Runs work that the library keeps out of the current transaction. */
  suspend<Result>(work: () => Result): Result;
}
