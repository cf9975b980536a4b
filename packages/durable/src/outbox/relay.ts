import { inCleanContext, startTimer, type Timer } from 'nestjs-async/internal';
import type { Transaction } from 'nestjs-async/transactions';
import type { NewJob } from 'nestjs-async/internal/engine';
import type { OutboxTable } from './outbox.js';
import { isJob, type TakenRow } from './rows.js';

const LARGEST_TAKE = 1_000;
const POLL_INTERVAL = 1_000;
const SHORTEST_POSTPONEMENT = 1_000;
const LONGEST_POSTPONEMENT = 60_000;
const MAX_REMEMBERED = 10_000;

export interface Destination<Within, Receipt> {
  /** May get a job again after a failure, and must then not store it twice. */
  deliver(jobs: readonly NewJob[], within: Within): Promise<Receipt>;
  /** Is given the result of `deliver` once the rows have been deleted. */
  onDelivered?(receipt: Receipt): void;
  isOutage(error: unknown): boolean;
  /** Called once for a row that cannot be delivered. It stays, and is tried again. */
  onStuckJob(job: NewJob, error: unknown): void;
  /** A pass in the background has failed. */
  onTrouble(error: unknown): void;
}

/** Writes a transaction's jobs to an outbox table, and after the commit moves them to an engine. */
export class Relay<Within, Receipt = unknown> {
  #limit = LARGEST_TAKE;
  /** The latest pass, whether it is waiting, running or over. Never rejects. */
  #latest: Promise<unknown> = Promise.resolve();
  /** A pass that has not begun, and so serves everyone who asks now. */
  #waiting: Promise<void> | undefined;
  #awaitedInBackground: Promise<void> | undefined;
  #timer: Timer | undefined;
  #isPolling = false;
  #isFailing = false;
  #isStopped = false;
  readonly #reported = new Set<string>();

  constructor(
    readonly table: OutboxTable<Within>,
    private readonly destination: Destination<Within, Receipt>,
  ) {}

  joins(transaction: Transaction): Promise<boolean> {
    return this.table.joins(transaction);
  }

  addIn(transaction: Transaction, jobs: readonly NewJob[]): Promise<void> {
    transaction.afterCompletion((outcome) => outcome === 'committed' && this.wake());
    return this.table.write(transaction, jobs);
  }

  /** Of the table or of the destination. */
  isOutage(error: unknown): boolean {
    return this.table.isOutage(error) || this.destination.isOutage(error);
  }

  /** Resolves when every row that was committed before the call is delivered or postponed. */
  flush(): Promise<void> {
    if (this.#isStopped) return Promise.resolve();
    return (this.#waiting ??= inCleanContext(() => {
      const pass = this.#latest.then(() => {
        this.#waiting = undefined;
        return this.#pass();
      });
      this.#latest = pass.then(
        () => this.#afterPass(false),
        () => this.#afterPass(true),
      );
      return pass;
    }));
  }

  /** Flushes in the background. After a failure that is left to a timer, however many commit. */
  wake(): void {
    if (!this.#isFailing) this.#flushInBackground();
  }

  /** Finds the rows of a process that died between its commit and its pass. */
  startPolling(): void {
    this.#isPolling = true;
    this.#flushInBackground();
  }

  /** Each pass that was asked for gets one more take. The rest stay for the next relay. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#timer?.cancel();
    await this.#latest;
  }

  #flushInBackground(): void {
    const pass = this.flush();
    if (pass === this.#awaitedInBackground) return;
    this.#awaitedInBackground = pass;
    inCleanContext(() => void pass.catch((error: unknown) => this.destination.onTrouble(error)));
  }

  #afterPass(hasFailed: boolean): void {
    this.#isFailing = hasFailed;
    this.#timer?.cancel();
    if (this.#isStopped || !(this.#isPolling || hasFailed)) return;
    this.#timer = startTimer(POLL_INTERVAL, () => this.#flushInBackground(), { background: true });
  }

  async #pass(): Promise<void> {
    const startedAt = performance.now();
    if (this.#isStopped && this.#isFailing) return;
    do {
      const elapsed = performance.now() - startedAt;
      const newest = (await this.#takeOnce()).at(-1);
      if (!newest) return;
      // Under steady load the table is never empty. A row from after the start ends this pass.
      if (newest.waited < elapsed) return this.#flushInBackground();
    } while (!this.#isStopped);
  }

  /** Gives the rows that it has delivered or postponed. */
  async #takeOnce(): Promise<readonly TakenRow[]> {
    for (;;) {
      let taken: readonly TakenRow[] = [];
      try {
        let receipt: Receipt | undefined;
        await this.table.take(this.#limit, async (rows, within) => {
          taken = rows;
          const jobs = rows.map(({ job }) => job);
          if (!jobs.every(isJob)) throw new Error('The row does not hold a job.');
          receipt = await this.destination.deliver(jobs, within);
        });
        if (receipt !== undefined) this.destination.onDelivered?.(receipt);
        if (taken.length > 0) this.#limit = Math.min(this.#limit * 2, LARGEST_TAKE);
        return taken;
      } catch (error) {
        const [first] = taken;
        if (!first) throw error;
        // Halving finds the row that is at fault. It also helps if there were too many for a deadline.
        this.#limit = Math.ceil(taken.length / 2);
        if (this.isOutage(error)) throw error;
        if (taken.length === 1) {
          await this.#setAside(first, error);
          return taken;
        }
      }
    }
  }

  async #setAside(row: TakenRow, error: unknown): Promise<void> {
    const { job, waited } = row;
    if (!this.#reported.has(job.id)) {
      if (this.#reported.size >= MAX_REMEMBERED) this.#reported.clear();
      this.#reported.add(job.id);
      this.destination.onStuckJob(job, error);
    }
    // Waiting as long again as it has so far doubles the pause each time.
    const delay = Math.max(waited, SHORTEST_POSTPONEMENT);
    await this.table.postpone(row, Math.min(delay, LONGEST_POSTPONEMENT));
  }
}
