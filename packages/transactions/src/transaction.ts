export type TransactionOutcome = 'committed' | 'rolled-back';

/** Raw PostgreSQL, with `$1` parameters. */
export interface TransactionSql {
  query<Row = Record<string, unknown>>(
    text: string,
    values?: readonly unknown[],
  ): Promise<{ rows: Row[] }>;
}

/** A transaction, or a savepoint in one, as the code inside of it sees it. */
export interface Transaction {
  /** A savepoint that was released shares the status of its transaction. */
  readonly status: 'active' | TransactionOutcome;
  /** Whether work can still join. It ends a moment before `status` tells the outcome. */
  readonly isOpen: boolean;
  /** What the ORM gave to the callback. */
  readonly handle: unknown;
  /** `undefined` for other databases than PostgreSQL, and once the transaction is not open. */
  readonly sql: TransactionSql | undefined;
  /**
   * The commit waits for the write, and fails if it fails. So does the next savepoint, which is why
   * the write must not call `trackTransaction`. Throws unless `isOpen`.
   */
  join(write: Promise<unknown>): void;
  /** Runs inside the transaction, and rolls it back if it fails. Throws unless `isOpen`. */
  beforeCommit(callback: () => unknown, order?: number): void;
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
