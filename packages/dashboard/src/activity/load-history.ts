import type { TaskExecutor } from 'nestjs-async';

export const HISTORY_SECONDS = 300;

/** `active` and `queued` are the peaks of one second, and the others are counts within it. */
interface Second {
  active: number;
  queued: number;
  completed: number;
  failed: number;
  rejected: number;
}

type Outcome = 'completed' | 'failed' | 'rejected';

/**
 * An executor's last five minutes. It needs no timer: load changes only around an event, so the
 * load found at an event or a read has held since the one before. A burst between two polls shows.
 */
export class LoadHistory {
  readonly #seconds: Second[] = [];
  #latest: number;

  constructor(
    private readonly executor: Pick<TaskExecutor, 'stats'>,
    since: number,
  ) {
    this.#latest = Math.floor(since / 1000) - 1;
  }

  record(now: number, outcome?: Outcome): void {
    const { active, queued } = this.executor.stats();
    const last = this.#seconds.at(-1);
    if (last) {
      last.active = Math.max(last.active, active);
      last.queued = Math.max(last.queued, queued);
    }
    const second = Math.floor(now / 1000);
    for (let gap = Math.min(second - this.#latest, HISTORY_SECONDS); gap > 0; gap--) {
      const length = this.#seconds.push({ active, queued, completed: 0, failed: 0, rejected: 0 });
      if (length > HISTORY_SECONDS) this.#seconds.shift();
    }
    this.#latest = second;
    if (outcome) this.#seconds.at(-1)![outcome]++;
  }

  /** One series for each figure, with a value a second and the present last. */
  read(now: number): Record<keyof Second, number[]> {
    this.record(now);
    const series = (figure: keyof Second): number[] => this.#seconds.map((each) => each[figure]);
    return {
      active: series('active'),
      queued: series('queued'),
      completed: series('completed'),
      failed: series('failed'),
      rejected: series('rejected'),
    };
  }
}
