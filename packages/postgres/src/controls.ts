import { waitOutUnaskedStarts } from 'nestjs-async/internal/engine';
import type { JobControls, JobState, QueueControls } from 'nestjs-async/internal/engine';
import type { Inbox } from './inbox.js';
import type { Store } from './store.js';

export class PostgresJobControls implements JobControls {
  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
    private readonly onChange: () => void,
  ) {}

  async cancel(ids: readonly string[]): Promise<number> {
    const { count, wasClaimed } = await this.#act<{ count: number; wasClaimed: boolean | null }>(
      'durable_cancel',
      ids,
    );
    if (wasClaimed) await waitOutUnaskedStarts();
    return count;
  }

  promote(ids: readonly string[]): Promise<number> {
    return this.#act('durable_promote', ids);
  }

  retry(ids: readonly string[]): Promise<number> {
    return this.#act('durable_retry', ids);
  }

  delete(ids: readonly string[], states?: readonly JobState[]): Promise<number> {
    return this.#act('durable_delete', ids, states);
  }

  async controlQueue(queue: string, { isPaused, concurrency }: QueueControls): Promise<void> {
    await this.store.rows(
      `INSERT INTO ${this.store.schema}.durable_queues AS q (name, is_paused, concurrency)
       VALUES ($1, coalesce($2, false), $4)
           ON CONFLICT (name) DO UPDATE SET is_paused = coalesce($2, q.is_paused),
              concurrency = CASE WHEN $3 THEN $4 ELSE q.concurrency END`,
      [queue, isPaused, concurrency !== undefined, concurrency],
    );
    this.store.news.tell(['poll']);
    if (isPaused) await waitOutUnaskedStarts();
  }

  async #act<Result>(name: string, ids: readonly string[], ...rest: unknown[]): Promise<Result> {
    await this.inbox.flushFor(ids);
    return this.store.call<Result>(name, [ids, ...rest]).finally(this.onChange);
  }
}
