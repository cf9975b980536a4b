import { storedError, type Queryable } from 'nestjs-async/internal/sql';
import type { SkipPhase } from '../job/job-execution.js';

// These statements also run through an ORM's raw query, so each is a SELECT or returns nothing,
// and uses only types that all of them pass through alike.

/** A step as of one commit. */
export interface StepState {
  readonly isCompleted: boolean;
  /** In its stored form. */
  readonly position: string | null;
  readonly commits: number;
  readonly written: number;
  readonly filtered: number;
  readonly skipped: number;
}

export interface SkipRecord {
  readonly phase: SkipPhase;
  /** In its stored form. */
  readonly position: string | null;
  readonly error: unknown;
}

/** The two keys of the advisory lock by which a successor finds an open chunk transaction. */
export const CHUNK_LOCK_CLASS = 0x62_61_74_63;
export const chunkLockOf = (executionId: string): string =>
  `(${executionId}::bigint % 2147483648)::integer`;

const OWNED_STEP = `s.execution_id = $1::bigint AND s.name = $2 AND s.status <> 'failed'
  AND e.id = s.execution_id AND e.status = 'running'`;

/** One step's row, for the execution that owns it. */
export class StepStore {
  readonly #key: [executionId: string, step: string];

  constructor(executionId: string, step: string) {
    this.#key = [executionId, step];
  }

  async markRunning(sql: Queryable, total: number | undefined): Promise<void> {
    await sql.query(
      `UPDATE nestjs_async.batch_steps s SET status = 'running', total = $3
         FROM nestjs_async.batch_executions e WHERE ${OWNED_STEP}`,
      [...this.#key, total ?? null],
    );
  }

  /**
   * The first statement of a transaction. It spares a former owner the work, but is not the fence.
   *
   * @returns the number of commits so far, or `undefined` if the step is no longer ours
   */
  async enter(tx: Queryable): Promise<number | undefined> {
    const { rows } = await tx.query<{ commits: string }>(
      `SELECT s.commits::text,
              pg_try_advisory_xact_lock_shared(${CHUNK_LOCK_CLASS}, ${chunkLockOf('$1')}) AS locked
         FROM nestjs_async.batch_steps s
        WHERE s.execution_id = $1::bigint AND s.name = $2 AND s.status IN ('running', 'completed')`,
      this.#key,
    );
    return rows[0] && Number(rows[0].commits);
  }

  /**
   * The last statement of a transaction, and its fence: the row must be ours, and at the commit
   * before this one. It stays locked until the commit, so no takeover can come in between.
   *
   * @returns `undefined` if the transaction must not commit
   */
  async checkpoint(
    tx: Queryable,
    { isCompleted, position, commits, written, filtered, skipped }: StepState,
    itemsPerSecond: number,
  ): Promise<{ isStopRequested: boolean } | undefined> {
    const status = isCompleted ? 'completed' : 'running';
    const { rows } = await tx.query<{ isStopRequested: boolean }>(
      `WITH saved AS (
         UPDATE nestjs_async.batch_steps s
            SET status = $3, position = $4, commits = $5::bigint, written = $6::bigint,
                filtered = $7::bigint, skipped = $8::bigint, items_per_second = $9::float8
           FROM nestjs_async.batch_executions e
          WHERE ${OWNED_STEP} AND s.commits = $5::bigint - 1
         RETURNING e.stop_requested
       )
       SELECT stop_requested AS "isStopRequested" FROM saved`,
      [...this.#key, status, position, commits, written, filtered, skipped, itemsPerSecond],
    );
    return rows[0];
  }

  async recordSkips(tx: Queryable, skips: readonly SkipRecord[]): Promise<void> {
    const errors = skips.map(({ error }) => storedError(error));
    await tx.query(
      `INSERT INTO nestjs_async.batch_skips
              (execution_id, step, phase, position, error_name, error_message)
       SELECT $1::bigint, $2::text, * FROM unnest($3::text[], $4::text[], $5::text[], $6::text[])`,
      [
        ...this.#key,
        skips.map(({ phase }) => phase),
        skips.map(({ position }) => position),
        errors.map(({ name }) => name),
        errors.map(({ message }) => message),
      ],
    );
  }
}
