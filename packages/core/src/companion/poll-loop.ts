import { inCleanContext } from '../context/clean-context.js';
import { startLastingTimer, type Timer } from '../time/timers.js';
import { coalesce } from './batcher.js';

/** Polls at least every `interval` milliseconds, and sooner when asked. Two polls never overlap. */
export class PollLoop {
  readonly #polls = coalesce(() => this.#pollOnce());
  #next: { readonly at: number; readonly timer: Timer } | undefined;
  #isRunning = false;
  #isBackground = false;

  constructor(
    private readonly interval: number,
    private readonly poll: () => Promise<void>,
    /** For a poll that nobody awaits. */
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Settles as the first poll does. */
  start(): Promise<void> {
    this.#isRunning = true;
    return this.#polls.add();
  }

  /** As `start`, but the first poll comes after one interval. */
  startLater(): void {
    this.#isRunning = true;
    this.pollIn(this.interval);
  }

  async stop(): Promise<void> {
    this.#isRunning = false;
    this.#next?.timer.cancel();
    this.#next = undefined;
    await this.#polls.idle();
  }

  /** Settles as a poll does that begins after this call. Does nothing unless the loop is running. */
  pollNow(): Promise<void> {
    return this.#polls.add();
  }

  /** From now on, the loop does not keep the process alive. */
  unref(): void {
    this.#isBackground = true;
    const next = this.#next;
    this.#next = undefined;
    next?.timer.cancel();
    if (next) this.pollIn(Math.min(next.at - performance.now(), this.interval));
  }

  /** Brings the next poll forward, and never puts it off. */
  pollIn(delay: number): void {
    // The next poll is never further off than that, and will find the time again.
    if (delay > this.interval) return;
    const at = performance.now() + delay;
    if (!this.#isRunning || (this.#next && this.#next.at <= at)) return;
    if (delay <= 0) return void this.#polls.add().catch(this.onError);
    this.#next?.timer.cancel();
    const onTime = (): void => {
      this.#next = undefined;
      this.pollIn(0);
    };
    const options = { background: this.#isBackground };
    const timer = inCleanContext(() => startLastingTimer(Math.ceil(delay), onTime, options));
    this.#next = { at, timer };
  }

  async #pollOnce(): Promise<void> {
    if (this.#isRunning) await this.poll().finally(() => this.pollIn(this.interval));
  }
}
