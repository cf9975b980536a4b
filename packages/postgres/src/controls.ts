import { waitOutUnaskedStarts } from 'nestjs-async/internal/engine';
import type { ActionTerms, JobControls } from 'nestjs-async/internal/engine';
import type { QueueControls, RetryTerms } from 'nestjs-async/internal/engine';
import type { Inbox } from './inbox.js';
import type { Store } from './store.js';

export class PostgresJobControls implements JobControls {
  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
    private readonly onChange: () => void,
  ) {}

  async cancel(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    const { count, wasClaimed } = await this.#act<{ count: number; wasClaimed: boolean | null }>(
      'durable_cancel',
      ids,
      terms,
    );
    if (wasClaimed) await waitOutUnaskedStarts();
    return count;
  }

  promote(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    return this.#act('durable_promote', ids, terms);
  }

  retry(ids: readonly string[], terms?: RetryTerms): Promise<number> {
    return this.#act('durable_retry', ids, terms);
  }

  delete(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    return this.#act('durable_delete', ids, terms);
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

  async #act<Result>(
    name: string,
    ids: readonly string[],
    terms: RetryTerms = {},
  ): Promise<Result> {
    await this.inbox.flushFor(ids);
    return this.store.call<Result>(name, [ids, JSON.stringify(terms)]).finally(this.onChange);
  }
}
