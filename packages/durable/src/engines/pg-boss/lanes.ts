import { createHash } from 'node:crypto';
import type { NewJob } from '../../engine/job.js';
import type { Store } from './store.js';
import { createQueueSql, LANE_PREFIX } from './tickets.js';

/**
 * The jobs of one queue, method and set of classes. Each lane is a queue in pg-boss, so that a
 * process can claim what it is able to run without ever reading past what it is not.
 */
export interface Lane {
  readonly id: string;
  readonly queue: string;
  readonly name: string;
  readonly classes: readonly string[];
}

const COLUMNS = 'id, queue, name, classes';

export class Lanes {
  readonly #byContent = new Map<string, Lane>();
  /** Those that are known to exist in the database. */
  readonly #stored = new Map<string, Lane>();

  constructor(private readonly store: Store) {}

  of({ queue, name, call: { classes = [] } }: Pick<NewJob, 'queue' | 'name' | 'call'>): Lane {
    const content = classes.length > 0 ? [queue, name, ...classes.toSorted()] : [queue, name];
    const text = content.join('\0');
    let lane = this.#byContent.get(text);
    if (!lane) {
      const id = LANE_PREFIX + createHash('sha256').update(text).digest('hex').slice(0, 32);
      this.#byContent.set(text, (lane = { id, queue, name, classes: content.slice(2) }));
    }
    return lane;
  }

  find(id: string): Lane | undefined {
    return this.#stored.get(id);
  }

  inQueue(queue: string): Lane[] {
    return [...this.#stored.values()].filter((lane) => lane.queue === queue);
  }

  get size(): number {
    return this.#stored.size;
  }

  async load(): Promise<void> {
    const lanes = await this.store.rows<Lane>(
      `SELECT ${COLUMNS} FROM ${this.store.schema}.durable_lanes`,
    );
    for (const lane of lanes) this.#stored.set(lane.id, lane);
  }

  async create(store: Store, jobs: readonly NewJob[]): Promise<void> {
    const lanes = [...new Set(jobs.map((job) => this.of(job)))].filter(({ id }) => !this.find(id));
    if (lanes.length === 0) return;
    const { schema } = store;
    await store.rows(
      `WITH lanes AS (
         INSERT INTO ${schema}.durable_lanes (${COLUMNS})
         SELECT ${COLUMNS} FROM json_populate_recordset(NULL::${schema}.durable_lanes, $1) ORDER BY id
             ON CONFLICT DO NOTHING RETURNING id, queue),
       queues AS (
         INSERT INTO ${schema}.durable_queues (name) SELECT DISTINCT queue FROM lanes ORDER BY 1
             ON CONFLICT DO NOTHING)
       SELECT ${createQueueSql(schema, 'id')}::text FROM lanes`,
      [JSON.stringify(lanes)],
    );
    // A transaction may yet roll back.
    if (store === this.store) for (const lane of lanes) this.#stored.set(lane.id, lane);
  }
}
