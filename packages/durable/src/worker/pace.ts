/** How much work a worker holds beyond its slots. */
const AHEAD_MILLIS = 50;
const MAX_AHEAD = 2_000;
const MAX_AHEAD_BYTES = 16 * 1024 * 1024;

/** The averages are of about this many jobs. */
const MEMORY = 32;

/**
 * Says how many jobs to claim ahead, from how long a queue's jobs take. A statement costs far more
 * than a quick job, so quick jobs are claimed in bulk. Slow ones are left for other workers.
 */
export class Pace {
  #duration = 0;
  #bytes = 0;
  /** How many jobs the engine can claim in `AHEAD_MILLIS`. */
  #claimable = MAX_AHEAD;
  /** Quick jobs in a row. No more than that are claimed, so a few cannot pull in many slow ones. */
  #streak = 0;

  note(duration: number, bytes: number): void {
    const weight = 1 / Math.min(this.#streak + 1, MEMORY);
    this.#duration += (duration - this.#duration) * weight;
    this.#bytes += (bytes - this.#bytes) * weight;
    this.#streak = this.#duration < AHEAD_MILLIS ? this.#streak + 1 : 0;
  }

  /**
   * Limits the next claim to what the engine can return in `AHEAD_MILLIS`. A slower claim would use
   * up the time in which its jobs may start without asking.
   */
  noteClaim(count: number, duration: number): void {
    const fitting = (count * AHEAD_MILLIS) / duration;
    this.#claimable = duration > AHEAD_MILLIS ? fitting : Math.max(this.#claimable, fitting);
  }

  /** Jobs that were claimed ahead have had to be handed back. */
  reset(): void {
    this.#streak = 0;
  }

  aheadOf(slots: number): number {
    const earned = this.#streak - 2 * slots;
    if (earned <= 0) return 0;
    const work = (slots * AHEAD_MILLIS) / this.#duration;
    const claimable = Math.max(this.#claimable, 4 * slots);
    return Math.floor(Math.min(work, earned, claimable, MAX_AHEAD, MAX_AHEAD_BYTES / this.#bytes));
  }
}
