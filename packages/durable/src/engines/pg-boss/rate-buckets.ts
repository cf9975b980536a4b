import { limitOf, millis, millisUntil, type Store } from './store.js';

// Each rate key has a bucket of tokens, which refills evenly on the database's clock. A ticket
// reserves a token, and the token is spent once the job has started. So jobs that wait for a busy
// worker cannot pile up and then start in a burst.

/**
 * The bucket holds 1 + max / 20 tokens. This small burst makes up for the delay between a token and
 * its job's start, and keeps any window within 110% of `max`, plus one.
 */
const CAPACITY = '(1 + l.max / 20.0)';

/** SQL for how many more tickets a rate key allows. */
export const freeTokensSql = ({ schema }: Store, key: string, unlimited: number): string => `
  CASE WHEN ${key} = '' THEN ${unlimited} ELSE
    coalesce((SELECT floor(tokens - reserved)::int FROM ${schema}.durable_rates
               WHERE key = ${key} AND held_until <= now() AND tokens < 'Infinity'), 0) END`;

/** For use under the lock of `Admission`. */
export class RateBuckets {
  readonly #rates: string;
  readonly #limit: string;

  constructor(private readonly store: Store) {
    this.#rates = `${store.schema}.durable_rates`;
    this.#limit = `${store.schema}.durable_limits l
      WHERE r.key = ANY ($1) AND l.kind = 'rate' AND l.name = ${limitOf('r.key')}`;
  }

  /** Adds the tokens that time has brought, and spends those of the jobs that have started. */
  async refill(keys: readonly string[]): Promise<void> {
    const values = [distinct(keys)];
    if (values[0]!.length === 0) return;
    await this.store.rows(
      `INSERT INTO ${this.#rates} (key) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING`,
      values,
    );
    const unstarted = `(SELECT count(*) FROM ${this.store.jobs}
      WHERE rate_key = r.key AND rate_key <> '' AND ticket IS NOT NULL AND started_at IS NULL)`;
    await this.store.rows(
      `UPDATE ${this.#rates} r
          SET tokens = least(${CAPACITY},
                             r.tokens + extract(epoch FROM clock_timestamp() - r.counted_at) * 1000 * l.max / l.per)
                       - greatest(r.reserved - ${unstarted}, 0),
              reserved = ${unstarted}, counted_at = clock_timestamp()
         FROM ${this.#limit}`,
      values,
    );
  }

  /**
   * Notes when each key must be looked at again: when it has a token for a held job, or when its
   * bucket is full and can be forgotten. A key whose tokens are all reserved waits for a start.
   *
   * @returns in how many milliseconds the first of those times comes
   */
  async planWaking(keys: readonly string[]): Promise<number | null> {
    const values = [distinct(keys)];
    if (values[0]!.length === 0) return null;
    const hasLines = `EXISTS (SELECT FROM ${this.store.schema}.durable_lines WHERE rate_key = r.key)`;
    const timeOf = (tokens: string): string =>
      `r.counted_at + ${millis(`(${tokens} - least(r.tokens, ${CAPACITY})) * l.per / l.max + 0.01`)}`;
    const isIdle = `r.reserved = 0 AND NOT ${hasLines}`;
    const isSpent = `${isIdle} AND r.tokens >= ${CAPACITY} AND r.held_until <= now()`;
    const [first] = await this.store.rows<{ dueIn: number | null }>(
      `WITH forgotten AS (DELETE FROM ${this.#rates} r USING ${this.#limit} AND ${isSpent}),
       planned AS (
         UPDATE ${this.#rates} r SET wake_at = CASE
                  WHEN r.held_until > now() THEN r.held_until
                  WHEN ${isIdle} THEN ${timeOf(CAPACITY)}
                  WHEN r.tokens < r.reserved + 1 AND r.reserved + 1 <= ${CAPACITY}
                    THEN ${timeOf('r.reserved + 1')} END
           FROM ${this.#limit} AND NOT (${isSpent})
         RETURNING r.wake_at)
       SELECT ${millisUntil('min(wake_at) - (clock_timestamp() - now())')} AS "dueIn" FROM planned`,
      values,
    );
    return first!.dueIn;
  }
}

/** The keys, once each. An empty one stands for no limit. */
export function distinct(keys: readonly string[]): string[] {
  return [...new Set(keys)].filter((key) => key !== '');
}
