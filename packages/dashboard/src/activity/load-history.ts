import type { ExecutorStats } from 'nestjs-async';

export const HISTORY_SECONDS = 300;

/** `retried` counts attempts. Each call ends as exactly one of the others. */
export const OUTCOMES = ['completed', 'retried', 'recovered', 'failed', 'rejected'] as const;

export type Outcome = (typeof OUTCOMES)[number];

export type Counts = Record<Outcome, number>;

type Load = Pick<ExecutorStats, 'active' | 'queued'>;

/** `active` and `queued` are the peaks of one second, and the others are counts within it. */
type Second = Counts & Record<keyof Load, number>;

export const noCounts = (): Counts => ({
  completed: 0,
  retried: 0,
  recovered: 0,
  failed: 0,
  rejected: 0,
});

/**
 * An executor's last five minutes. It needs no timer: load changes only around an event, so the
 * load found at an event or a read has held since the one before. A burst between two polls shows.
 */
export class LoadHistory {
  readonly sinceBoot = noCounts();
  readonly #seconds: Second[] = [];
  #latest: number;

  constructor(
    private readonly executor: { stats(): Load },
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
      const length = this.#seconds.push({ active, queued, ...noCounts() });
      if (length > HISTORY_SECONDS) this.#seconds.shift();
    }
    this.#latest = second;
    if (!outcome) return;
    this.#seconds.at(-1)![outcome]++;
    this.sinceBoot[outcome]++;
  }

  /** A value for each second, the present last. */
  series(figure: keyof Second, now: number): number[] {
    this.record(now);
    return this.#seconds.map((second) => second[figure]);
  }
}
