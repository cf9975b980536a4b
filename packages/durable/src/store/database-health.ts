import { messageOf } from 'nestjs-async/internal';
import { logger } from './boss.js';

/** Longer than it takes every living worker to renew its claims once. */
const SETTLING_MILLIS = 5_000;

/**
 * Remembers the last trouble. After an outage every heartbeat is overdue, and to free those jobs at
 * once would start them a second time beside workers that are alive.
 */
export class DatabaseHealth {
  #lastTrouble = -Infinity;
  #lastFailure = -Infinity;

  get isSteady(): boolean {
    return performance.now() - this.#lastTrouble > SETTLING_MILLIS;
  }

  /** Logs once for each outage. */
  noteFailure(error: unknown): void {
    if (performance.now() - this.#lastFailure > SETTLING_MILLIS) {
      logger.warn(`Workers will keep trying the database: ${messageOf(error)}`);
    }
    this.#lastFailure = performance.now();
    this.noteStall();
  }

  noteStall(): void {
    this.#lastTrouble = performance.now();
  }
}
