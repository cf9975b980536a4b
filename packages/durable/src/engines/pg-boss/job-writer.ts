import type { NewJob } from '../../engine/job.js';
import { CHANGED, changeJobs, type Change } from './changes.js';
import type { Lanes } from './lanes.js';
import { instant, millis, type Store } from './store.js';

/** A job that was stored in format 1 brings its past along. */
export interface IncomingJob extends NewJob {
  readonly attempt?: number;
  readonly createdAt?: number;
}

export interface Written {
  /** For each job, the one that does its work. */
  readonly ids: string[];
  readonly changes: Change[];
}

/** Keys share this many locks, so that a batch of any size takes only a few. */
const KEY_LOCKS = 64;

export const lockAllKeys = (store: Store): Promise<void> =>
  store.lock('keys', [...Array(KEY_LOCKS).keys()]);

const keyOf = ({ keys }: NewJob): string | undefined => keys?.dedupe ?? keys?.debounce?.key;

const hasKeyToCheck = (job: NewJob): boolean => keyOf(job) !== undefined;

/** The jobs of one statement become due a microsecond apart, which keeps their order. */
const GIVEN = `given AS (
  SELECT *, coalesce(greatest(${instant('"runAt"')}, CASE WHEN "createdAt" IS NULL THEN now() END),
                     now()) + ${millis('coalesce(delay, 0)')} AS due_at
    FROM ROWS FROM (json_to_recordset($1) AS (
           id uuid, queue text, name text, lane text, call json, priority int, tags text[],
           delay float8, "runAt" float8, "scheduledFor" float8, attempt int, "createdAt" float8,
           dedupe text, "order" text, "maxWait" float8, "isDebounced" boolean,
           concurrency text, rate text)) WITH ORDINALITY)`;

/** Stores new jobs, and drops or merges those whose key another job holds. */
export class JobWriter {
  constructor(private readonly lanes: Lanes) {}

  async add(store: Store, jobs: readonly IncomingJob[]): Promise<Written> {
    await this.lanes.create(store, jobs);
    if (jobs.some(hasKeyToCheck)) return store.transaction((tx) => this.#addKeyed(tx, jobs));
    return { ids: jobs.map(({ id }) => id), changes: [await this.#insert(store, jobs)] };
  }

  async #addKeyed(store: Store, jobs: readonly IncomingJob[]): Promise<Written> {
    const locks = jobs.flatMap((job) => keyOf(job) ?? []).map(lockNumberOf);
    await store.lock('keys', [...new Set(locks)]);
    const { known, holders } = await this.#lookUp(store, jobs);

    const inserts = new Map<string, IncomingJob>();
    const merges = new Map<string, IncomingJob>();
    const aliases: { id: string; job_id: string }[] = [];
    const parents: string[] = [];
    const ids = jobs.map((job) => {
      const earlier = known.get(job.id);
      if (earlier) return earlier;
      const key = keyOf(job);
      const holder = key && holders.get(key);
      const isFollowUp = holder === job.parent && job.keys?.dedupe !== undefined;
      if (!holder || isFollowUp) {
        if (holder) parents.push(holder);
        if (key) holders.set(key, job.id);
        inserts.set(job.id, job);
        return job.id;
      }
      // A job of format 1 that has been tried is no duplicate, so it goes on without its key.
      if ((job.attempt ?? 1) > 1) return (inserts.set(job.id, { ...job, keys: {} }), job.id);
      if (job.keys?.debounce)
        (inserts.has(holder) ? inserts : merges).set(holder, { ...job, id: holder });
      if (job.isAnnounced) aliases.push({ id: job.id, job_id: holder });
      return holder;
    });

    const { schema } = store;
    if (parents.length + aliases.length > 0) {
      await store.rows(
        `WITH freed AS (UPDATE ${store.jobs} SET dedupe_key = NULL WHERE id = ANY ($1::uuid[]))
         INSERT INTO ${schema}.durable_aliases
         SELECT * FROM json_populate_recordset(NULL::${schema}.durable_aliases, $2)
             ON CONFLICT DO NOTHING`,
        [parents, JSON.stringify(aliases)],
      );
    }
    const changes = [];
    if (merges.size > 0) changes.push(await this.#merge(store, [...merges.values()]));
    if (inserts.size > 0) changes.push(await this.#insert(store, [...inserts.values()]));
    return { ids, changes };
  }

  /** `known` has the ids that were added before. `holders` has the job that each key leads to. */
  async #lookUp(
    store: Store,
    jobs: readonly NewJob[],
  ): Promise<Record<'known' | 'holders', Map<string, string>>> {
    const rows = await store.rows<{ isKey: boolean; key: string; id: string }>(
      // A debounced job that has waited its longest and has a ticket is not put off again.
      `WITH debounced AS (
         SELECT order_key, id FROM ${store.jobs}
          WHERE id = ANY (ARRAY(
                  SELECT latest.id FROM unnest($3::text[]) key,
                         LATERAL (SELECT id FROM ${store.jobs}
                                   WHERE order_key = key AND (finished_at IS NULL OR ticket IS NOT NULL)
                                   ORDER BY is_behind DESC, position DESC LIMIT 1) latest))
            AND NOT has_started AND finished_at IS NULL AND (ticket IS NULL OR debounce_until > now())
          ORDER BY id FOR UPDATE)
       SELECT false AS "isKey", id::text AS key, id FROM ${store.jobs} WHERE id = ANY ($1::uuid[])
       UNION ALL
       SELECT false, id::text, job_id FROM ${store.schema}.durable_aliases WHERE id = ANY ($1::uuid[])
       UNION ALL
       SELECT true, dedupe_key, id FROM ${store.jobs}
        WHERE dedupe_key = ANY ($2::text[]) AND finished_at IS NULL
       UNION ALL
       SELECT true, order_key, id FROM debounced`,
      [
        jobs.map(({ id }) => id),
        jobs.flatMap(({ keys }) => keys?.dedupe ?? []),
        [...new Set(jobs.flatMap(({ keys }) => keys?.debounce?.key ?? []))],
      ],
    );
    const found = { known: new Map<string, string>(), holders: new Map<string, string>() };
    for (const { isKey, key, id } of rows) found[isKey ? 'holders' : 'known'].set(key, id);
    return found;
  }

  #insert(store: Store, jobs: readonly IncomingJob[]): Promise<Change> {
    return changeJobs(
      store,
      `${GIVEN},
       changed AS (
         INSERT INTO ${store.jobs} AS j
                (id, queue, name, lane, call, priority, tags, attempt, created_at, scheduled_for,
                 run_at, state, ticket, dedupe_key, order_key, is_behind, debounce_until,
                 concurrency_key, rate_key, is_limited)
         SELECT id, queue, name, lane, call, coalesce(priority, 0), tags, coalesce(attempt, 1),
                coalesce(${instant('"createdAt"')}, now()), ${instant('"scheduledFor"')},
                due_at + ordinality * (due_at <= now())::int * interval '1 microsecond',
                CASE WHEN due_at > now() THEN 'delayed' WHEN is_limited THEN 'held' ELSE 'waiting' END,
                CASE WHEN due_at <= now() AND NOT is_limited THEN gen_random_uuid() END,
                dedupe, "order", "order" IS NOT NULL,
                CASE WHEN "isDebounced" THEN coalesce(now() + ${millis('"maxWait"')}, 'infinity') END,
                coalesce(concurrency, ''), coalesce(rate, ''), is_limited
           FROM given, LATERAL (SELECT num_nonnulls("order", concurrency, rate) > 0 AS is_limited) l
          ORDER BY ordinality
             ON CONFLICT (id) DO NOTHING
         RETURNING ${CHANGED})`,
      [this.#toJson(jobs)],
    );
  }

  /** A ticket that the job had is void from now on, and is dropped by whoever claims it. */
  #merge(store: Store, jobs: readonly NewJob[]): Promise<Change> {
    return changeJobs(
      store,
      `${GIVEN},
       changed AS (
         UPDATE ${store.jobs} j
            SET call = g.call, lane = g.lane, tags = g.tags, priority = coalesce(g.priority, 0),
                concurrency_key = coalesce(g.concurrency, ''), rate_key = coalesce(g.rate, ''),
                run_at = least(g.due_at, j.debounce_until), ticket = NULL,
                state = CASE WHEN least(g.due_at, j.debounce_until) > now() THEN 'delayed' ELSE 'held' END
           FROM given g WHERE j.id = g.id
         RETURNING ${CHANGED}),
       left_behind AS (
         INSERT INTO ${store.schema}.durable_signals (queue, concurrency_key, rate_key, priority)
         SELECT j.queue, j.concurrency_key, j.rate_key, j.priority
           FROM given g JOIN ${store.jobs} j USING (id) WHERE j.state || '' <> 'delayed')`,
      [this.#toJson(jobs)],
    );
  }

  #toJson(jobs: readonly IncomingJob[]): string {
    return JSON.stringify(
      jobs.map((job) => {
        const { keys, ...fields } = job;
        const row = Object.assign(fields, { lane: this.lanes.of(job).id });
        if (!keys) return row;
        const { debounce, ...plainKeys } = keys;
        const debounced = debounce && {
          order: debounce.key,
          maxWait: debounce.maxWait,
          isDebounced: true,
        };
        return { ...row, ...plainKeys, ...debounced };
      }),
    );
  }
}

function lockNumberOf(key: string): number {
  let sum = 0;
  for (let index = 0; index < key.length; index++) sum += key.charCodeAt(index);
  return sum % KEY_LOCKS;
}
