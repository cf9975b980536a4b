import type { Transaction } from 'nestjs-async/transactions';
import type { Command } from 'nestjs-async/internal/engine';
import type { TakenRow } from './rows.js';

/** What `DurableModule.forRoot({ outbox })` takes. */
export interface Outbox {
  /** The statements that create its table, for a role that may not do so at boot. */
  migrationSql(options?: { schema?: string }): string;
  /** @param schema the module's, which keeps two applications on one database apart */
  open(schema: string): Promise<OutboxTable>;
}

/** Gives the rows that it has delivered. */
export type Deliver = (rows: readonly TakenRow[]) => Promise<readonly TakenRow[]>;

/**
 * A table in the application's database, where commands wait between the commit of their
 * transaction and the engine.
 */
export interface OutboxTable {
  /** The member of a `Transaction` that it writes through. */
  readonly dialect: 'sql' | 'mysql';
  /** The database has one connection, as PGlite does, so an open transaction holds up a relay. */
  readonly isExclusive: boolean;
  /**
   * A plain INSERT with a row for each command, which takes no lock that anyone else needs.
   *
   * @returns false if the transaction is on another database, and must then not commit
   */
  write(transaction: Transaction, commands: readonly Command[]): Promise<boolean>;
  /**
   * Gives the oldest committed rows to `deliver`, and deletes those that it gives back. The time that
   * a row has waited is taken off its job's `delay`. Relays take turns, which keeps the rows in order:
   * once it finds none, every row that was committed before the call has been delivered or postponed.
   */
  take(limit: number, deliver: Deliver): Promise<void>;
  /** Whether `take` has yet to deliver a control, or a job whose row has one of these strings. */
  mentions(texts: readonly string[]): Promise<boolean>;
  /** `take` passes over the row for this many milliseconds. */
  postpone(row: TakenRow, delay: number): Promise<void>;
  /** The committed rows, postponed ones too. */
  backlog(): Promise<number>;
  clear(): Promise<void>;
  close(): Promise<void>;
}
