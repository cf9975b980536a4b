import { nextTurn } from 'nestjs-async/internal';

const SLICE_MILLIS = 50;
/** To read the clock costs more than a quick item does. */
const QUICK_ITEMS_PER_LOOK = 16;

/**
 * Lets a loop over items give way to the event loop. A chunk of slow synchronous work would
 * otherwise keep the lease from being renewed, and another process would take the job over.
 */
export class TimeSlice {
  #end = Date.now() + SLICE_MILLIS;
  #lastLook = 0;
  #itemsUntilLook = 0;

  /** Call it once for each item. */
  isUsedUp(): boolean {
    if (this.#itemsUntilLook-- > 0) return false;
    const now = Date.now();
    this.#itemsUntilLook = now === this.#lastLook ? QUICK_ITEMS_PER_LOOK : 0;
    this.#lastLook = now;
    return now > this.#end;
  }

  async renew(signal: AbortSignal): Promise<void> {
    await nextTurn();
    signal.throwIfAborted();
    this.#end = Date.now() + SLICE_MILLIS;
  }
}
