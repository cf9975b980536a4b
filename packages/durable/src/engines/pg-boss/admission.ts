import { CHANGED, type Change } from './changes.js';
import { distinct, freeTokensSql, RateBuckets } from './rate-buckets.js';
import { limitOf, type Store } from './store.js';
import { issueTicketsSql } from './tickets.js';
import { shareTurns, type OpenLine } from './fair-shares.js';

interface LineKey {
  readonly queue: string;
  readonly concurrency_key: string;
  readonly rate_key: string;
  readonly priority: number;
}

export interface Admitted extends Pick<Change, 'lanes' | 'dueIn'> {
  readonly isUnfinished: boolean;
}

/** The most signals that one pass reads, and the most jobs that it takes from one line. */
const STEP = 1_000;

const LINE = 'queue, concurrency_key, rate_key, priority';
const LINE_COLUMNS = 'queue text, concurrency_key text, rate_key text, priority int';
const lineOf = (row: string): string => `(${LINE.replace(/\w+/g, `${row}.$&`)})`;

/** SQL for how many more jobs a concurrency key allows. Each ticket takes a place. */
export const freePlacesSql = ({ schema, jobs }: Store, key: string): string => `
  CASE WHEN ${key} = '' THEN ${STEP} ELSE
    (SELECT max FROM ${schema}.durable_limits WHERE kind = 'concurrency' AND name = ${limitOf(key)})
    - (SELECT count(*)::int FROM ${jobs}
        WHERE concurrency_key = ${key} AND concurrency_key <> '' AND ticket IS NOT NULL) END`;

/**
 * Lets held jobs through: each order key's oldest job gets the turn, and jobs that have it get
 * tickets as far as their limits allow.
 *
 * Whoever changes a job with keys leaves a signal in the same statement, and needs no lock. Only
 * this class acts on signals, under one lock for the cluster, so none is missed and no limit is
 * passed. Its work depends on the keys that have changed, and not on how many jobs wait.
 */
export class Admission {
  constructor(private readonly store: Store) {}

  static pass(store: Store): Promise<Admitted> {
    return store.transaction((tx) => new Admission(tx).#pass());
  }

  async #pass(): Promise<Admitted> {
    await this.store.lock('admission');
    const { touched, signals, wokenRates } = await this.#readSignals();
    const rates = new RateBuckets(this.store);
    await this.#syncLines(touched);
    const rateKeys = [...wokenRates, ...touched.map(({ rate_key }) => rate_key)];
    await rates.refill(rateKeys);

    const concurrencyKeys = touched.map(({ concurrency_key }) => concurrency_key);
    const open = await this.#openLines(concurrencyKeys, rateKeys);
    const shares = shareTurns(open);
    // A line with both limits may get nothing, because another line has used up one of them. It is
    // signalled again, so that its other limit is offered to the lines behind it.
    for (const line of open) {
      if (line.concurrency_key && line.rate_key && line.held > 0 && !shares.has(line))
        shares.set(line, 0);
    }
    const lanes = await this.#admit(shares);
    const dueIn = await rates.planWaking([
      ...rateKeys,
      ...[...shares.keys()].map((line) => line.rate_key),
    ]);
    return {
      lanes,
      dueIn,
      isUnfinished: signals === STEP || [...shares.values()].some((count) => count % STEP === 0),
    };
  }

  /** Gives the turn to the oldest job of each order key that has none with it. */
  async #readSignals(): Promise<{ touched: LineKey[]; signals: number; wokenRates: string[] }> {
    const { schema, jobs } = this.store;
    const [read] = await this.store.rows<{
      touched: LineKey[];
      signals: number;
      wokenRates: string[];
    }>(
      `WITH signals AS (
         DELETE FROM ${schema}.durable_signals
          WHERE id = ANY (ARRAY(SELECT id FROM ${schema}.durable_signals ORDER BY id LIMIT ${STEP}))
         RETURNING *),
       turns AS (
         UPDATE ${jobs} SET is_behind = false WHERE id = ANY (ARRAY(
           SELECT head.id FROM (SELECT DISTINCT order_key FROM signals) s,
                  LATERAL (SELECT id, is_behind FROM ${jobs}
                            WHERE order_key = s.order_key AND (finished_at IS NULL OR ticket IS NOT NULL)
                            ORDER BY is_behind, position LIMIT 1) head
            WHERE head.is_behind))
         RETURNING ${LINE})
       SELECT (SELECT coalesce(json_agg(line), '[]')
                 FROM (SELECT ${LINE} FROM signals UNION SELECT * FROM turns) line) AS touched,
              (SELECT count(*)::int FROM signals) AS signals,
              ARRAY(SELECT key FROM ${schema}.durable_rates WHERE wake_at <= now()
                     ORDER BY wake_at LIMIT ${STEP}) AS "wokenRates"`,
      [],
      { settings: { enable_sort: 'off' } },
    );
    return read!;
  }

  /** A line has a row while it has held jobs. */
  async #syncLines(touched: readonly LineKey[]): Promise<void> {
    if (touched.length === 0) return;
    const lines = `${this.store.schema}.durable_lines`;
    await this.store.rows(
      `WITH touched AS MATERIALIZED (
         SELECT l.*, (${this.#heldSql('l', '1')}) IS NOT NULL AS has_jobs
           FROM json_to_recordset($1) l (${LINE_COLUMNS})),
       emptied AS (
         DELETE FROM ${lines} l USING touched t WHERE ${lineOf('l')} = ${lineOf('t')} AND NOT has_jobs)
       INSERT INTO ${lines} (${LINE}) SELECT ${LINE} FROM touched WHERE has_jobs ON CONFLICT DO NOTHING`,
      [JSON.stringify(touched)],
      { settings: { enable_sort: 'off' } },
    );
  }

  /** For each key, as many lines as it has room for, of those that nothing else keeps waiting. */
  #openLines(concurrencyKeys: string[], rateKeys: string[]): Promise<(OpenLine & LineKey)[]> {
    const { store } = this;
    const open = (where: string, limit: string): string => `
      SELECT * FROM (
        SELECT l.*, ${freePlacesSql(store, 'l.concurrency_key')} AS places,
               ${freeTokensSql(store, 'l.rate_key', STEP)} AS tokens
          FROM ${store.schema}.durable_lines l
         WHERE ${where}
           AND NOT (SELECT is_paused FROM ${store.schema}.durable_queues WHERE name = l.queue)
           AND (${this.#heldSql('l', '1')}) IS NOT NULL
         ORDER BY l.priority DESC, l.turn OFFSET 0) line
       WHERE places > 0 AND tokens > 0 LIMIT greatest(${limit}, 0)`;
    return store.rows(
      `SELECT ${LINE}, places, tokens,
              (SELECT count(*)::int
                 FROM (${this.#heldSql('l', `least(places, tokens, ${STEP})`)}) held) AS held
         FROM (SELECT l.* FROM unnest($1::text[]) k,
                      LATERAL (${open('l.concurrency_key = k', freePlacesSql(store, 'k'))}) l
               UNION
               SELECT l.* FROM unnest($2::text[]) k,
                      LATERAL (${open('l.rate_key = k', freeTokensSql(store, 'k', STEP))}) l
               UNION
               (${open(`l.concurrency_key = '' AND l.rate_key = ''`, String(STEP))})) l
        ORDER BY priority DESC, turn`,
      [distinct(concurrencyKeys), distinct(rateKeys)],
    );
  }

  /** The tickets go to the back of their queue, which is what makes keys take turns there too. */
  async #admit(shares: ReadonlyMap<LineKey, number>): Promise<string[]> {
    if (shares.size === 0) return [];
    const { schema, jobs } = this.store;
    const given = Array.from(shares, ([line, count], place) => ({ ...line, count, place }));
    const rows = await this.store.rows<{ lane: string }>(
      `WITH given AS (SELECT * FROM json_to_recordset($1) g (${LINE_COLUMNS}, count int, place int)),
       changed AS (
         UPDATE ${jobs} j SET state = 'waiting', ticket = gen_random_uuid()
          WHERE j.id = ANY (ARRAY(
                  SELECT id FROM ${jobs} WHERE state || '' = 'held' AND id = ANY (ARRAY(
                    SELECT held.id FROM given g, LATERAL (${this.#heldSql('g', 'g.count')}) held))
                   ORDER BY id FOR UPDATE))
         RETURNING ${CHANGED}),
       ${issueTicketsSql(schema, 'now()')},
       served AS (
         UPDATE ${schema}.durable_lines l SET turn = now() + g.place * interval '1 microsecond'
           FROM given g WHERE ${lineOf('l')} = ${lineOf('g')} AND g.count > 0),
       continued AS (
         INSERT INTO ${schema}.durable_signals (${LINE}) SELECT ${LINE} FROM given WHERE count IN (0, ${STEP})),
       reserved AS (
         UPDATE ${schema}.durable_rates r SET reserved = r.reserved + taken.count
           FROM (SELECT rate_key, count(*) FROM changed GROUP BY rate_key) taken
          WHERE r.key = taken.rate_key)
       SELECT DISTINCT lane FROM changed`,
      [JSON.stringify(given)],
      { settings: { enable_sort: 'off' } },
    );
    return rows.map(({ lane }) => lane);
  }

  /** The first jobs of the line in the row `line`. */
  #heldSql(line: string, limit: string): string {
    return `SELECT h.id FROM ${this.store.jobs} h
             WHERE ${lineOf('h')} = ${lineOf(line)} AND h.state = 'held' AND NOT h.is_behind
             ORDER BY h.run_at, h.position LIMIT ${limit}`;
  }
}
