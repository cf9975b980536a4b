import { coalesce, inCleanContext, startLastingTimer, type Timer } from 'nestjs-async/internal';

/** Polls at least every `interval` milliseconds, and sooner when asked. Two polls never overlap. */
export class PollLoop {
  readonly #polls = coalesce(() => this.#pollOnce());
  #next: { readonly at: number; readonly timer: Timer } | undefined;
  #isRunning = false;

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

  async stop(): Promise<void> {
    this.#isRunning = false;
    this.#next?.timer.cancel();
    this.#next = undefined;
    await this.#polls.idle();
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
    this.#next = { at, timer: inCleanContext(() => startLastingTimer(Math.ceil(delay), onTime)) };
  }

  async #pollOnce(): Promise<void> {
    if (this.#isRunning) await this.poll().finally(() => this.pollIn(this.interval));
  }
}
