import type { QueueControls } from '../../engine/job-engine.js';
import { PURGEABLE } from './job-controls.js';
import { CONTROLS } from './queue-table.js';
import { millisUntil, type Store } from './store.js';
import { hasVersion1JobsSql, headOfLaneSql, IN_INDEX_ORDER } from './tickets.js';

/** What there is to do. A time is in milliseconds from now, and `null` if nothing is to come. */
export interface Agenda {
  readonly laneCount: number;
  readonly lanesWithTickets: string[];
  readonly desertedLanes: string[];
  readonly hasLimits: boolean;
  /** Of the queues that have any. */
  readonly controls: Record<string, QueueControls> | null;
  readonly nextDelayed: number | null;
  readonly nextRate: number | null;
  readonly nextTick: number | null;
  readonly hasSignals: boolean;
  readonly hasInboxRows: boolean;
  readonly hasExpired: boolean;
  readonly hasVersion1: boolean;
}

/** Longer than it takes every living worker to renew its claims once. */
const SETTLING_MILLIS = 5_000;

/**
 * Asks the database what there is to do. That is one statement, which reads the first entry of a
 * few indexes, however many queues, jobs and schedules there are.
 */
export class AgendaReader {
  readonly #statement: string;
  #answeredAt = -Infinity;
  #steadySince = Infinity;

  constructor(
    private readonly store: Store,
    hasInboxRowsSql: string,
  ) {
    const { schema, jobs } = store;
    const first = (column: string, from: string): string =>
      `(SELECT ${column} FROM ${from} ORDER BY 1 LIMIT 1)`;
    this.#statement = `SELECT
      (SELECT count(*)::int FROM ${schema}.durable_lanes) AS "laneCount",
      ARRAY(SELECT l.id FROM ${schema}.durable_lanes l,
                   LATERAL (${headOfLaneSql(schema, 'l.id', '1')}) head) AS "lanesWithTickets",
      ARRAY(SELECT id FROM ${schema}.durable_lanes WHERE is_deserted) AS "desertedLanes",
      EXISTS (SELECT FROM ${schema}.durable_limits) AS "hasLimits",
      (SELECT json_object_agg(name, ${CONTROLS}) FROM ${schema}.durable_queues q
        WHERE is_paused OR concurrency IS NOT NULL) AS controls,
      ${millisUntil(first('run_at', `${jobs} WHERE state = 'delayed'`))} AS "nextDelayed",
      ${millisUntil(first('wake_at', `${schema}.durable_rates WHERE wake_at IS NOT NULL`))} AS "nextRate",
      ${millisUntil(first('offer_at', `${schema}.durable_schedules WHERE NOT is_paused`))} AS "nextTick",
      ${first('id', `${schema}.durable_signals`)} IS NOT NULL AS "hasSignals",
      ${hasInboxRowsSql} AS "hasInboxRows",
      ${first('expires_at', `${jobs} WHERE ${PURGEABLE}`)} IS NOT NULL AS "hasExpired",
      ${hasVersion1JobsSql(schema)} OR EXISTS (SELECT FROM ${schema}.durable_dead_letters) AS "hasVersion1"`;
  }

  /**
   * Whether the database has answered without a break for a while. After an outage, or at a boot
   * that may follow one, every heartbeat is overdue, also those of workers that are alive.
   */
  get isSteady(): boolean {
    return (
      this.store.database.isSingleProcess || this.#answeredAt - this.#steadySince > SETTLING_MILLIS
    );
  }

  async read(): Promise<Agenda> {
    const askedAt = performance.now();
    const options = { settings: IN_INDEX_ORDER };
    const [agenda] = await this.store.rows<Agenda>(this.#statement, [], options).catch((error) => {
      this.#answeredAt = -Infinity;
      throw error;
    });
    const now = performance.now();
    const wasBreak =
      now - askedAt > SETTLING_MILLIS / 2 || now - this.#answeredAt > SETTLING_MILLIS;
    if (wasBreak) this.#steadySince = now;
    this.#answeredAt = now;
    return agenda!;
  }
}
