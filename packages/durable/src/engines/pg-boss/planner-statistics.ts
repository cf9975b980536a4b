import type { Store } from './store.js';

/** A statement that takes this much longer than the quickest has probably read a whole backlog. */
const SLOW_MILLIS = 25;
const MILLIS_PER_ROW = 0.1;
const COOLDOWN_MILLIS = 2_000;

/**
 * A queue is mostly empty when autovacuum samples it. After a burst PostgreSQL still believes that,
 * and reads the whole backlog for each statement of pg-boss, until autovacuum comes round again.
 */
export class PlannerStatistics {
  #quickest = Infinity;
  #notBefore = 0;

  constructor(private readonly store: Store) {}

  /** Runs a statement on `rows` tickets, and has the table sampled again if that was slow. */
  async watch<Result>(rows: number, statement: () => Promise<Result>): Promise<Result> {
    const startedAt = performance.now();
    try {
      return await statement();
    } finally {
      const took = performance.now() - startedAt;
      const expected = Math.min(3 * this.#quickest, 1_000) + rows * MILLIS_PER_ROW;
      this.#quickest = Math.min(this.#quickest, took);
      if (took > expected + SLOW_MILLIS) void this.#analyze();
    }
  }

  async #analyze(): Promise<void> {
    const startedAt = performance.now();
    if (startedAt < this.#notBefore) return;
    this.#notBefore = Infinity;
    // If this fails, so do the statements that matter, and those are reported.
    await this.store.rows(`SELECT ${this.store.schema}.durable_analyze()::text`).catch(() => {});
    const now = performance.now();
    this.#notBefore = now + Math.max(COOLDOWN_MILLIS, 20 * (now - startedAt));
  }
}
