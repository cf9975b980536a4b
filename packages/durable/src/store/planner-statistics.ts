import { quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';

interface QueueSize {
  readonly name: string;
  readonly table: string;
  readonly queuedCount: number;
}

/** Up to this many rows, no plan is slow. */
const SMALL = 1_000;

/**
 * A queue is mostly empty when autovacuum looks at it. After a burst PostgreSQL still believes that,
 * and reads the whole backlog for each fetch, until autovacuum comes round a minute or so later.
 */
export class PlannerStatistics {
  /** For each queue, the least that it has held since the last ANALYZE. */
  readonly #believed = new Map<string, number>();

  constructor(private readonly sql: Queryable) {}

  /** For a role that does not own the table, PostgreSQL skips the ANALYZE with a notice. */
  async keepUpWith(queues: readonly QueueSize[]): Promise<void> {
    const outgrown = new Set<string>();
    for (const { name, table, queuedCount } of queues) {
      const believed = this.#believed.get(name) ?? 0;
      const hasOutgrown = queuedCount > SMALL + 4 * believed;
      if (hasOutgrown) outgrown.add(table);
      if (hasOutgrown || queuedCount < believed) this.#believed.set(name, queuedCount);
    }
    for (const table of outgrown) {
      await this.sql.query(`ANALYZE (SKIP_LOCKED) nestjs_async.${quoteIdentifier(table)}`);
    }
  }
}
