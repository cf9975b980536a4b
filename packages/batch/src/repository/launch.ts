import { createHash } from 'node:crypto';
import { describeError } from 'nestjs-async/internal/codec';
import type { Queryable } from 'nestjs-async/internal/sql';
import { JobAlreadyCompletedError, JobAlreadyRunningError } from '../errors.js';
import { crashesSql, endExecution, LEASE_LAPSED, needsWorkerSql } from './execution-store.js';
import type { Repository } from './schema.js';
import { chunkLockOf, type StepState } from './step-store.js';

export interface Launch {
  readonly job: string;
  /** Both in their stored form. */
  readonly params: string;
  readonly context: string | null;
}

interface Latest {
  readonly id: string;
  readonly status: string;
  readonly leaseMillisLeft: number;
  readonly needsWorker: boolean;
  readonly crashes: number;
}

/** An instance whose row is locked, so that launches take turns. */
export class LockedInstance {
  private constructor(
    private readonly tx: Queryable,
    private readonly schema: string,
    private readonly launch: Launch,
    private readonly id: string,
    private readonly latest: Latest | undefined,
  ) {}

  /** Runs `work` in one transaction. The instance is created if it is new. */
  static use<Result>(
    { database, schema }: Repository,
    launch: Launch,
    work: (instance: LockedInstance, tx: Queryable) => Promise<Result>,
  ): Promise<Result> {
    const { job, params } = launch;
    return database.transaction(async (tx) => {
      // The update changes nothing. It is there to lock the row.
      const instance = await tx.query<{ id: string }>(
        `INSERT INTO ${schema}.batch_instances (job, params, params_hash) VALUES ($1, $2, $3)
         ON CONFLICT (job, params_hash) DO UPDATE SET params = batch_instances.params RETURNING id`,
        [job, params, createHash('sha256').update(params).digest('hex')],
      );
      const { id } = instance.rows[0]!;
      const latest = await tx.query<Latest>(
        `SELECT id, status, ${needsWorkerSql(schema)} AS "needsWorker", ${crashesSql(schema)} AS crashes,
                ceil(extract(epoch FROM lease_until - clock_timestamp()) * 1000)::float8 AS "leaseMillisLeft"
           FROM ${schema}.batch_executions e
          WHERE instance_id = $1 ORDER BY id DESC LIMIT 1 FOR NO KEY UPDATE OF e`,
        [id],
      );
      return work(new LockedInstance(tx, schema, launch, id, latest.rows[0]), tx);
    });
  }

  /** Whether that execution is still the latest, and still without a process. */
  isUnattended(executionId: string): boolean {
    return this.latest?.id === executionId && this.latest.needsWorker;
  }

  /**
   * Adds an execution that goes on from the last commit, or refuses the launch.
   *
   * @param lease `undefined` leaves the execution waiting for a worker
   * @returns its id
   */
  async addExecution(lease: number | undefined): Promise<string> {
    const { tx, schema, latest } = this;
    const { job, context } = this.launch;
    if (latest?.status === 'completed') throw new JobAlreadyCompletedError(job, latest.id);
    if (latest?.status === 'running' && latest.leaseMillisLeft > 0) {
      throw new JobAlreadyRunningError(job, latest.id, latest.leaseMillisLeft);
    }
    const leaseEnd = `clock_timestamp() + ${lease ?? 0} * interval '1 millisecond'`;

    if (latest?.status === 'waiting') {
      if (lease === undefined) throw new JobAlreadyRunningError(job, latest.id, 0);
      await tx.query(
        `UPDATE ${schema}.batch_executions
            SET status = 'running', lease_until = ${leaseEnd}, started_at = now(), context = $2
          WHERE id = $1`,
        [latest.id, context],
      );
      return latest.id;
    }

    if (latest) await this.#takeOver(latest.id);
    const { rows } = await tx.query<{ id: string }>(
      `INSERT INTO ${schema}.batch_executions (instance_id, status, lease_until, crashes, context)
       VALUES ($1, $2, ${leaseEnd}, $3, $4) RETURNING id`,
      [this.id, lease === undefined ? 'waiting' : 'running', latest?.crashes ?? 0, context],
    );
    return rows[0]!.id;
  }

  /** Ends the latest execution, whose lease has lapsed, as failed. */
  async giveUp(error: Error): Promise<void> {
    const { id } = this.latest!;
    await this.#endOpenChunk(id);
    await endExecution(this.tx, this.schema, id, { status: 'failed', error: describeError(error) });
  }

  async #takeOver(executionId: string): Promise<void> {
    const { tx, schema } = this;
    await this.#endOpenChunk(executionId);
    await tx.query(
      `UPDATE ${schema}.batch_executions
          SET may_resume = false, ended_at = coalesce(ended_at, lease_until),
              status = CASE status WHEN 'running' THEN 'failed' ELSE status END,
              error = CASE status WHEN 'running' THEN $2 ELSE error END
        WHERE id = $1`,
      [executionId, LEASE_LAPSED],
    );
    // The fence. It waits for a checkpoint that is being committed, and no later one finds its row.
    // Pending rows are locked as well, or the former owner could begin one before this commits.
    await tx.query(
      `UPDATE ${schema}.batch_steps
          SET status = CASE status WHEN 'running' THEN 'failed' ELSE status END
        WHERE execution_id = $1`,
      [executionId],
    );
  }

  /** An owner that froze in mid-chunk still locks the very rows that its successor has to write. */
  async #endOpenChunk(executionId: string): Promise<void> {
    const { tx, schema } = this;
    await tx.query('SAVEPOINT end_open_chunk');
    await tx
      .query(
        `SELECT pg_terminate_backend(pid) FROM pg_locks
          WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND objsubid = 2
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
        chunkLockOf(schema, executionId),
      )
      // Another role's session cannot be ended. The fence still holds, and we wait for its locks.
      .catch(() => tx.query('ROLLBACK TO end_open_chunk'));
  }
}

/**
 * Gives an execution its steps, each with the progress that it last had in the instance. It can be
 * sent twice.
 *
 * @returns them by name, or none if the execution has been taken over
 */
export async function addSteps(
  sql: Queryable,
  schema: string,
  executionId: string,
  names: readonly string[],
): Promise<Map<string, StepState>> {
  const { rows } = await sql.query<StepState & { name: string }>(
    `WITH execution AS (
       SELECT id, instance_id FROM ${schema}.batch_executions
        WHERE id = $1 AND status = 'running' FOR SHARE
     ), added AS (
       INSERT INTO ${schema}.batch_steps
              (execution_id, name, ordinal, status, position, previous_position, checksum,
               commits, written, filtered, ignored, skipped, total)
       SELECT execution.id, step.name, step.ordinal,
              CASE past.status WHEN 'completed' THEN 'completed' ELSE 'pending' END,
              past.position, past.previous_position, past.checksum,
              coalesce(past.commits, 0), coalesce(past.written, 0), coalesce(past.filtered, 0),
              coalesce(past.ignored, 0), coalesce(past.skipped, 0), past.total
         FROM execution CROSS JOIN unnest($2::text[]) WITH ORDINALITY AS step (name, ordinal)
         LEFT JOIN LATERAL (
                SELECT s.* FROM ${schema}.batch_steps s
                  JOIN ${schema}.batch_executions e ON e.id = s.execution_id
                 WHERE e.instance_id = execution.instance_id AND s.name = step.name
                 ORDER BY e.id DESC LIMIT 1) past ON true
           ON CONFLICT (execution_id, name) DO UPDATE SET ordinal = excluded.ordinal
       RETURNING *
     )
     SELECT name, status = 'completed' AS "isCompleted", position,
            previous_position AS "previousPosition", checksum::float8,
            commits::float8, written::float8, filtered::float8, ignored::float8, skipped::float8
       FROM added`,
    [executionId, [...names]],
  );
  return new Map(rows.map(({ name, ...state }) => [name, state]));
}
