import { MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import type { JobEngine } from '../engine/job-engine.js';
import type { RelayedOutbox } from '../enqueue/relayed-outbox.js';
import type { Workers } from '../worker/workers.js';

export interface DrainOptions {
  /** The queues that this process has workers for, or all that it has methods for. */
  readonly queues: 'served' | 'all';
  /** A job that waits to retry counts as due. */
  readonly skipsBackoff: boolean;
}

/** Runs jobs on demand, without waiting for time to pass. `nestjs-async/testing` is built on it. */
export class ManualControls {
  constructor(
    private readonly engine: JobEngine,
    private readonly outbox: RelayedOutbox | undefined,
    private readonly workers: Workers,
  ) {}

  /** @returns how many attempts ended meanwhile */
  drain({ queues, skipsBackoff }: DrainOptions): Promise<number> {
    return this.workers.runDue(queues, async () => {
      await this.outbox?.flush();
      if (skipsBackoff) await this.#endBackoffs();
    });
  }

  /** Lets stored time pass until something is due, or by `limit`. Gives the time that has passed. */
  fastForward(limit: number): Promise<number> {
    return this.engine.fastForward(limit);
  }

  async clear(): Promise<void> {
    await this.outbox?.clear();
    await this.engine.clear();
  }

  async #endBackoffs(): Promise<void> {
    let after: string | undefined;
    do {
      const page = await this.engine.list(
        { states: ['delayed'] },
        { limit: MAX_PAGE_LIMIT, after },
      );
      const failed = page.items.filter(
        ({ attempt, attempts }) => attempt > 1 && attempts.at(-1)?.outcome !== 'postponed',
      );
      if (failed.length > 0) await this.engine.promote(failed.map(({ id }) => id));
      after = page.next;
    } while (after !== undefined);
  }
}
