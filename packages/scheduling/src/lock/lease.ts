import { startTimer, type Timer } from 'nestjs-async/internal';

export interface LeaseHolder {
  /** Asks the store. `undefined` if it failed or did not answer. */
  extend(millis: number): Promise<boolean | undefined>;
  /** @returns the reason that the signal aborts with */
  onLost(): Error;
  /** The run has ended. `lateLoss` is a loss that only the release has brought to light. */
  onEnd(lateLoss: Error | undefined): void;
}

/** Three renewals in a row can fail before the lease lapses. */
const RENEWALS_PER_LEASE = 4;

/** One run's hold on a lock. It renews itself, and its signal aborts if it is lost. */
export class Lease {
  readonly #controller = new AbortController();
  #renewal: Timer | undefined;
  #expiry: Timer | undefined;
  #isKept: boolean;

  /**
   * @param duration 0 for a job that may overlap: it has a token, and holds nothing
   * @param askedAt `performance.now()` from before the store was asked
   */
  constructor(
    readonly token: number,
    private readonly duration: number,
    askedAt: number,
    private readonly holder: LeaseHolder,
  ) {
    this.#isKept = duration > 0;
    if (!this.#isKept) return;
    this.#expireFrom(askedAt);
    this.#renewLater();
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** It never rejects. A lease that cannot be released lapses. */
  async release(): Promise<void> {
    const wasKept = this.#isKept;
    this.letLapse();
    const wasLost = wasKept && (await this.holder.extend(0)) === false;
    this.holder.onEnd(wasLost ? this.holder.onLost() : undefined);
  }

  letLapse(): void {
    this.#isKept = false;
    this.#renewal?.cancel();
    this.#expiry?.cancel();
  }

  /** Counted from the request, so a node that is cut off gives up before the store lets go. */
  #expireFrom(askedAt: number): void {
    this.#expiry?.cancel();
    const left = Math.max(askedAt + this.duration - performance.now(), 0);
    this.#expiry = startTimer(left, () => this.#lose(), { background: true });
  }

  #renewLater(): void {
    const delay = this.duration / RENEWALS_PER_LEASE;
    this.#renewal = startTimer(delay, () => void this.#renew(), { background: true });
  }

  async #renew(): Promise<void> {
    const askedAt = performance.now();
    const isRenewed = await this.holder.extend(this.duration);
    if (!this.#isKept) return;
    if (isRenewed === false) return this.#lose();
    if (isRenewed) this.#expireFrom(askedAt);
    this.#renewLater();
  }

  #lose(): void {
    this.letLapse();
    this.#controller.abort(this.holder.onLost());
  }
}
