import { randomInt } from 'node:crypto';
import { MAX_BATCH_ITEMS, nextTurn, PollLoop } from 'nestjs-async/internal';
import { EXPIRY_GRACE_MILLIS } from 'nestjs-async/internal/engine';
import { UNFLUSHED, type Store } from './store.js';

const PURGE_MILLIS = 1_000;
const TIDY_MILLIS = 10_000;

/** A claim reads past the index entries of the jobs that have gone, until a vacuum removes them. */
const JOBS_BETWEEN_VACUUMS = 20_000;

/** The pause after a vacuum, as a multiple of the time that it took. */
const VACUUM_REST = 20;

/** The tables that every job passes through. The server's autovacuum comes only once a minute. */
const BUSY_TABLES = /^durable_(jobs|inbox|limit_events|groups|gates)$/;

/** Removes what is no longer needed. Any process with workers does it, in small steps. */
export class Housekeeping {
  readonly #loop: PollLoop;
  #tidiedAt = performance.now();
  #vacuumAt = 0;
  /** It begins at random, so that processes which share the work also share the vacuums. */
  #jobsSinceVacuum = randomInt(JOBS_BETWEEN_VACUUMS);
  #isRunning = false;

  constructor(private readonly store: Store) {
    this.#loop = new PollLoop(PURGE_MILLIS, () => this.#run(), store.onTrouble);
  }

  start(): void {
    this.#isRunning = true;
    this.#loop.start().catch(this.store.onTrouble);
  }

  stop(): Promise<void> {
    this.#isRunning = false;
    return this.#loop.stop();
  }

  noteJobs(count: number): void {
    this.#jobsSinceVacuum += count;
  }

  async #run(): Promise<void> {
    if (this.#jobsSinceVacuum >= JOBS_BETWEEN_VACUUMS && performance.now() >= this.#vacuumAt) {
      await this.#vacuum();
    }
    if (performance.now() - this.#tidiedAt >= TIDY_MILLIS) {
      this.#tidiedAt = performance.now();
      await this.store.call('durable_tidy', [], UNFLUSHED);
    }
    const values = [EXPIRY_GRACE_MILLIS, MAX_BATCH_ITEMS];
    const purged = await this.store.call<number>('durable_purge', values, UNFLUSHED);
    if (purged < MAX_BATCH_ITEMS || !this.#isRunning) return;
    await nextTurn();
    this.#loop.pollIn(0);
  }

  /** A role that does not own the tables leaves them to autovacuum. PGlite has none. */
  async #vacuum(): Promise<void> {
    const { store } = this;
    const startedAt = performance.now();
    this.#jobsSinceVacuum = 0;
    const owned = await store.rows<{ name: string }>(
      `SELECT tablename AS name FROM pg_tables
        WHERE schemaname = $1 AND tablename ^@ 'durable_' AND pg_has_role(tableowner, 'USAGE')`,
      [store.schemaName],
    );
    const tables = owned
      .filter(({ name }) => store.database.isSingleProcess || BUSY_TABLES.test(name))
      .map(({ name }) => `${store.schema}.${name}`);
    if (tables.length === 0) return;
    await store.rows(`VACUUM (SKIP_LOCKED, INDEX_CLEANUP, TRUNCATE false) ${tables.join(', ')}`);
    this.#vacuumAt = performance.now() + VACUUM_REST * (performance.now() - startedAt);
  }
}
