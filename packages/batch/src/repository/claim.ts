import { createHash } from 'node:crypto';
import type { Database, Queryable } from 'nestjs-async/internal/sql';
import { JobAlreadyCompletedError, JobAlreadyRunningError } from '../errors.js';
import { LEASE_LAPSED } from './execution-store.js';
import { CHUNK_LOCK_CLASS, chunkLockOf, type StepState } from './step-store.js';

interface Launch {
  readonly job: string;
  /** In their stored form. */
  readonly params: string;
  readonly stepNames: readonly string[];
  readonly lease: number;
}

export interface Claim {
  readonly executionId: string;
  /** Where each step stands, by name. */
  readonly states: ReadonlyMap<string, StepState>;
}

/** Adds an execution that goes on from the instance's last commit, or refuses the launch. */
export function claim(database: Database, launch: Launch): Promise<Claim> {
  const { job, params, stepNames, lease } = launch;
  return database.transaction(async (tx) => {
    await tx.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
    if (database.kind === 'postgres') {
      // A node that freezes in here must not hold the instance for ever.
      await tx.query(`SET LOCAL idle_in_transaction_session_timeout = '20s'`);
    }
    // The update changes nothing. It locks the row, so that launches take turns.
    const instance = await tx.query<{ id: string }>(
      `INSERT INTO nestjs_async.batch_instances (job, params, params_hash) VALUES ($1, $2, $3)
       ON CONFLICT (job, params_hash) DO UPDATE SET params = batch_instances.params
       RETURNING id::text`,
      [job, params, createHash('sha256').update(params).digest('hex')],
    );
    const instanceId = instance.rows[0]!.id;
    await takeOver(tx, job, instanceId);

    const execution = await tx.query<{ id: string }>(
      `INSERT INTO nestjs_async.batch_executions (instance_id, lease_until)
       VALUES ($1, clock_timestamp() + $2 * interval '1 millisecond') RETURNING id::text`,
      [instanceId, lease],
    );
    const executionId = execution.rows[0]!.id;
    return { executionId, states: await inheritSteps(tx, instanceId, executionId, stepNames) };
  });
}

async function takeOver(tx: Queryable, job: string, instanceId: string): Promise<void> {
  const { rows } = await tx.query<{ id: string; status: string; millisLeft: number }>(
    `SELECT e.id::text, status,
            (extract(epoch FROM lease_until - clock_timestamp()) * 1000)::float8 AS "millisLeft"
       FROM nestjs_async.batch_executions e
      WHERE instance_id = $1 ORDER BY e.id DESC LIMIT 1 FOR NO KEY UPDATE`,
    [instanceId],
  );
  const [latest] = rows;
  if (!latest) return;
  const { id, status, millisLeft } = latest;
  if (status === 'completed') throw new JobAlreadyCompletedError(job, id);
  if (status === 'running' && millisLeft > 0) {
    throw new JobAlreadyRunningError(job, id, Math.ceil(millisLeft));
  }

  await endOpenChunk(tx, id);
  await tx.query(
    `UPDATE nestjs_async.batch_executions SET status = 'failed', ended_at = lease_until, error = $2
      WHERE id = $1 AND status = 'running'`,
    [id, LEASE_LAPSED],
  );
  // The fence. It waits for a checkpoint that is being committed, and no later one finds its row.
  // Pending rows are locked as well, or the former owner could begin one before this commits.
  await tx.query(
    `UPDATE nestjs_async.batch_steps
        SET status = CASE status WHEN 'running' THEN 'failed' ELSE status END
      WHERE execution_id = $1`,
    [id],
  );
}

/** An owner that froze in mid-chunk still locks the very rows that its successor has to write. */
async function endOpenChunk(tx: Queryable, executionId: string): Promise<void> {
  await tx.query('SAVEPOINT end_open_chunk');
  await tx
    .query(
      `SELECT pg_terminate_backend(pid) FROM pg_locks
        WHERE locktype = 'advisory' AND classid = ${CHUNK_LOCK_CLASS} AND objsubid = 2
          AND objid::bigint = ${chunkLockOf('$1')}
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
      [executionId],
    )
    // Another role's session cannot be ended. The fence holds all the same; its locks are waited for.
    .catch(() => tx.query('ROLLBACK TO end_open_chunk'));
}

async function inheritSteps(
  tx: Queryable,
  instanceId: string,
  executionId: string,
  stepNames: readonly string[],
): Promise<Map<string, StepState>> {
  const { rows } = await tx.query<StepState & { name: string }>(
    `INSERT INTO nestjs_async.batch_steps
            (execution_id, name, ordinal, status, position, commits, written, filtered, skipped, total)
     SELECT $2, step.name, step.ordinal,
            CASE past.status WHEN 'completed' THEN 'completed' ELSE 'pending' END,
            past.position, coalesce(past.commits, 0), coalesce(past.written, 0),
            coalesce(past.filtered, 0), coalesce(past.skipped, 0), past.total
       FROM unnest($3::text[]) WITH ORDINALITY AS step (name, ordinal)
       LEFT JOIN LATERAL (
              SELECT s.* FROM nestjs_async.batch_steps s
                JOIN nestjs_async.batch_executions e ON e.id = s.execution_id
               WHERE e.instance_id = $1 AND s.name = step.name
               ORDER BY e.id DESC LIMIT 1) past ON true
     RETURNING name, status = 'completed' AS "isCompleted", position,
               commits::float8, written::float8, filtered::float8, skipped::float8`,
    [instanceId, executionId, stepNames],
  );
  return new Map(rows.map(({ name, ...state }) => [name, state]));
}
