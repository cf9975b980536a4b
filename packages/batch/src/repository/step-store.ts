import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { describeError, encodeCanonical } from 'nestjs-async/internal/codec';
import { DEFAULT_SCHEMA_NAME, quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';
import type { SkipPhase } from '../job/job-execution.js';
import type { Repository } from './schema.js';

// A statement that takes `tx` runs in the user's transaction, maybe through an ORM's raw query. So
// it reads only text columns, and it never scans batch_steps: under SERIALIZABLE that would make
// the chunks of any two jobs conflict.

/** What has become of the items that were read. */
export interface Tallies {
  readonly written: number;
  readonly filtered: number;
  readonly ignored: number;
  readonly skipped: number;
}

/** A step as of one commit. Positions are in their stored form. */
export interface StepState extends Tallies {
  readonly isCompleted: boolean;
  readonly position: string | null;
  /**
   * The position before `position`, as `[value]`, or `[]` at the start. It is `null` once the next
   * item is known to have a position of its own.
   */
  readonly previousPosition: string | null;
  /** The CRC-32 of the items up to `position`, if the reader has `contentOf`. */
  readonly checksum: number | null;
  readonly commits: number;
}

export interface Skip {
  readonly phase: SkipPhase;
  readonly position: unknown;
  readonly error: unknown;
  /** `undefined` unless it is to be kept. */
  readonly item: unknown;
}

const MAX_ITEM_TEXT = 10_000;

/**
 * The two keys of the advisory lock by which a successor finds an open chunk transaction. Each
 * schema counts its executions from 1, so the first key differs between schemas.
 */
export function chunkLockOf(schema: string, executionId: string): [number, number] {
  const isDefault = schema === quoteIdentifier(DEFAULT_SCHEMA_NAME);
  const hash = isDefault
    ? 0x62_61_74_63
    : createHash('sha256').update(schema).digest().readInt32BE();
  return [hash & 0x7f_ff_ff_ff, Number(BigInt(executionId) % 2n ** 31n)];
}

/** A bad item may be odd in any way, and keeping it must not fail the step. */
function storedItem(item: unknown): string | null {
  if (item === undefined) return null;
  const asJson = (): unknown =>
    JSON.parse(
      JSON.stringify(item, (_, part: unknown) => (typeof part === 'bigint' ? String(part) : part)),
    );
  for (const form of [() => item, asJson]) {
    try {
      return encodeCanonical(form(), 'The item');
    } catch {
      // The next form keeps less of it.
    }
  }
  return encodeCanonical(inspect(item).slice(0, MAX_ITEM_TEXT), 'The item');
}

/** One step's row, for the execution that owns it. */
export class StepStore {
  /**
   * The condition that a transaction checks first. It also takes the lock of `chunkLockOf`. It is
   * false for a former owner, which spares that one the work; `checkpoint` is what stops its commit.
   */
  readonly isOwnerSql: string;
  readonly #key: [executionId: string, step: string];

  constructor(
    private readonly repository: Repository,
    executionId: string,
    step: string,
  ) {
    this.#key = [executionId, step];
    const lock = chunkLockOf(repository.schema, executionId).join();
    this.isOwnerSql = `(
      SELECT pg_try_advisory_xact_lock_shared(${lock}) FROM ${repository.schema}.batch_executions
       WHERE id = ${BigInt(executionId)} AND status = 'running') IS NOT NULL`;
  }

  async markRunning(total: number | undefined): Promise<void> {
    const { database, schema } = this.repository;
    await database.query(
      `UPDATE ${schema}.batch_steps s SET status = 'running', total = $3
         FROM ${schema}.batch_executions e
        WHERE s.execution_id = $1 AND s.name = $2 AND s.status <> 'failed'
          AND e.id = s.execution_id AND e.status = 'running'`,
      [...this.#key, total],
    );
  }

  /**
   * The last statement of a transaction, and its fence: the row must be ours, and at the commit
   * before this one. It stays locked until the commit, so no takeover can come in between. The row
   * always exists. ON CONFLICT is the way to find it without a scan.
   *
   * @returns `undefined` if the transaction must not commit
   */
  async checkpoint(
    tx: Queryable,
    state: StepState,
    itemsPerSecond: number,
  ): Promise<{ isStopRequested: boolean } | undefined> {
    const { schema } = this.repository;
    const status = state.isCompleted ? 'completed' : 'running';
    const { checksum, commits, written, filtered, ignored, skipped } = state;
    const numbers = [
      checksum ?? 'NULL',
      commits,
      written,
      filtered,
      ignored,
      skipped,
      itemsPerSecond,
    ];
    const { rows } = await tx.query<{ stop: string }>(
      `SELECT stop::text FROM ${schema}.batch_checkpoint(
         $1::text::bigint, $2::text, $3::text, $4::text, '${status}', ${numbers.join()}) AS stop`,
      [...this.#key, state.position, state.previousPosition],
    );
    return rows[0] && { isStopRequested: rows[0].stop === 'true' };
  }

  async recordSkips(tx: Queryable, skips: readonly Skip[], isCommitted: boolean): Promise<void> {
    const withoutStacks = (key: string, part: unknown): unknown =>
      key === 'stack' ? undefined : part;
    const records = skips.map(({ phase, position, error, item }) => {
      const described = describeError(error);
      const hasMore = described.cause ?? described.errors;
      return [
        phase,
        encodeCanonical(position, `A position of the step '${this.#key[1]}'`),
        described.name,
        described.message,
        hasMore ? JSON.stringify(described, withoutStacks) : null,
        storedItem(item),
      ];
    });
    await tx.query(
      `INSERT INTO ${this.repository.schema}.batch_skips
              (execution_id, step, phase, position, error_name, error_message, error_details, item,
               is_committed)
       SELECT $1::text::bigint, $2::text, r->>0, r->>1, r->>2, r->>3, r->>4, r->>5, ${isCommitted}
         FROM json_array_elements($3::text::json) AS r`,
      [...this.#key, JSON.stringify(records)],
    );
  }

  /** It waits for a commit that is under way. */
  async commits(): Promise<number | undefined> {
    const { database, schema } = this.repository;
    const { rows } = await database.query<{ commits: number }>(
      `SELECT commits::float8 FROM ${schema}.batch_steps
        WHERE execution_id = $1 AND name = $2 FOR SHARE`,
      this.#key,
    );
    return rows[0]?.commits;
  }

  async isOwnedAt(commits: number): Promise<boolean> {
    const { database, schema } = this.repository;
    const { rows } = await database.query(
      `SELECT FROM ${schema}.batch_steps s JOIN ${schema}.batch_executions e ON e.id = execution_id
        WHERE e.id = $1 AND e.status = 'running' AND s.name = $2 AND s.commits = $3`,
      [...this.#key, commits],
    );
    return rows.length > 0;
  }

  /** Forgets the position before that of the given commit. */
  async confirm(commits: number): Promise<void> {
    const { database, schema } = this.repository;
    await database.query(
      `UPDATE ${schema}.batch_steps SET previous_position = NULL
        WHERE execution_id = $1 AND name = $2 AND commits = $3 AND status = 'running'`,
      [...this.#key, commits],
    );
  }

  async replacePosition(commits: number, position: string): Promise<void> {
    const { database, schema } = this.repository;
    await database.query(
      `UPDATE ${schema}.batch_steps SET position = $4
        WHERE execution_id = $1 AND name = $2 AND commits = $3 AND status = 'running'`,
      [...this.#key, commits, position],
    );
  }
}
