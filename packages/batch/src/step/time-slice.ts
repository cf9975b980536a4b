import { nextTurn } from 'nestjs-async/internal';

const SLICE_MILLIS = 50;

/**
 * Lets a loop over items give way to the event loop. A chunk of slow synchronous work would
 * otherwise keep the lease from being renewed, and another process would take the job over.
 */
export class TimeSlice {
  #end = Date.now() + SLICE_MILLIS;

  get isUsedUp(): boolean {
    return Date.now() > this.#end;
  }

  async renew(signal: AbortSignal): Promise<void> {
    await nextTurn();
    signal.throwIfAborted();
    this.#end = Date.now() + SLICE_MILLIS;
  }
}
