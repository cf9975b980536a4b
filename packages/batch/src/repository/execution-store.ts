import type { ErrorDescription } from 'nestjs-async/internal/codec';
import type { Queryable } from 'nestjs-async/internal/sql';
import type { JobResult } from '../job/job-execution.js';
import type { Repository } from './schema.js';

// Leases are timed by the database's clock alone, so the clocks of the nodes do not matter.
// An execution that is 'stopped' without `stop_requested` was stopped by a shutdown.

export const LEASE_LAPSED = 'Its lease lapsed: the process died, froze or lost the database.';

/** Whether text from outside can be compared with a bigint column at all. */
export function isRowId(text: string): boolean {
  return /^\d{1,18}$/.test(text);
}

/** Of the execution `e`: the id of the one that went on from it, or NULL. */
export const successorSql = (schema: string): string => `(
  SELECT min(later.id) FROM ${schema}.batch_executions later
   WHERE later.instance_id = e.instance_id AND later.id > e.id)`;

/** Whether the execution `e` is for a worker to take up without being asked. */
export const needsWorkerSql = (schema: string): string => `(
  e.may_resume AND NOT e.stop_requested AND e.status IN ('waiting', 'running', 'stopped')
  AND (e.status <> 'running' OR e.lease_until <= now()) AND ${successorSql(schema)} IS NULL)`;

/** How many processes in a row have died since the last commit, if `e` needs a worker. */
export const crashesSql = (schema: string): string => `(
  CASE WHEN e.status = 'waiting' THEN e.crashes
       WHEN e.status <> 'running' THEN 0
       -- Only a commit of this execution's own sets a rate.
       WHEN EXISTS (SELECT FROM ${schema}.batch_steps
                     WHERE execution_id = e.id AND items_per_second IS NOT NULL) THEN 1
       ELSE e.crashes + 1 END)`;

/** An execution that was interrupted, or that is waiting for its first worker. */
export interface Unattended {
  readonly id: string;
  readonly job: string;
  /** Both in their stored form. */
  readonly params: string;
  readonly context: string | null;
  readonly crashes: number;
}

/** @param grace milliseconds for which an interrupted execution is left to an explicit launch */
export async function findUnattended(
  { database, schema }: Repository,
  jobs: readonly string[],
  grace: number,
): Promise<Unattended[]> {
  const { rows } = await database.query<Unattended>(
    `SELECT e.id, i.job, i.params, e.context, ${crashesSql(schema)} AS crashes
       FROM ${schema}.batch_executions e JOIN ${schema}.batch_instances i ON i.id = e.instance_id
      WHERE ${needsWorkerSql(schema)} AND i.job = ANY($1::text[])
        AND (e.status = 'waiting'
             OR coalesce(e.ended_at, e.lease_until) <= now() - $2::float8 * interval '1 millisecond')
      ORDER BY e.id LIMIT 100`,
    [jobs, grace],
  );
  return rows;
}

/** @returns `undefined` if another execution has taken over */
export async function renewLease(
  { database, schema }: Repository,
  executionId: string,
  lease: number,
): Promise<{ isStopRequested: boolean } | undefined> {
  const { rows } = await database.reserved.query<{ isStopRequested: boolean }>(
    `UPDATE ${schema}.batch_executions
        SET lease_until = clock_timestamp() + $2::float8 * interval '1 millisecond'
      WHERE id = $1 AND status = 'running'
      RETURNING stop_requested AS "isStopRequested"`,
    [executionId, lease],
  );
  return rows[0];
}

/** @returns whether the execution was running, or was going to */
export async function requestStop(
  { database, schema }: Repository,
  executionId: string,
): Promise<boolean> {
  if (!isRowId(executionId)) return false;
  const { rows } = await database.query(
    `UPDATE ${schema}.batch_executions e
        SET stop_requested = true,
            status = CASE status WHEN 'waiting' THEN 'stopped' ELSE status END,
            ended_at = CASE status WHEN 'waiting' THEN now() ELSE ended_at END
      WHERE id = $1 AND (status = 'running' AND lease_until > now() OR ${needsWorkerSql(schema)})
      RETURNING id`,
    [executionId],
  );
  return rows.length > 0;
}

export interface Ending {
  readonly status: JobResult['status'];
  readonly isStopRequested?: boolean;
  readonly error?: ErrorDescription;
}

/** It can be sent twice. @returns `undefined` if another execution has taken over */
export async function endExecution(
  sql: Queryable,
  schema: string,
  executionId: string,
  { status, isStopRequested = false, error }: Ending,
): Promise<{ isStopRequested: boolean } | undefined> {
  const { rows } = await sql.query<{ isStopRequested: boolean }>(
    `WITH execution AS (
       UPDATE ${schema}.batch_executions
          SET status = $2, stop_requested = stop_requested OR $3, error = $4, error_details = $5,
              ended_at = now()
        WHERE id = $1
          AND (status IN ('waiting', 'running') OR status = $2 AND error IS NOT DISTINCT FROM $4)
        RETURNING id, stop_requested
     ), steps AS (
       UPDATE ${schema}.batch_steps SET status = $2
        WHERE execution_id = (SELECT id FROM execution) AND status = 'running'
     )
     SELECT stop_requested AS "isStopRequested" FROM execution`,
    [executionId, status, isStopRequested, error?.message, error && JSON.stringify(error)],
  );
  return rows[0];
}
