import { invalidOption, pageOf } from 'nestjs-async/internal';
import type { DeadLetterGroup, StoredQueue } from '../../engine/job-engine.js';
import type { JobState, StoredJob, StoredJobFilter } from '../../engine/job.js';
import type { Page, PageRequest } from '../../engine/page.js';
import { freePlacesSql } from './admission.js';
import { instant, millisUntil, type Store } from './store.js';

/** For a statement that may have to read a large part of the history. */
const SLOW = { timeout: 60_000 };

/** A delayed job whose time has come is waiting, whether or not a worker has noticed. */
const STATE = `CASE WHEN j.state IN ('held', 'shelved') OR (j.state = 'delayed' AND j.run_at <= now())
                    THEN 'waiting' ELSE j.state END`;

const storedStatesOf = (states: readonly JobState[]): string[] => [
  ...new Set(
    states.flatMap((state) =>
      state === 'waiting' ? [state, 'held', 'shelved', 'delayed'] : state,
    ),
  ),
];

/** `$1` to `$8` are `valuesOf(filter)`. */
const MATCHES = `${STATE} = ANY ($1::text[]) AND coalesce(j.expires_at > now(), true)
  AND ($3::text IS NULL OR j.queue || '' = $3) AND ($4::text IS NULL OR j.name = $4)
  AND ($5::text IS NULL OR j.tags @> ARRAY[$5]) AND ($6::text IS NULL OR j.error->>'name' = $6)
  AND ($7::float8 IS NULL OR j.created_at >= ${instant('$7')})
  AND ($8::float8 IS NULL OR j.created_at < ${instant('$8')}) AND $2::text[] IS NOT NULL`;

function valuesOf({ states, queue, name, tag, error, since, until }: StoredJobFilter): unknown[] {
  const optional = [queue, name, tag, error, since, until].map((value) => value ?? null);
  return [states, storedStatesOf(states), ...optional];
}

/** SQL for the jobs that the ids in `$1` lead to. */
export const resolveIdsSql = (schema: string): string => `
  SELECT g.ordinality, coalesce((SELECT job_id FROM ${schema}.durable_aliases WHERE id = g.id), g.id) AS id
    FROM unnest($1::uuid[]) WITH ORDINALITY g (id)`;

type QueueCounts = Omit<StoredQueue, 'lastHour' | 'controls'>;

/** Reads jobs. */
export class JobQueries {
  readonly #record: string;
  #counts: { value: Map<string, QueueCounts>; isGoodUntil: number } | undefined;

  constructor(private readonly store: Store) {
    const time = (column: string): string => `floor(extract(epoch FROM j.${column}) * 1000)`;
    this.#record = `json_strip_nulls(json_build_object(
      'id', j.id, 'queue', j.queue, 'name', j.name, 'state', ${STATE}, 'priority', j.priority,
      'tags', coalesce(j.tags, '{}'), 'call', j.call, 'progress', j.progress, 'result', j.result,
      'attempt', j.attempt, 'attempts', j.attempts, 'error', j.error, 'recovered', j.recovered,
      'createdAt', ${time('created_at')}, 'runAt', ${time('run_at')},
      'startedAt', CASE WHEN j.state = 'running' THEN ${time('started_at')} END,
      'finishedAt', ${time('finished_at')}, 'isExpired', nullif(j.expires_at <= now(), false),
      'waitingFor', CASE
        WHEN ${STATE} <> 'waiting' THEN NULL
        WHEN (SELECT is_paused FROM ${store.schema}.durable_queues WHERE name = j.queue) THEN 'resume'
        WHEN j.state IN ('waiting', 'shelved') THEN 'worker'
        WHEN j.is_behind THEN 'order'
        WHEN ${freePlacesSql(store, 'j.concurrency_key')} <= 0 THEN 'concurrency'
        WHEN j.rate_key <> '' THEN 'rate'
        ELSE 'worker' END))`;
  }

  async get(ids: readonly string[]): Promise<(StoredJob | undefined)[]> {
    const rows = await this.store.rows<{ job: StoredJob | null }>(
      `SELECT (SELECT ${this.#record} FROM ${this.store.jobs} j WHERE j.id = g.id) AS job
         FROM (${resolveIdsSql(this.store.schema)}) g ORDER BY ordinality`,
      [ids],
    );
    return rows.map(({ job }) => job ?? undefined);
  }

  list(filter: StoredJobFilter, page: PageRequest): Promise<Page<StoredJob>> {
    return this.#page(
      `(SELECT ${this.#record} FROM ${this.store.jobs} j WHERE id = m.id)`,
      filter,
      page,
    );
  }

  listIds(filter: StoredJobFilter, page: PageRequest): Promise<Page<string>> {
    return this.#page('m.id', filter, page);
  }

  async count(filter: StoredJobFilter): Promise<number> {
    const [row] = await this.store.rows<{ count: number }>(
      `SELECT count(*)::float8 FROM (${this.#matchingSql(filter, '')}) m`,
      valuesOf(filter),
      SLOW,
    );
    return row!.count;
  }

  async deadLetters(queue: string | undefined, page: PageRequest): Promise<Page<StoredJob>> {
    const [micros = null, position = null] = positionIn(page, /^(\d{1,18})-(\d{1,18})$/);
    const rows = await this.store.rows<{ item: StoredJob; position: string }>(
      `SELECT ${this.#record} AS item,
              (extract(epoch FROM finished_at) * 1000000)::bigint || '-' || position AS position
         FROM ${this.store.jobs} j
        WHERE state = 'dead' AND ($1::text IS NULL OR queue = $1)
          AND ($2::bigint IS NULL OR (j.finished_at, j.position)
                 < ('epoch'::timestamptz + $2 * interval '1 microsecond', $3::bigint))
        ORDER BY j.finished_at DESC, j.position DESC LIMIT $4`,
      [queue ?? null, micros, position, page.limit + 1],
      SLOW,
    );
    return pageOf(rows, page.limit);
  }

  deadLetterGroups(): Promise<DeadLetterGroup[]> {
    return this.store.rows(
      `SELECT queue, name, coalesce(error->>'name', 'Error') AS error, count(*)::float8
         FROM ${this.store.jobs} WHERE state = 'dead'
        GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT 200`,
      [],
      SLOW,
    );
  }

  /** Counting a large backlog takes time, so the answer is then reused for fifty times as long. */
  async countsByQueue(): Promise<Map<string, QueueCounts>> {
    const startedAt = performance.now();
    if (this.#counts && startedAt < this.#counts.isGoodUntil) return this.#counts.value;
    const count = (state: JobState): string =>
      `count(*) FILTER (WHERE ${STATE} = '${state}')::float8 AS ${state}`;
    const oldest = `min(run_at) FILTER (WHERE ${STATE} = 'waiting')`;
    const rows = await this.store.rows<QueueCounts>(
      `SELECT queue, ${(['waiting', 'delayed', 'running', 'dead'] as const).map(count).join()},
              round(greatest(-${millisUntil(oldest)}, 0)) AS "oldestWaiting"
         FROM ${this.store.jobs} j WHERE state IN ('waiting', 'held', 'shelved', 'delayed', 'running', 'dead')
        GROUP BY queue`,
      [],
      SLOW,
    );
    const value = new Map(rows.map((row) => [row.queue, row]));
    const total = rows.reduce((sum, row) => sum + row.waiting + row.delayed + row.dead, 0);
    const reuse = total > 50_000 ? Math.min(50 * (performance.now() - startedAt), 60_000) : 0;
    this.#counts = { value, isGoodUntil: startedAt + reuse };
    return value;
  }

  /** After a change by hand, whoever made it expects to see it. */
  forgetCounts(): void {
    this.#counts = undefined;
  }

  async #page<Item>(item: string, filter: StoredJobFilter, page: PageRequest): Promise<Page<Item>> {
    const [after = null] = positionIn(page, /^(\d{1,18})$/);
    const newest = 'AND ($9::bigint IS NULL OR position < $9) ORDER BY position DESC LIMIT $10';
    const rows = await this.store.rows<{ item: Item; position: string }>(
      `SELECT ${item} AS item, position
         FROM (SELECT * FROM (${this.#matchingSql(filter, newest)}) m
                ORDER BY position DESC LIMIT $10) m
        ORDER BY position DESC`,
      [...valuesOf(filter), after, page.limit + 1],
      SLOW,
    );
    return pageOf(rows, page.limit);
  }

  /** By the index of tags, or else by that of states, which is in order for each state and queue. */
  #matchingSql({ tag }: StoredJobFilter, rest: string): string {
    const { schema, jobs } = this.store;
    const select = `SELECT id, position FROM ${jobs} j WHERE ${MATCHES}`;
    if (tag !== undefined) return `${select} ${rest}`;
    return `SELECT m.* FROM ${schema}.durable_queues q, unnest($2::text[]) s,
                   LATERAL (${select} AND j.state = s AND j.queue = q.name ${rest}) m
             WHERE ($3 IS NULL OR q.name = $3)
               AND ($4 IS NULL OR q.name IN (SELECT queue FROM ${schema}.durable_lanes WHERE name = $4))`;
  }
}

function positionIn({ after }: PageRequest, form: RegExp): string[] {
  if (after === undefined) return [];
  const parts = form.exec(after)?.slice(1);
  if (!parts) throw invalidOption('after', "the 'next' of an earlier page", after);
  return parts;
}
