import { UNASKED_START_MILLIS } from 'nestjs-async/internal/engine';

/** A job that takes longer is claimed only for a free slot. */
const QUICK_MILLIS = 50;

/** How much work a worker holds beyond its slots. The other half of the time is a margin. */
const AHEAD_MILLIS = UNASKED_START_MILLIS / 2;
const MAX_AHEAD = 2_000;
const MAX_AHEAD_BYTES = 16 * 1024 * 1024;

/**
 * The average duration is of about this many jobs. A process that stalls, for its garbage collector
 * or for want of a core, delays the jobs in all slots at once. That must not make them look slow.
 */
const DURATION_MEMORY = 1_000;
const SIZE_MEMORY = 32;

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
  /** How long the jobs of the last claim may wait for a slot. */
  #patience = UNASKED_START_MILLIS;

  note(duration: number, bytes: number): void {
    const count = this.#streak + 1;
    this.#duration += (duration - this.#duration) / Math.min(count, DURATION_MEMORY);
    this.#bytes += (bytes - this.#bytes) / Math.min(count, SIZE_MEMORY);
    this.#streak = this.#duration < QUICK_MILLIS ? count : 0;
  }

  /**
   * Limits the next claim to what the engine can return in `AHEAD_MILLIS`. A slower claim would use
   * up the time in which its jobs may start without asking. One slow answer at most halves the
   * limit, since it may have been a stall.
   */
  noteClaim(count: number, duration: number, patience = UNASKED_START_MILLIS): void {
    this.#patience = patience;
    const fitting = Math.min((count * AHEAD_MILLIS) / duration, MAX_AHEAD);
    this.#claimable = Math.max(fitting, this.#claimable / (duration > AHEAD_MILLIS ? 2 : 1));
  }

  /** Jobs that were claimed ahead have had to be handed back. */
  reset(): void {
    this.#streak = 0;
  }

  aheadOf(slots: number): number {
    const earned = this.#streak - 2 * slots;
    if (earned <= 0) return 0;
    const work = (slots * (this.#patience / 2)) / this.#duration;
    const claimable = Math.max(this.#claimable, 4 * slots);
    return Math.floor(Math.min(work, earned, claimable, MAX_AHEAD, MAX_AHEAD_BYTES / this.#bytes));
  }
}
