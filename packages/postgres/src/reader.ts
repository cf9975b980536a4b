import { pageOf } from 'nestjs-async/internal';
import { labelsFor } from 'nestjs-async/internal/engine';
import type {
  DeadLetterGroup,
  JobReader,
  ListRequest,
  OutcomeCount,
} from 'nestjs-async/internal/engine';
import type {
  NeededKey,
  Page,
  PageRequest,
  QueueControls,
  StoredJob,
} from 'nestjs-async/internal/engine';
import type { StoredJobFilter, StoredQueue } from 'nestjs-async/internal/engine';
import type { StatementOptions } from 'nestjs-async/internal/sql';
import type { Inbox } from './inbox.js';
import { matchingQuery, positionSql, readPosition } from './matching.js';
import type { Registry } from './registry.js';
import { BY_INDEX, SLOW, type Store } from './store.js';

const SLOW_BY_INDEX = { ...SLOW, ...BY_INDEX };

/** Only the index of tags needs a bitmap scan, which reads every match before it gives the first. */
const planOf = ({ tag }: StoredJobFilter): StatementOptions => ({
  ...SLOW_BY_INDEX,
  settings: { ...SLOW_BY_INDEX.settings, enable_bitmapscan: tag === undefined ? 'off' : 'on' },
});

const NO_CONTROLS: QueueControls = { isPaused: false, concurrency: null };

/** Counting a larger backlog takes time, so the answer is then reused for fifty times as long. */
const LARGE_BACKLOG = 50_000;

type Amount = 'waiting' | 'delayed' | 'running' | 'dead' | 'limited' | 'oldestWaiting';

/** What `durable_counts` gives for each method. */
interface MethodCounts extends Record<Amount, number> {
  readonly queue: string;
  readonly name: string;
  readonly classes: string[] | null;
}

interface Listed {
  readonly item: string;
  readonly position: string;
}

/** Reads jobs. What a transaction has committed is relayed first, if it could change the answer. */
export class PostgresJobReader implements JobReader {
  #counts: { value: MethodCounts[]; isGoodUntil: number } | undefined;

  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
    private readonly registry: Registry,
  ) {}

  workers: JobReader['workers'] = () => this.registry.list();

  async get(ids: readonly string[], { withCall = false } = {}): Promise<(StoredJob | undefined)[]> {
    if (ids.length === 0) return [];
    await this.inbox.flushFor(ids);
    return this.#records(ids, withCall);
  }

  async list(filter: StoredJobFilter, page: ListRequest): Promise<Page<StoredJob>> {
    return this.#withRecords(await this.listIds(filter, page), page.withCall ?? false);
  }

  async listIds(filter: StoredJobFilter, page: ListRequest): Promise<Page<string>> {
    const { text, values } = matchingQuery(this.store.schema, filter, page);
    await this.#flushFor(filter);
    const select = `SELECT id AS item, ${positionSql('created_at')} AS position FROM (${text}) matching`;
    return pageOf(await this.store.rows<Listed>(select, values, planOf(filter)), page.limit);
  }

  async count(filter: StoredJobFilter): Promise<number> {
    const { text, values } = matchingQuery(this.store.schema, filter);
    await this.#flushFor(filter);
    const select = `SELECT count(*)::float8 FROM (${text}) matching`;
    return (await this.store.rows<{ count: number }>(select, values, planOf(filter)))[0]!.count;
  }

  async deadLetters(queue: string | undefined, page: PageRequest): Promise<Page<StoredJob>> {
    const position = readPosition(page);
    await this.inbox.flushFor([]);
    const rows = await this.store.rows<Listed>(
      `SELECT id AS item, ${positionSql('finished_at')} AS position FROM ${this.store.schema}.durable_history
        WHERE expires_at IS NULL AND ($1::text IS NULL OR queue = $1)
          AND ${position ? `(finished_at, seq) < ${position}` : 'true'}
        ORDER BY finished_at DESC, seq DESC LIMIT $2`,
      [queue, page.limit + 1],
      SLOW_BY_INDEX,
    );
    return this.#withRecords(pageOf(rows, page.limit), false);
  }

  async deadLetterGroups(): Promise<DeadLetterGroup[]> {
    await this.inbox.flushFor([]);
    return this.store.rows(
      `SELECT queue, name, coalesce(error->>'name', 'Error') AS error, count(*)::float8
         FROM ${this.store.schema}.durable_history WHERE expires_at IS NULL
        GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT 200`,
      [],
      SLOW_BY_INDEX,
    );
  }

  neededKeys(ids: readonly string[]): Promise<NeededKey[]> {
    const { schema } = this.store;
    return this.store.rows(
      `SELECT id, coalesce(dedupe_key, order_key) AS key, seq::float8 AS position, to_json(ARRAY(
                SELECT id FROM ${schema}.durable_jobs WHERE dedupe_key = h.dedupe_key AND stage <> 'stopping'
                UNION ALL
                SELECT id FROM ${schema}.durable_jobs
                 WHERE h.debounce_until IS NOT NULL AND order_key = h.order_key AND stage <> 'stopping')) AS holders
         FROM ${schema}.durable_history h
        WHERE id = ANY ($1::text[]) AND state || '' = 'dead' AND num_nonnulls(dedupe_key, debounce_until) > 0`,
      [ids],
      SLOW_BY_INDEX,
    );
  }

  async queues(): Promise<StoredQueue[]> {
    const methods = new Map<string, MethodCounts[]>();
    for (const counts of await this.#countsByMethod()) {
      if (!methods.get(counts.queue)?.push(counts)) methods.set(counts.queue, [counts]);
    }
    const controls = await this.#controls();
    return [...new Set([...controls.keys(), ...methods.keys()])].sort().map((queue) => {
      const counts = methods.get(queue) ?? [];
      const sum = (amount: Amount): number =>
        counts.reduce((total, each) => total + each[amount], 0);
      return {
        queue,
        waiting: sum('waiting'),
        delayed: sum('delayed'),
        running: sum('running'),
        dead: sum('dead'),
        oldestWaiting: Math.max(0, ...counts.map(({ oldestWaiting }) => oldestWaiting)),
        backlog: counts.flatMap(({ name, classes, waiting, limited }) =>
          waiting > 0 ? { name, classes: classes ?? undefined, waiting, limited } : [],
        ),
        controls: controls.get(queue) ?? NO_CONTROLS,
      };
    });
  }

  async queueNames(): Promise<string[]> {
    return [...(await this.#controls()).keys()];
  }

  outcomes(minutes: number): Promise<OutcomeCount[]> {
    return this.store.rows(
      `SELECT queue, name, outcome, sum(count)::float8 AS count FROM ${this.store.schema}.durable_outcomes
        WHERE minute >= date_trunc('minute', now()) - least($1::float8, 60) * interval '1 minute' GROUP BY 1, 2, 3`,
      [minutes],
    );
  }

  async follow(ids: readonly string[]): Promise<void> {
    if (ids.length === 0) return;
    await this.inbox.flushFor(ids);
    await this.store.call('durable_follow', [ids]);
  }

  subscribe(onChange: (id?: string) => void): Promise<void> {
    return this.store.news.listen({ job: (id) => onChange(id || undefined) });
  }

  /** After a change by hand, whoever made it expects to see it. */
  forgetCounts(): void {
    this.#counts = undefined;
  }

  #flushFor(filter: StoredJobFilter): Promise<void> {
    const labels = labelsFor(filter);
    return labels ? this.inbox.flushFor([], labels) : this.inbox.flush();
  }

  async #records(ids: readonly string[], withCall: boolean): Promise<(StoredJob | undefined)[]> {
    const rows = await this.store.rows<{ job: StoredJob | null }>(
      `SELECT job FROM ${this.store.schema}.durable_records($1, $2) job`,
      [ids, withCall],
      withCall ? SLOW : undefined,
    );
    return rows.map(({ job }) => job ?? undefined);
  }

  /** A job that has gone since its id was listed is left out. */
  async #withRecords({ items, next }: Page<string>, withCall: boolean): Promise<Page<StoredJob>> {
    const jobs = items.length > 0 ? await this.#records(items, withCall) : [];
    return { items: jobs.flatMap((job) => (job && !job.isExpired ? job : [])), next };
  }

  async #controls(): Promise<Map<string, QueueControls>> {
    const rows = await this.store.rows<{ name: string } & QueueControls>(
      `SELECT name, is_paused AS "isPaused", concurrency FROM ${this.store.schema}.durable_queues`,
    );
    return new Map(rows.map(({ name, ...controls }) => [name, controls]));
  }

  async #countsByMethod(): Promise<MethodCounts[]> {
    if (this.#counts && performance.now() < this.#counts.isGoodUntil) return this.#counts.value;
    await this.inbox.flush();
    const startedAt = performance.now();
    const value = await this.store.call<MethodCounts[]>('durable_counts', [], SLOW);
    const total = value.reduce(
      (sum, { waiting, delayed, dead }) => sum + waiting + delayed + dead,
      0,
    );
    const reuse =
      total > LARGE_BACKLOG ? Math.min(50 * (performance.now() - startedAt), 60_000) : 0;
    this.#counts = { value, isGoodUntil: startedAt + reuse };
    return value;
  }
}
