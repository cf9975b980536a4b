import { oneOf, parseText, readOptions } from 'nestjs-async/internal';
import { DEFAULT_PAGE_LIMIT, isRowId, pageOf, pageParsers } from 'nestjs-async/internal/sql';
import type { Page, Queryable } from 'nestjs-async/internal/sql';
import type {
  ExecutionQuery,
  JobExecution,
  PageQuery,
  SkippedItem,
  StepExecution,
} from '../job/job-execution.js';
import { millisLeftOf } from '../step/progress.js';
import { LEASE_LAPSED } from './execution-store.js';
import { decode } from './stored-value.js';

const executionParsers = {
  ...pageParsers,
  job: parseText,
  status: oneOf(['running', 'completed', 'failed', 'stopped']),
};

// Rows come as JSON text, which the type parsers of an application's own pool cannot alter.
const EXECUTIONS = `
  SELECT e.id::text AS id, json_strip_nulls(json_build_object(
           'job', i.job, 'params', i.params, 'status', seen.status,
           'isStopping', seen.status = 'running' AND e.stop_requested,
           'isRestartable', seen.status IN ('failed', 'stopped') AND NOT EXISTS (
             SELECT FROM nestjs_async.batch_executions later
              WHERE later.instance_id = e.instance_id AND later.id > e.id),
           'startedAt', e.started_at,
           'endedAt', CASE WHEN seen.status = e.status THEN e.ended_at ELSE e.lease_until END,
           'error', CASE WHEN seen.status = e.status THEN e.error ELSE '${LEASE_LAPSED}' END,
           'steps', (
             SELECT coalesce(json_agg(json_build_object(
                      'name', s.name,
                      'status', CASE s.status WHEN 'running' THEN seen.status ELSE s.status END,
                      'read', s.written + s.filtered + s.skipped,
                      'written', s.written, 'filtered', s.filtered, 'skipped', s.skipped,
                      'total', s.total, 'itemsPerSecond', s.items_per_second
                    ) ORDER BY s.ordinal), '[]')
               FROM nestjs_async.batch_steps s WHERE s.execution_id = e.id)
         ))::text AS json
    FROM nestjs_async.batch_executions e
    JOIN nestjs_async.batch_instances i ON i.id = e.instance_id,
         LATERAL (SELECT CASE WHEN e.status = 'running' AND e.lease_until <= now() THEN 'failed'
                              ELSE e.status END AS status) seen`;

interface Row {
  id: string;
  json: string;
}

/** `Value` with some of its fields still as text. */
type Stored<Value, Fields extends keyof Value> = Omit<Value, Fields> & Record<Fields, string>;

/** Reads what all nodes have recorded. */
export class JobHistory {
  constructor(private readonly database: Queryable) {}

  async executions(query: ExecutionQuery): Promise<Page<JobExecution>> {
    const options = readOptions(query, executionParsers, 'JobLauncher.executions');
    const { job = null, status = null, after = null, limit = DEFAULT_PAGE_LIMIT } = options;
    const { rows } = await this.database.query<Row>(
      `${EXECUTIONS}
        WHERE ($1::text IS NULL OR i.job = $1) AND ($2::text IS NULL OR seen.status = $2)
          AND ($3::bigint IS NULL OR e.id < $3)
        ORDER BY e.id DESC LIMIT $4`,
      [job, status, after, limit + 1],
    );
    return pageOf(rows, limit, toExecution);
  }

  async execution(id: string): Promise<JobExecution | undefined> {
    if (!isRowId(id)) return undefined;
    const { rows } = await this.database.query<Row>(`${EXECUTIONS} WHERE e.id = $1`, [id]);
    return rows.map(toExecution)[0];
  }

  async skippedItems(executionId: string, query: PageQuery): Promise<Page<SkippedItem>> {
    const options = readOptions(query, pageParsers, 'JobLauncher.skippedItems');
    const { after = '0', limit = DEFAULT_PAGE_LIMIT } = options;
    if (!isRowId(executionId)) return { items: [], next: undefined };
    const { rows } = await this.database.query<Row>(
      `SELECT k.id::text AS id, json_build_object(
                'executionId', k.execution_id::text, 'step', k.step, 'phase', k.phase,
                'position', k.position, 'skippedAt', k.skipped_at,
                'error', json_build_object('name', k.error_name, 'message', k.error_message)
              )::text AS json
         FROM nestjs_async.batch_executions asked
         JOIN nestjs_async.batch_executions e ON e.instance_id = asked.instance_id AND e.id <= asked.id
         JOIN nestjs_async.batch_skips k ON k.execution_id = e.id
        WHERE asked.id = $1 AND k.id > $2 ORDER BY k.id LIMIT $3`,
      [executionId, after, limit + 1],
    );
    return pageOf(rows, limit, toSkippedItem);
  }
}

function toExecution({ id, json }: Row): JobExecution {
  const stored = JSON.parse(json) as Stored<JobExecution, 'params' | 'startedAt' | 'endedAt'>;
  const withTimeLeft = (step: StepExecution): StepExecution =>
    step.status === 'running' ? { ...step, millisLeft: millisLeftOf(step) } : step;
  return {
    ...stored,
    id,
    params: decode(stored.params) as JobExecution['params'],
    startedAt: new Date(stored.startedAt),
    endedAt: stored.endedAt ? new Date(stored.endedAt) : undefined,
    steps: stored.steps.map(withTimeLeft),
  };
}

function toSkippedItem({ json }: Row): SkippedItem {
  const stored = JSON.parse(json) as Stored<SkippedItem, 'position' | 'skippedAt'>;
  const position = stored.position ? decode(stored.position) : undefined;
  return { ...stored, position, skippedAt: new Date(stored.skippedAt) };
}
