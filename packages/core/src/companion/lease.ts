import { inCleanContext } from '../context/clean-context.js';
import { startTimer, type Timer } from '../time/timers.js';

/** The lease of a run has lapsed, so another process may be doing the same work. */
export class LeaseLostError extends Error {
  override readonly name: string = 'LeaseLostError';

  constructor(readonly job: string) {
    super(`${job} lost its lease while it ran. Another process may have taken over.`);
  }
}

/** `'unknown'` means that the store did not answer. */
export type Renewal = 'held' | 'lost' | 'unknown';

export interface LeaseOptions {
  /** What is being held, for the error. */
  readonly name: string;
  /** How long the store keeps the lease after each renewal, in milliseconds. */
  readonly duration: number;
  /** A rejection counts as `'unknown'`. */
  readonly renew: () => Promise<Renewal>;
  /**
   * What to do when no renewal has succeeded for `duration`. `'keep'` suits work whose every write
   * checks the ownership for itself.
   */
  readonly onSilence: 'lose' | 'keep';
  /** `performance.now()` from before the store was asked for the lease. Default now. */
  readonly askedAt?: number;
}

/** Two renewals in a row can fail, and the third still comes in time. */
const RENEWALS_PER_LEASE = 4;

/** This process's hold on a lock, a job or an execution. It renews itself until it is released. */
export class Lease {
  readonly #options: LeaseOptions;
  #controller: AbortController | undefined;
  #renewal: Timer | undefined;
  #expiry: Timer | undefined;
  #state: 'held' | 'lost' | 'released' = 'held';

  constructor(options: LeaseOptions) {
    this.#options = options;
    inCleanContext(() => {
      this.#expireFrom(options.askedAt ?? performance.now());
      this.#renewLater();
    });
  }

  /** Aborts with `LeaseLostError`. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get isLost(): boolean {
    return this.#state === 'lost';
  }

  /** Stops renewing. Telling the store is up to the holder; otherwise the lease lapses there. */
  release(): void {
    if (this.#state === 'held') this.#state = 'released';
    this.#renewal?.cancel();
    this.#expiry?.cancel();
  }

  /** Counted from the request, so a process that is cut off gives up before the store lets go. */
  #expireFrom(askedAt: number): void {
    if (this.#options.onSilence === 'keep') return;
    this.#expiry?.cancel();
    const left = Math.max(askedAt + this.#options.duration - performance.now(), 0);
    this.#expiry = startTimer(left, () => this.#lose(), { background: true });
  }

  #renewLater(): void {
    const delay = this.#options.duration / RENEWALS_PER_LEASE;
    this.#renewal = startTimer(delay, () => void this.#renew(), { background: true });
  }

  async #renew(): Promise<void> {
    const askedAt = performance.now();
    const answer = await this.#options.renew().catch((): Renewal => 'unknown');
    if (this.#state !== 'held') return;
    if (answer === 'lost') return this.#lose();
    if (answer === 'held') this.#expireFrom(askedAt);
    this.#renewLater();
  }

  #lose(): void {
    this.#state = 'lost';
    this.release();
    (this.#controller ??= new AbortController()).abort(new LeaseLostError(this.#options.name));
  }
}
