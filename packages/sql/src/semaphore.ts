import type { Timer } from 'nestjs-async/internal';
import { startDeadline } from './deadline.js';
import { isOutage } from './errors.js';

interface Waiter {
  readonly since: number;
  resolve(): void;
  reject(error: unknown): void;
}

interface StallLimit {
  readonly seconds: number;
  readonly error: () => Error;
}

/**
 * Lets a number of callers work at once, in order. A wait may be of any length while the line
 * moves. With a `stall` limit, it fails once no caller has got through for that long.
 */
export class Semaphore {
  #free: number;
  #waiters: Waiter[] = [];
  #timer: Timer | undefined;
  /** Counts the seconds in which anyone was waiting. */
  #clock = 0;
  #movedAt = 0;

  constructor(
    size: number,
    private readonly stall?: StallLimit,
  ) {
    this.#free = size;
  }

  async run<Result>(work: () => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    signal?.throwIfAborted();
    if (this.#free > 0) this.#free--;
    else await this.#wait(signal);
    try {
      const result = await work();
      this.#movedAt = this.#clock;
      return result;
    } catch (error) {
      if (!isOutage(error)) this.#movedAt = this.#clock;
      throw error;
    } finally {
      this.#passOn();
    }
  }

  #wait(signal: AbortSignal | undefined): Promise<void> {
    const { promise, waiter } = createWaiter(this.#clock);
    this.#waiters.push(waiter);
    this.#watch();
    if (!signal) return promise;

    const leave = (): void => {
      this.#waiters = this.#waiters.filter((other) => other !== waiter);
      waiter.reject(signal.reason);
    };
    signal.addEventListener('abort', leave);
    return promise.finally(() => signal.removeEventListener('abort', leave));
  }

  #passOn(): void {
    const next = this.#waiters.shift();
    if (next) return next.resolve();
    this.#free++;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #watch(): void {
    const { stall } = this;
    if (!stall || this.#waiters.length === 0) return;
    this.#timer ??= startDeadline(1_000, () => {
      this.#timer = undefined;
      const cutoff = ++this.#clock - stall.seconds;
      if (this.#movedAt <= cutoff) {
        for (const waiter of this.#waiters)
          if (waiter.since <= cutoff) waiter.reject(stall.error());
        this.#waiters = this.#waiters.filter(({ since }) => since > cutoff);
      }
      this.#watch();
    });
  }
}

function createWaiter(since: number): { promise: Promise<void>; waiter: Waiter } {
  let waiter!: Waiter;
  const promise = new Promise<void>((resolve, reject) => (waiter = { since, resolve, reject }));
  return { promise, waiter };
}
