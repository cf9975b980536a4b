import type { PGlite } from '@electric-sql/pglite';
import type { OnApplicationShutdown } from '@nestjs/common';
import type { Drizzle } from './schema.js';

/** One database, shared by the application's queries and the library's locks, jobs and batches. */
export class Database implements OnApplicationShutdown {
  /** @param source what the library's modules are given: a URL, or the one PGlite */
  constructor(
    readonly source: string | PGlite,
    readonly drizzle: Drizzle,
    private readonly close: () => Promise<void>,
  ) {}

  /** Every task has been drained by now. */
  onApplicationShutdown(): Promise<void> {
    return this.close();
  }
}
