export type TransactionOutcome = 'committed' | 'rolled-back';

export interface TransactionSqlOptions {
  /**
   * On MySQL and MariaDB, where a deadlock ends the transaction unseen, a check comes before each
   * statement. This leaves it out, for a statement that itself fails outside of a transaction.
   */
  readonly isSelfChecking?: boolean;
}

/** Raw SQL in a transaction. A statement without a result gives no rows. */
export interface TransactionSql {
  query<Row = Record<string, unknown>>(
    text: string,
    values?: readonly unknown[],
    options?: TransactionSqlOptions,
  ): Promise<{ rows: Row[] }>;
}

/** A transaction, or a savepoint in one, as the code inside of it sees it. */
export interface Transaction {
  /** A savepoint that was released shares the status of its transaction. */
  readonly status: 'active' | TransactionOutcome;
  /** Whether work can still join. It ends a moment before `status` tells the outcome. */
  readonly isOpen: boolean;
  /** The transaction itself, or the one that a savepoint is in. */
  readonly outermost: Transaction;
  /** What the ORM gave to the callback. */
  readonly handle: unknown;
  /** With `$1` parameters. `undefined` unless the transaction is open and on PostgreSQL. */
  readonly sql: TransactionSql | undefined;
  /** With `?` parameters. `undefined` unless the transaction is open and on MySQL or MariaDB. */
  readonly mysql: TransactionSql | undefined;
  /** The ORM writes `date` to a `timestamp` column as the time this many minutes east of UTC. */
  utcOffset(date: Date): number;
  /**
   * The commit waits for the write, and fails if it fails. So does the next savepoint, which is why
   * the write must not call `trackTransaction`. Throws unless `isOpen`.
   */
  join(write: Promise<unknown>): void;
  /** Runs inside the transaction, and rolls it back if it fails. Throws unless `isOpen`. */
  beforeCommit(callback: () => unknown, order?: number): void;
  /**
   * Runs after every before-commit callback, and must reach the database only through `sql` or
   * `mysql`. Its success then stands for the check before COMMIT. Throws unless `isOpen`.
   */
  writeAtCommit(write: () => unknown): void;
  /** Runs when the outermost transaction has ended, or now if it has. An error is logged. */
  afterCompletion(callback: (outcome: TransactionOutcome) => unknown, order?: number): void;
}

/** The transaction's work returned normally, but the database would not have committed it. */
export class UnexpectedRollbackError extends Error {
  override readonly name = 'UnexpectedRollbackError';
}

/** Something needs a transaction, and none is known or it has ended. */
export class NoTransactionError extends Error {
  override readonly name = 'NoTransactionError';
}
