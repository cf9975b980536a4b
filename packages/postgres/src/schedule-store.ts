import { pageOf } from 'nestjs-async/internal';
import type { DueSchedule, Page, PageRequest, ScheduleChange } from 'nestjs-async/internal/engine';
import type { ScheduleEntry, ScheduleStore } from 'nestjs-async/internal/engine';
import type { Inbox } from './inbox.js';
import { asJson, BY_INDEX, type Store } from './store.js';

const ENTRY = `key, revision, cadence, job, is_paused AS "isPaused", tick`;

/** A change that a transaction has committed is relayed before each call that it could concern. */
export class PostgresScheduleStore implements ScheduleStore {
  readonly #table: string;

  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
  ) {
    this.#table = `${store.schema}.durable_schedules`;
  }

  async now(): Promise<number> {
    const select = `SELECT floor(extract(epoch FROM now()) * 1000)::float8 AS now`;
    return (await this.store.rows<{ now: number }>(select))[0]!.now;
  }

  async change(change: ScheduleChange): Promise<ScheduleEntry | undefined> {
    await this.inbox.flushFor([]);
    return (
      (await this.store.call<ScheduleEntry | null>('durable_change_schedule', [change])) ??
      undefined
    );
  }

  async get(key: string): Promise<ScheduleEntry | undefined> {
    const select = `SELECT ${ENTRY} FROM ${this.#table} WHERE key = $1`;
    return (await this.#rows<ScheduleEntry>(select, [key]))[0];
  }

  async list(page: PageRequest, tag?: string): Promise<Page<ScheduleEntry>> {
    const entries = await this.#rows<ScheduleEntry>(
      `SELECT ${ENTRY} FROM ${this.#table}
        WHERE ($1::text IS NULL OR key > $1) AND ($2::text IS NULL OR (job->'tags')::jsonb ? $2)
        ORDER BY key LIMIT $3`,
      [page.after, tag, page.limit + 1],
    );
    return pageOf(
      entries.map((item) => ({ item, position: item.key })),
      page.limit,
    );
  }

  takeDue(limit: number): Promise<DueSchedule[]> {
    return this.#rows(
      `UPDATE ${this.#table} SET offer_at = now() + interval '10 seconds' WHERE key = ANY (ARRAY(
         SELECT key FROM ${this.#table} WHERE NOT is_paused AND offer_at <= now()
          ORDER BY offer_at LIMIT $1 FOR UPDATE SKIP LOCKED))
       RETURNING ${ENTRY}, (extract(epoch FROM now() - due_at) * 1000)::float8 AS overdue`,
      [limit],
    );
  }

  peekDue(limit: number): Promise<ScheduleEntry[]> {
    return this.#rows(
      `SELECT ${ENTRY} FROM ${this.#table} WHERE NOT is_paused AND offer_at <= now()
        ORDER BY offer_at LIMIT $1`,
      [limit],
    );
  }

  async advance(moves: readonly { schedule: ScheduleEntry; next: number }[]): Promise<void> {
    const given = moves.map(({ schedule: { key, revision, tick }, next }) => ({
      key,
      revision,
      tick,
      next,
    }));
    const dueAt = `s.due_at + (g.next - g.tick) * interval '1 millisecond'`;
    const moved = await this.store.rows<{ isSoon: boolean }>(
      `UPDATE ${this.#table} s SET tick = g.next, due_at = ${dueAt}, offer_at = ${dueAt}
         FROM json_to_recordset($1) g (key text, revision text, tick float8, next float8)
        WHERE s.key = ANY (ARRAY[g.key]) AND s.revision = g.revision AND s.tick = g.tick
       RETURNING s.due_at < now() + interval '1 second' AS "isSoon"`,
      [asJson(given)],
      BY_INDEX,
    );
    if (moved.some(({ isSoon }) => isSoon)) this.store.news.tell(['soon']);
  }

  async #rows<Row>(text: string, values: readonly unknown[]): Promise<Row[]> {
    await this.inbox.flushFor([]);
    return this.store.rows(text, values, BY_INDEX);
  }
}
