import { setTimeout as pause } from 'node:timers/promises';
import { nextTurn } from '../time/timers.js';
import { AwaitedTasks } from './awaited-tasks.js';
import type { PendingEntry } from './pending-work.js';
import type { Requests } from './requests.js';
import type { Work } from './work.js';

type Limit = Pick<AbortSignal, 'aborted'>;

const POLL_MILLIS = 5;

/**
 * Some follow-ups cannot be traced to their origin: a failure's report, or a task that a listener
 * submits. Another round takes those in. A loop that never stops calling is left behind once it has
 * had this many rounds and this much time.
 */
const ROUNDS = { count: 4, millis: 1_000 };

/** Waits for the work that has begun and for its follow-ups, but not for the application to go idle. */
export class Drain {
  readonly #tasks: AwaitedTasks;
  #writtenOff = new Set<PendingEntry>();

  constructor(
    private readonly work: Work,
    private readonly requests: Requests,
  ) {
    this.#tasks = new AwaitedTasks(work);
  }

  /** Requests come first, because they may still submit tasks. */
  async everything(signal: Limit): Promise<void> {
    const unanswered = this.requests.snapshot();
    await waitWhile(() => unanswered().length > 0, signal);
    this.#tasks.includeLate();
    await this.newTasks(signal);
  }

  /** Leaves out the tasks that came too late for the last drain. */
  async newTasks(signal: Limit): Promise<void> {
    const start = performance.now();
    for (let round = 1; !signal.aborted; round++) {
      const pending = this.#pending();
      const isBusy = (): boolean => this.#tasks.count > 0 || pending.some(({ isOpen }) => isOpen);
      await this.#tasks.cutOffDuring(() => waitWhile(isBusy, signal));
      const mayHaveMore = this.#tasks.hasFollowUp || pending.length + this.#pending().length > 0;
      const isEnough = round >= ROUNDS.count && performance.now() - start >= ROUNDS.millis;
      if (!mayHaveMore || isEnough) return;
      this.#tasks.includeLate();
    }
  }

  /** After tasks were abandoned, `onUncaughtError` may be storing them. */
  reports(signal: Limit): Promise<void> {
    return waitWhile(() => this.#pending().length > 0, signal);
  }

  /** What outlasted the timeout is not waited for again. */
  writeOffUnfinished(): void {
    this.#tasks.writeOffRunning();
    this.#writtenOff = new Set(this.work.pending.entries());
    this.requests.forgetAll();
  }

  end(): void {
    this.#tasks.stopObserving();
  }

  #pending(): PendingEntry[] {
    return this.work.pending.entries().filter((entry) => !this.#writtenOff.has(entry));
  }
}

/** Resolves when `isBusy` has been false for a turn, which gives follow-ups time to show. */
async function waitWhile(isBusy: () => boolean, signal: Limit): Promise<void> {
  do {
    // A real timer, so that `app.close()` also ends in a test with fake ones.
    while (isBusy() && !signal.aborted) await pause(POLL_MILLIS);
    await nextTurn();
  } while (isBusy() && !signal.aborted);
}
