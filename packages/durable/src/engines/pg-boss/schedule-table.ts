import { pageOf } from 'nestjs-async/internal';
import type { Page, PageRequest } from '../../engine/page.js';
import type { DueSchedule, ScheduleEntry, ScheduleStore } from '../../engine/schedule-store.js';
import { instant, millis, millisUntil, type Store } from './store.js';

const ENTRY = `key, revision, cadence, job, is_paused AS "isPaused", tick`;

export class ScheduleTable implements ScheduleStore {
  readonly #table: string;

  constructor(
    private readonly store: Store,
    /** A schedule is due in this many milliseconds. */
    private readonly onDueIn: (delay: number) => void,
  ) {
    this.#table = `${store.schema}.durable_schedules`;
  }

  async put(entry: ScheduleEntry, expected: ScheduleEntry | undefined): Promise<boolean> {
    const { key, revision, cadence, job, isPaused, tick } = entry;
    const values = [key, revision, cadence, job, isPaused, tick];
    const dueAt = instant('$6::float8');
    const kept = (column: string): string => `CASE WHEN tick = $6 THEN ${column} ELSE ${dueAt} END`;
    const write = expected
      ? `UPDATE ${this.#table}
            SET revision = $2, cadence = $3, job = $4, is_paused = $5, tick = $6,
                due_at = ${kept('due_at')}, offer_at = ${kept('offer_at')}
          WHERE key = $1 AND revision = $7 AND tick = $8`
      : `INSERT INTO ${this.#table} VALUES ($1, $2, $3, $4, $5, $6, ${dueAt}, ${dueAt})
             ON CONFLICT DO NOTHING`;
    const [row] = await this.store.rows<{ dueIn: number }>(
      `${write} RETURNING ${millisUntil('due_at')} AS "dueIn"`,
      expected ? [...values, expected.revision, expected.tick] : values,
    );
    if (row && !isPaused) this.onDueIn(row.dueIn);
    return row !== undefined;
  }

  async get(key: string): Promise<ScheduleEntry | undefined> {
    const select = `SELECT ${ENTRY} FROM ${this.#table} WHERE key = $1`;
    return (await this.store.rows<ScheduleEntry>(select, [key]))[0];
  }

  async list(page: PageRequest): Promise<Page<ScheduleEntry>> {
    const entries = await this.store.rows<ScheduleEntry>(
      `SELECT ${ENTRY} FROM ${this.#table} WHERE $1::text IS NULL OR key > $1 ORDER BY key LIMIT $2`,
      [page.after ?? null, page.limit + 1],
    );
    return pageOf(
      entries.map((item) => ({ item, position: item.key })),
      page.limit,
    );
  }

  async remove(key: string): Promise<boolean> {
    const remove = `DELETE FROM ${this.#table} WHERE key = $1 RETURNING key`;
    return (await this.store.rows(remove, [key])).length > 0;
  }

  takeDue(limit: number): Promise<DueSchedule[]> {
    return this.store.rows(
      `UPDATE ${this.#table} SET offer_at = now() + interval '10 seconds' WHERE key = ANY (ARRAY(
         SELECT key FROM ${this.#table} WHERE NOT is_paused AND offer_at <= now()
          ORDER BY offer_at LIMIT $1 FOR UPDATE SKIP LOCKED))
       RETURNING ${ENTRY}, -${millisUntil('due_at')} AS overdue`,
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
    const dueAt = `s.due_at + ${millis('g.next - g.tick')}`;
    const [first] = await this.store.rows<{ dueIn: number | null }>(
      `WITH moved AS (
         UPDATE ${this.#table} s SET tick = g.next, due_at = ${dueAt}, offer_at = ${dueAt}
           FROM json_to_recordset($1) g (key text, revision text, tick float8, next float8)
          WHERE s.key = g.key AND s.revision = g.revision AND s.tick = g.tick
         RETURNING s.due_at)
       SELECT ${millisUntil('min(due_at)')} AS "dueIn" FROM moved`,
      [JSON.stringify(given)],
    );
    if (first!.dueIn !== null) this.onDueIn(first!.dueIn);
  }
}
