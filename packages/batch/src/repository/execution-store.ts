import { isRowId, type Queryable } from 'nestjs-async/internal/sql';
import type { JobResult } from '../job/job-execution.js';

// Leases are timed by the database's clock alone, so the clocks of the nodes do not matter.

export const LEASE_LAPSED = 'Its lease lapsed: the process died, froze or lost the database.';

/** @returns `undefined` if another execution has taken over */
export async function renewLease(
  database: Queryable,
  executionId: string,
  lease: number,
): Promise<{ isStopRequested: boolean } | undefined> {
  const { rows } = await database.query<{ isStopRequested: boolean }>(
    `UPDATE nestjs_async.batch_executions
        SET lease_until = clock_timestamp() + $2 * interval '1 millisecond'
      WHERE id = $1 AND status = 'running'
      RETURNING stop_requested AS "isStopRequested"`,
    [executionId, lease],
  );
  return rows[0];
}

/** @returns whether the execution was running */
export async function requestStop(database: Queryable, executionId: string): Promise<boolean> {
  if (!isRowId(executionId)) return false;
  const { rows } = await database.query<{ isAlive: boolean }>(
    `UPDATE nestjs_async.batch_executions SET stop_requested = true
      WHERE id = $1 AND status = 'running'
      RETURNING lease_until > clock_timestamp() AS "isAlive"`,
    [executionId],
  );
  return rows[0]?.isAlive ?? false;
}

/** @returns `false` if another execution has taken over */
export async function endExecution(
  database: Queryable,
  executionId: string,
  status: JobResult['status'],
  message: string | undefined,
): Promise<boolean> {
  const { rows } = await database.query(
    `WITH execution AS (
       UPDATE nestjs_async.batch_executions SET status = $2, error = $3, ended_at = now()
        WHERE id = $1 AND status = 'running' RETURNING id
     ), steps AS (
       UPDATE nestjs_async.batch_steps SET status = $2
        WHERE execution_id = (SELECT id FROM execution) AND status = 'running'
     )
     SELECT id FROM execution`,
    [executionId, status, message ?? null],
  );
  return rows.length > 0;
}
