import { waitOutUnaskedStarts } from 'nestjs-async/internal/engine';
import type { ActionTerms, JobControls } from 'nestjs-async/internal/engine';
import type { QueueControls, RetryTerms } from 'nestjs-async/internal/engine';
import type { Mirror } from './mirror.js';
import { scriptBatchesOf, type Store } from './store.js';

interface Changed {
  readonly count: number;
  readonly wasClaimed: boolean;
}

export class RedisJobControls implements JobControls {
  constructor(
    private readonly store: Store,
    private readonly mirror: Mirror,
  ) {}

  async cancel(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    const { count, wasClaimed } = await this.#change('cancel', ids, terms);
    if (wasClaimed) await waitOutUnaskedStarts();
    return count;
  }

  async promote(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    return (await this.#change('promote', ids, terms)).count;
  }

  async retry(ids: readonly string[], terms?: RetryTerms): Promise<number> {
    return (await this.#change('retry', ids, terms)).count;
  }

  async delete(ids: readonly string[], terms?: ActionTerms): Promise<number> {
    return (await this.#change('remove', ids, terms)).count;
  }

  async controlQueue(queue: string, change: QueueControls): Promise<void> {
    await this.store.run('control', { queue, change });
    const { isPaused } = change;
    if (isPaused === undefined) return;
    await Promise.all([this.mirror.setPaused(queue, isPaused), isPaused && waitOutUnaskedStarts()]);
  }

  async #change(
    script: 'cancel' | 'promote' | 'retry' | 'remove',
    all: readonly string[],
    terms: RetryTerms | undefined,
  ): Promise<Changed> {
    let [count, wasClaimed] = [0, false];
    for (const ids of scriptBatchesOf(all)) {
      const changed = await this.store.run<Changed>(script, { ...terms, ids });
      count += changed.count;
      wasClaimed ||= changed.wasClaimed;
    }
    return { count, wasClaimed };
  }
}
