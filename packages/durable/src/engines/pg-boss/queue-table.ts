import type { MethodDeclaration, QueueControls } from '../../engine/job-engine.js';
import { signalSql } from './changes.js';
import { limitOf, type Store } from './store.js';
import { withdrawTicketsSql } from './tickets.js';

/** SQL for the controls of the row `q`. */
export const CONTROLS = `json_build_object('isPaused', q.is_paused, 'concurrency', q.concurrency)`;

/** What holds for the whole cluster: the queues with their controls, and the limits. */
export class QueueTable {
  readonly #signalLines: string;

  constructor(private readonly store: Store) {
    const line = 'queue, concurrency_key, rate_key, priority';
    this.#signalLines = `INSERT INTO ${store.schema}.durable_signals (${line})
      SELECT ${line} FROM ${store.schema}.durable_lines`;
  }

  /** The process that has booted last decides a limit, also for the jobs that are stored already. */
  async declare(queues: readonly string[], methods: readonly MethodDeclaration[]): Promise<void> {
    const { schema } = this.store;
    const limits = methods.flatMap(({ concurrencyLimit, rateLimit }) => [
      ...(concurrencyLimit ? [{ kind: 'concurrency', ...concurrencyLimit }] : []),
      ...(rateLimit ? [{ kind: 'rate', ...rateLimit }] : []),
    ]);
    await this.#betweenAdmissions(
      `WITH queues AS (
         INSERT INTO ${schema}.durable_queues (name) SELECT unnest($1::text[]) ORDER BY 1
             ON CONFLICT DO NOTHING),
       changed AS (
         INSERT INTO ${schema}.durable_limits AS l
         SELECT DISTINCT * FROM json_populate_recordset(NULL::${schema}.durable_limits, $2) ORDER BY 1, 2
             ON CONFLICT (kind, name) DO UPDATE SET max = excluded.max, per = excluded.per
          WHERE (l.max, l.per) IS DISTINCT FROM (excluded.max, excluded.per)
         RETURNING name)
       ${this.#signalLines}
        WHERE ARRAY[${limitOf('concurrency_key')}, ${limitOf('rate_key')}] && ARRAY(SELECT name FROM changed)`,
      [queues, JSON.stringify(limits)],
    );
  }

  all(): Promise<{ queue: string; controls: QueueControls }[]> {
    return this.store.rows(
      `SELECT name AS queue, ${CONTROLS} AS controls FROM ${this.store.schema}.durable_queues q
        ORDER BY name COLLATE "C"`,
    );
  }

  async control(queue: string, { isPaused, concurrency }: QueueControls): Promise<void> {
    const { schema, jobs } = this.store;
    await this.#betweenAdmissions(
      `WITH controlled AS (
         INSERT INTO ${schema}.durable_queues AS q VALUES ($1, coalesce($2, false), $4)
             ON CONFLICT (name) DO UPDATE SET is_paused = coalesce($2, q.is_paused),
                concurrency = CASE WHEN $3 THEN $4 ELSE q.concurrency END)
       ${this.#signalLines} WHERE queue = $1 AND NOT $2`,
      [queue, isPaused ?? null, concurrency !== undefined, concurrency ?? null],
    );
    if (!isPaused) return;
    // Their tickets would keep places and tokens from the methods of other queues.
    await this.#betweenAdmissions(
      `WITH locked AS MATERIALIZED (
         SELECT id, lane, ticket FROM ${jobs}
          WHERE queue || '' = $1 AND started_at IS NULL AND finished_at IS NULL AND ticket IS NOT NULL
            AND (concurrency_key <> '' OR rate_key <> '')
          ORDER BY id FOR UPDATE),
       ${withdrawTicketsSql(schema, 'locked')},
       changed AS (UPDATE ${jobs} SET state = 'held', ticket = NULL
                    WHERE id = ANY (ARRAY(SELECT id FROM locked)) RETURNING *),
       ${signalSql(schema)}
       SELECT`,
      [queue],
    );
  }

  /** A pass of `Admission` that is under way would not see the change, nor we its new lines. */
  #betweenAdmissions(text: string, values: unknown[]): Promise<unknown> {
    return this.store.transaction(async (store) => {
      await store.lock('admission');
      return store.rows(text, values);
    });
  }
}
