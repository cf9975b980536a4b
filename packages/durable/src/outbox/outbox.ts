import type { Transaction } from 'nestjs-async/transactions';
import type { NewJob } from 'nestjs-async/internal/engine';
import type { TakenRow } from './rows.js';

/** What `DurableModule.forRoot({ outbox })` takes. */
export interface Outbox {
  /** The statements that create its table, for a role that may not do so at boot. */
  migrationSql(options?: { schema?: string }): string;
  /** @param schema the module's, which keeps two applications on one database apart */
  open(schema: string): Promise<OutboxTable>;
}

/**
 * A table in the application's database, where jobs wait between the commit of their transaction
 * and their queue. `Within` is what the table can offer to whoever takes its rows.
 */
export interface OutboxTable<Within = unknown> {
  /** Whether the transaction is on this table's database. Asking does the transaction no harm. */
  joins(transaction: Transaction): Promise<boolean>;
  /** One plain INSERT with a row for each job, which takes no lock that anyone else needs. */
  write(transaction: Transaction, jobs: readonly NewJob[]): Promise<void>;
  /**
   * Gives the oldest committed rows to `deliver`, and deletes them if it resolves. The time that a
   * row has waited is taken off its job's `delay`. Relays take turns, which keeps the rows in order:
   * once it finds none, every row that was committed before the call has been delivered or postponed.
   */
  take(
    limit: number,
    deliver: (rows: readonly TakenRow[], within: Within) => Promise<unknown>,
  ): Promise<void>;
  /** `take` passes over the row for this many milliseconds. */
  postpone(row: TakenRow, delay: number): Promise<void>;
  /** The committed rows, postponed ones too. */
  backlog(): Promise<number>;
  clear(): Promise<void>;
  isOutage(error: unknown): boolean;
  close(): Promise<void>;
}
