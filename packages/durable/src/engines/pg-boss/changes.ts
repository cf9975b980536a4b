import type { StatementOptions } from 'nestjs-async/internal/sql';
import { MAX_ATTEMPTS_KEPT } from '../../engine/job.js';
import { millis, millisUntil, type Store } from './store.js';
import { issueTicketsSql } from './tickets.js';

// The SQL that every change of a job's state shares. The job's row is `j`.

/** What a change must return from its CTE `changed`. */
export const CHANGED = `j.id, j.position, j.queue, j.lane, j.state, j.ticket, j.priority, j.run_at,
  j.order_key, j.concurrency_key, j.rate_key, j.is_limited`;

/** Sets a job to be due. One with keys is held until `Admission` lets it through. */
export const BECOME_DUE = `state = CASE WHEN j.is_limited THEN 'held' ELSE 'waiting' END,
  ticket = CASE WHEN NOT j.is_limited THEN gen_random_uuid() END`;

/** @param keep SQL for the milliseconds to keep it, or NULL for ever */
export const expireAfter = (keep: string): string => `expires_at = now() + ${millis(keep)},
  call = CASE WHEN ${keep} = 0 THEN NULL ELSE j.call END`;

/** @param attempt SQL for the entry to add, or NULL */
export const addAttempt = (attempt: string): string => `attempts = CASE
  WHEN ${attempt} IS NULL THEN j.attempts
  WHEN jsonb_array_length(j.attempts) < ${MAX_ATTEMPTS_KEPT} THEN j.attempts || ${attempt}
  ELSE (j.attempts - 0) || ${attempt} END`;

export interface Change {
  /** Of the jobs that were changed. */
  readonly ids: string[];
  /** Those that have new tickets. */
  readonly lanes: string[];
  /** Whether `Admission` has something to look at. */
  readonly hasSignals: boolean;
  /** In how many milliseconds the first of them that is delayed is due. */
  readonly dueIn: number | null;
}

/** A CTE that tells `Admission` of each job with keys in the CTE `changed`. */
export const signalSql = (schema: string): string => `
  signalled AS (
    INSERT INTO ${schema}.durable_signals (order_key, queue, concurrency_key, rate_key, priority)
    SELECT DISTINCT order_key, queue, concurrency_key, rate_key, priority
      FROM changed WHERE is_limited)`;

export const SUMMARY = `
  coalesce(json_agg(id), '[]') AS ids,
  coalesce(array_agg(DISTINCT lane) FILTER (WHERE state = 'waiting'), '{}') AS lanes,
  coalesce(bool_or(is_limited), false) AS "hasSignals",
  ${millisUntil(`min(run_at) FILTER (WHERE state = 'delayed')`)} AS "dueIn"`;

/**
 * Changes jobs, and in the same statement issues the tickets and leaves the signals that follow.
 *
 * @param ctes among them `changed`, which returns `CHANGED`
 */
export async function changeJobs(
  store: Store,
  ctes: string,
  values: readonly unknown[],
  options?: StatementOptions,
): Promise<Change> {
  const { schema } = store;
  const [change] = await store.rows<Change>(
    `WITH ${ctes}, ${issueTicketsSql(schema)}, ${signalSql(schema)} SELECT ${SUMMARY} FROM changed`,
    values,
    options,
  );
  return change!;
}

/** Is told of each change once it has been committed. */
export type OnChange = (change: Change) => void;
