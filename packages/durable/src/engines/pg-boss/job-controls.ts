import { waitOutUnaskedStarts } from '../../engine/claim.js';
import type { EngineContext } from '../../engine/job-engine.js';
import { JOB_STATES, type JobState } from '../../engine/job.js';
import { BECOME_DUE, CHANGED, changeJobs, expireAfter, signalSql, SUMMARY } from './changes.js';
import type { Change, OnChange } from './changes.js';
import { resolveIdsSql } from './job-queries.js';
import { lockAllKeys } from './job-writer.js';
import type { Store } from './store.js';
import { withdrawTicketsSql } from './tickets.js';

/** The most jobs that one statement of housekeeping changes. */
const STEP = 1_000;

/** An expired job is hidden at once, but whoever waits for its end may still be about to look. */
export const PURGEABLE = `expires_at < now() - interval '3 seconds' AND ticket IS NULL`;

interface Removal extends Change {
  /** Whether a worker had any of the jobs. */
  readonly wasClaimed: boolean;
}

/** Changes the state of jobs that no worker has: at someone's wish, or because time has passed. */
export class JobControls {
  constructor(
    private readonly store: Store,
    private readonly context: EngineContext,
    private readonly onChange: OnChange,
    /** A job that a worker has claimed was cancelled. */
    private readonly onTaken: () => void,
  ) {}

  async cancel(ids: readonly string[]): Promise<number> {
    const { schema, jobs } = this.store;
    const queues = await this.store.rows<{ name: string }>(
      `SELECT name FROM ${schema}.durable_queues`,
    );
    const keep = Object.fromEntries(
      queues.map(({ name }) => [name, this.context.keepFinished(name)]),
    );
    const keepMillis = '($2::json->>j.queue)::float8';
    const change = await this.#takeAway(
      'j.finished_at IS NULL',
      `UPDATE ${jobs} j
          SET state = 'cancelled', finished_at = now(), ${expireAfter(keepMillis)},
              progress = CASE WHEN ${keepMillis} > 0 THEN j.progress END,
              ticket = CASE WHEN j.ticket NOT IN (SELECT id FROM withdrawn) THEN j.ticket END
        WHERE j.id = ANY (ARRAY(SELECT id FROM locked)) RETURNING ${CHANGED}`,
      [ids, JSON.stringify(keep)],
    );
    if (change.wasClaimed) {
      this.onTaken();
      await waitOutUnaskedStarts();
    }
    return change.ids.length;
  }

  /** A cancelled job whose body has not stopped yet must go on holding its keys. */
  async delete(ids: readonly string[], states: readonly JobState[] = JOB_STATES): Promise<number> {
    const { schema, jobs } = this.store;
    const change = await this.#takeAway(
      `CASE WHEN j.finished_at IS NULL THEN $2::text[] && '{waiting,delayed}'
            ELSE j.state || '' = ANY ($2) AND (j.started_at IS NULL OR NOT j.is_limited) END`,
      `DELETE FROM ${jobs} j WHERE j.id = ANY (ARRAY(SELECT id FROM locked))
          AND (j.finished_at IS NOT NULL OR j.ticket IS NULL OR j.ticket IN (SELECT id FROM withdrawn))
       RETURNING ${CHANGED}),
       unaliased AS (DELETE FROM ${schema}.durable_aliases WHERE job_id = ANY (ARRAY(SELECT id FROM changed))`,
      [ids, states],
    );
    return change.ids.length;
  }

  promote(ids: readonly string[]): Promise<number> {
    return this.#change(
      this.store,
      `${this.#lockedSql(`j.state || '' = 'delayed'`)},
       changed AS (UPDATE ${this.store.jobs} j SET ${BECOME_DUE}, run_at = least(run_at, now())
                    WHERE j.id = ANY (ARRAY(SELECT id FROM locked)) RETURNING ${CHANGED})`,
      [ids],
    );
  }

  /** Of several dead letters with one key, the newest is retried. */
  async retry(ids: readonly string[]): Promise<number> {
    const { jobs } = this.store;
    const key = `coalesce(dedupe_key, CASE WHEN debounce_until IS NOT NULL THEN order_key END, id::text)`;
    const change = await this.store.transaction(async (store) => {
      await lockAllKeys(store);
      return changeJobs(
        store,
        `${this.#lockedSql(`j.state || '' = 'dead'`)},
         chosen AS (
           SELECT DISTINCT ON (${key}) id FROM locked l
            WHERE NOT EXISTS (SELECT FROM ${jobs} WHERE dedupe_key = l.dedupe_key AND finished_at IS NULL)
              AND (debounce_until IS NULL
                   OR NOT EXISTS (SELECT FROM ${jobs} WHERE order_key = l.order_key AND finished_at IS NULL))
            ORDER BY ${key}, position DESC),
         changed AS (
           UPDATE ${jobs} j
              SET ${BECOME_DUE}, run_at = now(), finished_at = NULL, attempt = 1, crashes = 0,
                  lone_crashes = 0, recovered = false, is_behind = order_key IS NOT NULL
            WHERE j.id = ANY (ARRAY(SELECT id FROM chosen)) RETURNING ${CHANGED})`,
        [ids],
      );
    });
    this.onChange(change);
    return change.ids.length;
  }

  /** Makes the delayed jobs due whose time has come. @returns whether there may be more */
  async promoteDue(): Promise<boolean> {
    const { jobs } = this.store;
    const count = await this.#change(
      this.store,
      `changed AS (
         UPDATE ${jobs} j SET ${BECOME_DUE} WHERE j.id = ANY (ARRAY(
           SELECT id FROM ${jobs} WHERE state = 'delayed' AND run_at <= now()
            ORDER BY run_at, position LIMIT ${STEP} FOR UPDATE SKIP LOCKED))
         RETURNING ${CHANGED})`,
      [],
    );
    return count === STEP;
  }

  /** @returns whether there may be more */
  async purgeExpired(): Promise<boolean> {
    const { schema, jobs } = this.store;
    const [purged] = await this.store.rows<{ count: number }>(
      `WITH purged AS (
         DELETE FROM ${jobs} WHERE id = ANY (ARRAY(
           SELECT id FROM ${jobs} WHERE ${PURGEABLE}
            ORDER BY expires_at LIMIT ${STEP} FOR UPDATE SKIP LOCKED))
         RETURNING id),
       unaliased AS (
         DELETE FROM ${schema}.durable_aliases WHERE job_id = ANY (ARRAY(SELECT id FROM purged)))
       SELECT count(*)::int FROM purged`,
    );
    return purged!.count === STEP;
  }

  /** @param change the body of the CTE `changed`, which can read `locked` and `withdrawn` */
  async #takeAway(where: string, change: string, values: unknown[]): Promise<Removal> {
    const { schema } = this.store;
    const [result] = await this.store.rows<Removal>(
      `WITH ${this.#lockedSql(where)}, ${withdrawTicketsSql(schema, 'locked')},
            changed AS (${change}), ${signalSql(schema)}
       SELECT ${SUMMARY},
              (SELECT count(ticket) FROM locked) > (SELECT count(*) FROM withdrawn) AS "wasClaimed"
         FROM changed`,
      values,
    );
    this.onChange({ ...result!, lanes: [], dueIn: null });
    return result!;
  }

  #lockedSql(where: string): string {
    const { schema, jobs } = this.store;
    return `locked AS MATERIALIZED (
      SELECT id, position, lane, ticket, dedupe_key, order_key, debounce_until FROM ${jobs} j
       WHERE id = ANY (ARRAY(SELECT id FROM (${resolveIdsSql(schema)}) resolved))
         AND (${where}) AND coalesce(expires_at > now(), true)
       ORDER BY id FOR UPDATE)`;
  }

  async #change(store: Store, ctes: string, values: unknown[]): Promise<number> {
    const change = await changeJobs(store, ctes, values);
    this.onChange(change);
    return change.ids.length;
  }
}
