import { startTimer, type Timer } from '../time/timers.js';

/** Longer than quick shutdown hooks take, and too short for a client to mind. */
const REOPEN_MILLIS = 100;

/**
 * Holds the requests that arrive during the drain. If the application stays up afterwards, Nest alone
 * would have served them, so they are let in. If it closes, they are refused.
 */
export class Gate {
  #held: ((isLetIn: boolean) => void)[] | undefined;
  #isRefusing = false;
  #reopening: Timer | undefined;

  /** `undefined` while the gate is open. Otherwise it resolves to whether the request may go on. */
  pass(): Promise<boolean> | undefined {
    if (this.#isRefusing) return Promise.resolve(false);
    const held = this.#held;
    return held && new Promise((decide) => held.push(decide));
  }

  async closeDuring(drain: () => Promise<unknown>): Promise<void> {
    this.#reopening?.cancel();
    this.#held ??= [];
    await drain();
    this.#reopening = startTimer(REOPEN_MILLIS, () => this.#open(true), { background: true });
  }

  /** The application is going down. A gate that is closed now refuses for good. */
  refuseIfClosed(): void {
    this.#isRefusing ||= this.#held !== undefined;
    this.#open(false);
  }

  #open(isLetIn: boolean): void {
    this.#reopening?.cancel();
    this.#held?.forEach((decide) => decide(isLetIn));
    this.#held = undefined;
  }
}
