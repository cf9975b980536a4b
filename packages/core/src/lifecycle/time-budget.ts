import { endsWithin } from '../time/timers.js';

/** A time limit that runs only while we wait. The application's own shutdown hooks use none of it. */
export class TimeBudget {
  #left: number;
  #runningSince: number | undefined;

  constructor(millis: number) {
    this.#left = millis;
  }

  get left(): number {
    const spent = this.#runningSince === undefined ? 0 : performance.now() - this.#runningSince;
    return Math.max(this.#left - spent, 0);
  }

  start(): void {
    this.#runningSince ??= performance.now();
  }

  pause(): void {
    this.#left = this.left;
    this.#runningSince = undefined;
  }

  raiseTo(millis: number): void {
    this.pause();
    this.#left = Math.max(this.#left, millis);
  }

  /** Whether `work` ended in the time that is left. Its signal aborts when the wait is over. */
  async spendOn(work: (signal: AbortSignal) => Promise<unknown>): Promise<boolean> {
    const waiting = new AbortController();
    this.start();
    try {
      return await endsWithin(this.left, work(waiting.signal));
    } finally {
      waiting.abort();
      this.pause();
    }
  }
}
