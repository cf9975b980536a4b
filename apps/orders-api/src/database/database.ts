import type { PGlite } from '@electric-sql/pglite';
import type { OnApplicationShutdown } from '@nestjs/common';
import type { Pool } from 'pg';
import type { Drizzle } from './schema.js';

/** One database, shared by the application's queries and the library's locks, jobs and batches. */
export class Database implements OnApplicationShutdown {
  constructor(
    readonly driver: Pool | PGlite,
    readonly drizzle: Drizzle,
    private readonly close: () => Promise<void>,
  ) {}

  /** Every task has been drained by now. */
  onApplicationShutdown(): Promise<void> {
    return this.close();
  }
}
