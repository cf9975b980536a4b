import type { Db, PgBoss } from 'pg-boss';
import type { StatementOptions } from 'nestjs-async/internal/sql';
import { PlannerStatistics } from './planner-statistics.js';
import type { Store } from './store.js';

// A job's record is in our table for life. While the job may start, it also has a ticket: a row in
// pg-boss, which orders tickets, hands each to one worker, and keeps its heartbeat.
//
// Apart from migrations, every statement on a table of pg-boss is in this file, with what its API
// lacks.

export const LEASE_MILLIS = 10_000;

export interface Ticket {
  readonly ticket: string;
  readonly lane: string;
  /** Of the job. */
  readonly id: string;
}

/** The name of each of our queues in pg-boss starts with this. */
export const LANE_PREFIX = 'lane/';

const UNCLAIMED = `state < 'active' AND NOT blocked`;

/** Makes the planner read the head of a lane from pg-boss's index, which is in that order. */
export const IN_INDEX_ORDER = { enable_sort: 'off', enable_bitmapscan: 'off' };

/** `boss.createQueue` cannot join a transaction. */
export const createQueueSql = (schema: string, name: string): string =>
  `${schema}.create_queue(${name}, '{"policy": "standard"}')`;

/**
 * A CTE that gives a ticket to each waiting job of the CTE `changed`. `boss.insert` cannot be part
 * of the statement that changes the job, nor set `created_on`, by which pg-boss orders a queue. A
 * ticket has no `heartbeat_seconds` and never expires, so no supervisor of pg-boss touches it.
 */
export const issueTicketsSql = (schema: string, dueAt = 'run_at'): string => `
  issued AS (
    INSERT INTO ${schema}.job
           (id, name, priority, data, policy, start_after, keep_until, expire_seconds, created_on)
    SELECT ticket, lane, priority, jsonb_build_object('id', id), 'standard', 'epoch', '2999-01-01Z',
           2147483647,
           ${dueAt} + (row_number() OVER (ORDER BY run_at, position) - 1) * interval '1 microsecond'
      FROM changed WHERE state = 'waiting')`;

/**
 * A CTE that deletes the tickets of the CTE `source` which no worker has, and returns their ids.
 * `boss.deleteJob` would take a claimed one too.
 */
export const withdrawTicketsSql = (schema: string, source: string): string => `
  withdrawn AS (
    DELETE FROM ${schema}.job t USING ${source} s
     WHERE t.name = s.lane AND t.id = s.ticket AND t.state::text IN ('created', 'retry')
    RETURNING t.id)`;

/** The next tickets of a lane. pg-boss can only take them, and only one queue at a time. */
export const headOfLaneSql = (schema: string, lane: string, limit: string): string => `
  SELECT priority, created_on FROM ${schema}.job
   WHERE name = ${lane} AND ${UNCLAIMED} ORDER BY priority DESC, created_on LIMIT ${limit}`;

const LAPSED = `state = 'active' AND heartbeat_on < now() - interval '${LEASE_MILLIS} milliseconds'`;

/** The queues of format 1, whose rows hold whole jobs. pg-boss cannot list queues in SQL. */
const version1QueuesSql = (schema: string): string =>
  `SELECT name FROM ${schema}.queue WHERE name NOT LIKE '${LANE_PREFIX}%'`;

export const hasVersion1JobsSql = (schema: string): string => `EXISTS (
  SELECT FROM (${version1QueuesSql(schema)}) q,
         LATERAL (SELECT FROM ${schema}.job WHERE name = q.name ORDER BY created_on LIMIT 1) oldest)`;

export interface Version1Row {
  readonly queue: string;
  readonly data: unknown;
  readonly dedupeKey: string | null;
  readonly runAt: Date;
  readonly createdAt: Date;
}

export class Tickets {
  readonly #statistics: PlannerStatistics;

  constructor(
    private readonly store: Store,
    private readonly boss: PgBoss,
  ) {
    this.#statistics = new PlannerStatistics(store);
  }

  /** The first tickets of several lanes, as if those were one queue. */
  async fetch(lanes: readonly string[], limit: number): Promise<Ticket[]> {
    if (lanes.length === 1) return this.#fetchLane(lanes[0]!, limit);
    const shares = await this.store.rows<{ lane: string; count: number }>(
      `SELECT lane, count(*)::int
         FROM (SELECT lane FROM unnest($1::text[]) lane,
                      LATERAL (${headOfLaneSql(this.store.schema, 'lane', '$2')}) head
                ORDER BY priority DESC, created_on LIMIT $2) first
        GROUP BY lane`,
      [lanes, limit],
      { settings: IN_INDEX_ORDER },
    );
    const tickets: Ticket[] = [];
    let isRaced = false;
    for (const { lane, count } of shares) {
      const fetched = await this.#fetchLane(lane, count);
      tickets.push(...fetched);
      isRaced ||= fetched.length < count;
    }
    // Another worker was quicker in one lane, and the others may have more.
    if (!isRaced || tickets.length === 0) return tickets;
    return [...tickets, ...(await this.fetch(lanes, limit - tickets.length))];
  }

  /** `boss.touch` waits for a ticket that is being deleted, and can deadlock with that statement. */
  async touch(tickets: readonly Ticket[], store: Store, timeout: number): Promise<void> {
    const { schema } = store;
    for (const [lane, ids] of idsByLane(tickets)) {
      await store.rows(
        `UPDATE ${schema}.job SET heartbeat_on = now()
          WHERE name = $1 AND id = ANY (ARRAY(
            SELECT id FROM ${schema}.job
             WHERE name = $1 AND id = ANY ($2::uuid[]) AND state::text = 'active'
               FOR UPDATE SKIP LOCKED))`,
        [lane, ids],
        { timeout, settings: IN_INDEX_ORDER },
      );
    }
  }

  /** For tickets that are void, so it does not matter if a crash of the database undoes it. */
  async delete(tickets: readonly Ticket[]): Promise<void> {
    const db = asDb(this.store, { settings: { synchronous_commit: 'off' } });
    for (const [lane, ids] of idsByLane(tickets)) {
      await this.#statistics.watch(ids.length, () => this.boss.deleteJob(lane, ids, { db }));
    }
  }

  /** Those of dead workers. pg-boss finds them only in order to fail them by its own rules. */
  lapsed(limit: number): Promise<Ticket[]> {
    const { schema } = this.store;
    return this.store.rows(
      `SELECT t.* FROM ${schema}.durable_lanes l,
              LATERAL (SELECT id AS ticket, name AS lane, data->>'id' AS id FROM ${schema}.job
                        WHERE name = l.id AND ${LAPSED} ORDER BY blocked, start_after LIMIT $1) t
        LIMIT $1`,
      [limit],
      { settings: IN_INDEX_ORDER },
    );
  }

  /** `boss.deleteAllJobs` would also take the queues of format 1, or need a call for each lane. */
  async clear(store: Store): Promise<void> {
    await store.rows(`DELETE FROM ${store.schema}.job WHERE name LIKE '${LANE_PREFIX}%'`);
  }

  /**
   * Removes jobs of format 1 that no living worker has. One of another method than `names` is left
   * for ten minutes, since a process of the release before may still be there to run it.
   */
  takeVersion1(
    store: Store,
    { names, withLapsed, limit }: { names: string[]; withLapsed: boolean; limit: number },
  ): Promise<Version1Row[]> {
    const { schema } = store;
    return store.rows(
      `WITH taken AS (
         DELETE FROM ${schema}.job WHERE ctid = ANY (ARRAY(
           SELECT ctid FROM ${schema}.job
            WHERE name = ANY (ARRAY(${version1QueuesSql(schema)})) AND data->>'v' = '1'
              AND (state < 'active' OR ($2 AND ${LAPSED}))
              AND (data->>'name' = ANY ($1) OR start_after < now() - interval '10 minutes')
            ORDER BY name, created_on LIMIT $3 FOR UPDATE SKIP LOCKED))
           AND tableoid = '${schema}.job_common'::regclass
         RETURNING *)
       SELECT name AS queue, data, singleton_key AS "dedupeKey", start_after AS "runAt",
              created_on AS "createdAt"
         FROM taken ORDER BY created_on`,
      [names, withLapsed, limit],
    );
  }

  async #fetchLane(lane: string, batchSize: number): Promise<Ticket[]> {
    const rows = await this.#statistics.watch(batchSize, () =>
      this.boss.fetch<{ id: string }>(lane, { batchSize, db: asDb(this.store) }),
    );
    return rows.map(({ id, data }) => ({ ticket: id, lane, id: data.id }));
  }
}

/** Runs pg-boss's statements under the planner settings and deadlines of ours. */
function asDb(store: Store, options: StatementOptions = {}): Db {
  const settings = { ...IN_INDEX_ORDER, ...options.settings };
  return {
    executeSql: async (text, values) => ({
      rows: await store.rows(text, values, { ...options, settings }),
    }),
  };
}

function idsByLane(tickets: readonly Ticket[]): Map<string, string[]> {
  const lanes = new Map<string, string[]>();
  for (const { lane, ticket } of tickets) {
    const ids = lanes.get(lane) ?? [];
    lanes.set(lane, ids);
    ids.push(ticket);
  }
  return lanes;
}
