import type { PGlite } from '@electric-sql/pglite';
import type { OnApplicationShutdown } from '@nestjs/common';
import { trackTransactionsOf } from 'nestjs-async/transactions';
import type { Drizzle } from './schema.js';

/** One database, shared by the application's queries and the library's locks, jobs and batches. */
export class Database implements OnApplicationShutdown {
  readonly drizzle: Drizzle;

  /** @param source what the library's modules are given: a URL, or the one PGlite */
  constructor(
    readonly source: string | PGlite,
    drizzle: Drizzle,
    private readonly close: () => Promise<void>,
  ) {
    // With this line, jobs and events follow every drizzle.transaction() in the application.
    this.drizzle = trackTransactionsOf(drizzle);
  }

  /** Every task has been drained by now. */
  onApplicationShutdown(): Promise<void> {
    return this.close();
  }
}
