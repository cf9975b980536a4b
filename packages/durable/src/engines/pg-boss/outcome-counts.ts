import type { Settlement } from '../../engine/claim.js';
import type { StoredQueue } from '../../engine/job-engine.js';
import type { Store } from './store.js';

type Counted = keyof StoredQueue['lastHour'];

const HOUR_AGO = `now() - interval '1 hour'`;

/**
 * Outcomes by queue and minute. They are added up in memory and written now and then, because
 * workers that all updated one row with each outcome would wait for each other.
 */
export class OutcomeCounts {
  #unwritten = new Map<string, { queue: string; outcome: Counted; count: number }>();

  constructor(private readonly store: Store) {}

  note({ claim: { queue }, outcome: { type }, recovered }: Settlement): void {
    if (type === 'snooze' || type === 'requeue') return;
    const ending = recovered && type === 'completed' ? 'recovered' : type;
    this.#add(queue, ending === 'retry' ? 'retried' : ending, 1);
  }

  async write(): Promise<void> {
    if (this.#unwritten.size === 0) return;
    const entries = [...this.#unwritten.values()];
    this.#unwritten = new Map();
    const table = `${this.store.schema}.durable_outcomes`;
    await this.store
      .rows(
        `WITH forgotten AS (
         DELETE FROM ${table} WHERE ctid = ANY (ARRAY(
           SELECT ctid FROM ${table} WHERE minute < ${HOUR_AGO} FOR UPDATE SKIP LOCKED)))
       INSERT INTO ${table} AS o
       SELECT date_trunc('minute', now()), queue, outcome, count
         FROM json_populate_recordset(NULL::${table}, $1) ORDER BY queue, outcome
           ON CONFLICT (minute, queue, outcome) DO UPDATE SET count = o.count + excluded.count`,
        [JSON.stringify(entries)],
      )
      .catch((error: unknown) => {
        // If only the answer was lost they count twice, which is rarer than an outage.
        for (const { queue, outcome, count } of entries) this.#add(queue, outcome, count);
        throw error;
      });
  }

  async lastHour(): Promise<(queue: string) => StoredQueue['lastHour']> {
    await this.write();
    const rows = await this.store.rows<{ key: string; count: number }>(
      `SELECT outcome || ' ' || queue AS key, sum(count)::float8 AS count
         FROM ${this.store.schema}.durable_outcomes WHERE minute >= ${HOUR_AGO} GROUP BY 1`,
    );
    const counts = new Map(rows.map(({ key, count }) => [key, count]));
    return (queue) => {
      const of = (outcome: Counted): number => counts.get(`${outcome} ${queue}`) ?? 0;
      const [completed, recovered] = [of('completed'), of('recovered')];
      return { completed, recovered, retried: of('retried'), dead: of('dead') };
    };
  }

  #add(queue: string, outcome: Counted, count: number): void {
    const key = `${outcome} ${queue}`;
    const entry = this.#unwritten.get(key);
    if (entry) entry.count += count;
    else this.#unwritten.set(key, { queue, outcome, count });
  }
}
