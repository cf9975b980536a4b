import type { TestControls } from 'nestjs-async/internal/engine';
import type { Inbox } from './inbox.js';
import { SLOW, type Store } from './store.js';

const CLEARED = [
  ...['inbox', 'jobs', 'history', 'aliases', 'entries', 'signals', 'children', 'outcomes'],
  ...['schedules', 'limit_events', 'groups', 'gates', 'rates'],
];

export class PostgresTestControls implements TestControls {
  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
    private readonly onChange: () => void,
  ) {}

  /** The database's clock cannot be moved, so the stored times are. */
  async fastForward(limit: number): Promise<number> {
    const { schema } = this.store;
    await this.inbox.flush();
    const [next] = await this.store.rows<{ dueIn: number | null }>(
      `SELECT (extract(epoch FROM least(
         (SELECT min(run_at) FROM ${schema}.durable_jobs WHERE stage = 'delayed'),
         (SELECT min(opens_at) FROM ${schema}.durable_gates WHERE opens_at > now() AND isfinite(opens_at)),
         (SELECT min(offer_at) FROM ${schema}.durable_schedules WHERE NOT is_paused)) - now()) * 1000)::float8 AS "dueIn"`,
    );
    const step = Math.min(Math.max(Math.ceil(next!.dueIn ?? limit), 0), limit);
    const back = (...columns: string[]): string =>
      columns
        .map((column) => `${column} = ${column} - $1::float8 * interval '1 millisecond'`)
        .join();
    await this.store.rows(
      `WITH jobs AS (
         UPDATE ${schema}.durable_jobs SET ${back('run_at', 'debounce_until')}, skipped = coalesce(skipped, 0) + $1),
       events AS (UPDATE ${schema}.durable_limit_events SET ${back('held_until')} WHERE held_until IS NOT NULL),
       gates AS (UPDATE ${schema}.durable_gates SET ${back('opens_at')}),
       rates AS (UPDATE ${schema}.durable_rates SET ${back('counted_at', 'held_until')})
       UPDATE ${schema}.durable_schedules SET ${back('due_at', 'offer_at')} WHERE NOT is_paused`,
      [step],
      SLOW,
    );
    this.onChange();
    return step;
  }

  async clear(): Promise<void> {
    const { schema } = this.store;
    const statements = [
      ...CLEARED.map((name) => `DELETE FROM ${schema}.durable_${name}`),
      `UPDATE ${schema}.durable_queues SET is_paused = false, concurrency = NULL`,
    ];
    await this.store.rows(statements.join(';\n'), [], SLOW);
    this.onChange();
    this.store.news.tell(['poll']);
  }
}
