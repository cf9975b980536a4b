import { causeChain } from 'nestjs-async/internal';
import type { Queryable } from 'nestjs-async/internal/sql';
import { ForeignTransactionError } from '../errors.js';
import type { JobStore } from '../store/job-store.js';
import { identityOf } from '../store/schema.js';

/** Each ORM puts the SQLSTATE somewhere else, but all of them keep the table's name in the text. */
const isMissingTable = (error: unknown): boolean =>
  causeChain(error).some((link) => /relation.*durable_identity|42P01/.test(String(link)));

/**
 * Tells whether a transaction is on the database that the workers watch. Another one may well have
 * the same tables, and would take the job without a word. Only the transaction itself is asked: on
 * PGlite, or on a pool with no connection to spare, any other query would wait for it for ever.
 */
export class HomeDatabase {
  constructor(private readonly store: JobStore) {}

  /** @throws ForeignTransactionError */
  async verify(sql: Queryable, task: string): Promise<void> {
    const identity = await identityOf(sql, this.store.database.kind).catch((cause: unknown) => {
      throw isMissingTable(cause) ? new ForeignTransactionError(task, { cause }) : cause;
    });
    if (identity !== this.store.identity) throw new ForeignTransactionError(task);
  }
}
