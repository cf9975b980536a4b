import { DEFAULT_PAGE_LIMIT, pageOf, parsePageLimit, type Page } from 'nestjs-async/internal';
import { invalidOption, oneOf, parseDuration, parseText, readOptions } from 'nestjs-async/internal';
import { decodeCanonical, type ErrorDescription } from 'nestjs-async/internal/codec';
import type {
  ExecutionQuery,
  JobExecution,
  PageQuery,
  PruneOptions,
  SkippedItem,
  StepExecution,
} from '../job/job-execution.js';
import { millisLeftOf } from '../step/progress.js';
import { isRowId, LEASE_LAPSED, needsWorkerSql, successorSql } from './execution-store.js';
import type { Repository } from './schema.js';

const pageParsers = {
  limit: parsePageLimit,
  after(value: unknown, label: string): string {
    const position = parseText(value, label);
    if (isRowId(position)) return position;
    throw invalidOption(label, "the 'next' of an earlier page", value);
  },
};

const executionParsers = {
  ...pageParsers,
  job: parseText,
  status: oneOf(['waiting', 'running', 'completed', 'failed', 'stopped']),
};

const PRUNE_BATCH = 200;

const executionsSql = (schema: string): string => `
  SELECT e.id::text AS id, json_strip_nulls(json_build_object(
           'job', i.job, 'params', i.params, 'status', seen.status,
           'isStopping', seen.status = 'running' AND e.stop_requested,
           'isRestartable', seen.status IN ('failed', 'stopped') AND seen.successor IS NULL,
           'stoppedBy', CASE WHEN e.status <> 'stopped' THEN NULL
                             WHEN e.stop_requested THEN 'user' ELSE 'shutdown' END,
           'willResume', e.status <> 'waiting' AND ${needsWorkerSql(schema)},
           'resumedBy', seen.successor::text, 'errorDetails', e.error_details,
           'startedAt', e.started_at,
           'endedAt', CASE WHEN seen.status = e.status THEN e.ended_at ELSE e.lease_until END,
           'error', CASE WHEN seen.status = e.status THEN e.error ELSE '${LEASE_LAPSED}' END,
           'steps', (
             SELECT coalesce(json_agg(json_build_object(
                      'name', s.name,
                      'status', CASE s.status WHEN 'running' THEN seen.status ELSE s.status END,
                      'read', s.written + s.filtered + s.ignored + s.skipped,
                      'written', s.written, 'filtered', s.filtered, 'skipped', s.skipped,
                      'ignored', nullif(s.ignored, 0),
                      'total', s.total, 'itemsPerSecond', s.items_per_second
                    ) ORDER BY s.ordinal), '[]')
               FROM ${schema}.batch_steps s WHERE s.execution_id = e.id)
         ))::text AS json
    FROM ${schema}.batch_executions e
    JOIN ${schema}.batch_instances i ON i.id = e.instance_id,
         LATERAL (SELECT CASE WHEN e.status = 'running' AND e.lease_until <= now() THEN 'failed'
                              ELSE e.status END AS status,
                         ${successorSql(schema)} AS successor) seen`;

interface Row {
  id: string;
  json: string;
}

/** `Value` with some of its fields still as text. */
type Stored<Value, Fields extends keyof Value> = Omit<Value, Fields> & Record<Fields, string>;

/** Reads what all nodes have recorded. */
export class ExecutionHistory {
  constructor(private readonly repository: Repository) {}

  async executions(query: ExecutionQuery): Promise<Page<JobExecution>> {
    const options = readOptions(query, executionParsers, 'JobLauncher.executions');
    const { job = null, status = null, after = null, limit = DEFAULT_PAGE_LIMIT } = options;
    const { database, schema } = this.repository;
    const { rows } = await database.query<Row>(
      `${executionsSql(schema)}
        WHERE ($1::text IS NULL OR i.job = $1) AND ($2::text IS NULL OR seen.status = $2)
          AND ($3::bigint IS NULL OR e.id < $3)
        ORDER BY e.id DESC LIMIT $4`,
      [job, status, after, limit + 1],
    );
    const found = rows.map((row) => ({ item: toExecution(row), position: row.id }));
    return pageOf(found, limit);
  }

  async execution(id: string): Promise<JobExecution | undefined> {
    if (!isRowId(id)) return undefined;
    const { database, schema } = this.repository;
    const { rows } = await database.query<Row>(`${executionsSql(schema)} WHERE e.id = $1`, [id]);
    return rows.map(toExecution)[0];
  }

  async skippedItems(executionId: string, query: PageQuery): Promise<Page<SkippedItem>> {
    const options = readOptions(query, pageParsers, 'JobLauncher.skippedItems');
    const { after = '0', limit = DEFAULT_PAGE_LIMIT } = options;
    if (!isRowId(executionId)) return { items: [], next: undefined };
    const { database, schema } = this.repository;
    const { rows } = await database.query<Row>(
      `SELECT k.id::text AS id, json_build_object(
                'executionId', k.execution_id::text, 'step', k.step, 'phase', k.phase,
                'position', k.position, 'skippedAt', k.skipped_at,
                'item', k.item, 'details', k.error_details, 'isCommitted', k.is_committed,
                'error', json_build_object('name', k.error_name, 'message', k.error_message)
              )::text AS json
         FROM ${schema}.batch_executions asked
         JOIN ${schema}.batch_executions e ON e.instance_id = asked.instance_id AND e.id <= asked.id
         JOIN ${schema}.batch_skips k ON k.execution_id = e.id
        WHERE asked.id = $1 AND (k.is_committed OR e.id = asked.id) AND k.id > $2
        ORDER BY k.id LIMIT $3`,
      [executionId, after, limit + 1],
    );
    const found = rows.map((row) => ({ item: toSkippedItem(row), position: row.id }));
    return pageOf(found, limit);
  }

  /** The latest execution of the instance that the given one belongs to. */
  async latestOf(executionId: string): Promise<JobExecution | undefined> {
    if (!isRowId(executionId)) return undefined;
    const { database, schema } = this.repository;
    const { rows } = await database.query<Row>(
      `${executionsSql(schema)}
        WHERE e.instance_id = (SELECT instance_id FROM ${schema}.batch_executions WHERE id = $1)
        ORDER BY e.id DESC LIMIT 1`,
      [executionId],
    );
    return rows.map(toExecution)[0];
  }

  async prune(given: PruneOptions): Promise<number> {
    const label = 'JobLauncher.prune';
    const options = readOptions(given, { olderThan: parseDuration, job: parseText }, label);
    const age = parseDuration(options.olderThan, `${label}.olderThan`);
    // A name that the caller's data happens to lack must not widen what is deleted.
    if ('job' in given && options.job === undefined) {
      throw invalidOption(`${label}.job`, 'a name, or left out', undefined);
    }
    const { database, schema } = this.repository;
    const isOld = `NOT EXISTS (
      SELECT FROM ${schema}.batch_executions e
       WHERE e.instance_id = i.id
         AND (${needsWorkerSql(schema)}
              OR now() - coalesce(e.ended_at, e.lease_until) <= $1::float8 * interval '1 millisecond'))`;

    for (let total = 0; ;) {
      const deleted = await database.transaction(
        async (tx) => {
          const { rows } = await tx.query<{ id: string }>(
            `SELECT id FROM ${schema}.batch_instances i WHERE ($2::text IS NULL OR job = $2) AND ${isOld}
              LIMIT ${PRUNE_BATCH} FOR UPDATE SKIP LOCKED`,
            [age, options.job],
          );
          // Asked again, because a launch may have committed just before we got the lock.
          const result = await tx.query(
            `DELETE FROM ${schema}.batch_instances i WHERE id = ANY($2::bigint[]) AND ${isOld} RETURNING id`,
            [age, rows.map(({ id }) => id)],
          );
          return result.rows.length;
        },
        // An instance may have millions of skipped items.
        { timeout: 120_000 },
      );
      if (deleted === 0) return total;
      total += deleted;
    }
  }
}

function toExecution({ id, json }: Row): JobExecution {
  const stored = JSON.parse(json) as Stored<
    JobExecution,
    'params' | 'startedAt' | 'endedAt' | 'errorDetails'
  >;
  const withTimeLeft = (step: StepExecution): StepExecution =>
    step.status === 'running' ? { ...step, millisLeft: millisLeftOf(step) } : step;
  return {
    ...stored,
    id,
    params: decodeCanonical(stored.params) as JobExecution['params'],
    startedAt: new Date(stored.startedAt),
    endedAt: stored.endedAt ? new Date(stored.endedAt) : undefined,
    errorDetails: errorFrom(stored.errorDetails),
    steps: stored.steps.map(withTimeLeft),
  };
}

function toSkippedItem({ json }: Row): SkippedItem {
  type StoredSkip = Stored<SkippedItem, 'position' | 'skippedAt' | 'item'> & {
    details: string;
    isCommitted: boolean;
  };
  const { item, details, isCommitted, ...stored } = JSON.parse(json) as StoredSkip;
  return {
    ...stored,
    position: stored.position ? decodeCanonical(stored.position) : undefined,
    error: errorFrom(details) ?? stored.error,
    skippedAt: new Date(stored.skippedAt),
    ...(item && { item: decodeCanonical(item) }),
    ...(!isCommitted && { isUncommitted: true }),
  };
}

function errorFrom(json: string | undefined): ErrorDescription | undefined {
  return json ? (JSON.parse(json) as ErrorDescription) : undefined;
}
