import { endsWithin } from 'nestjs-async/internal';
import type { Claim } from 'nestjs-async/internal/engine';

const SUSPECT_CRASHES = 3;
const MAX_CRASHES = 4;

/** A suspect does not wait for a job that has run for longer than this, but runs beside it. */
const DRAIN_MILLIS = 30_000;

/** How long a suspect keeps the process to itself. Each further crash makes it four times as long. */
const ALONE_MILLIS = 45_000;

export const isSuspect = ({ crashes }: Claim): boolean => crashes >= SUSPECT_CRASHES;

export const hasCrashedTooOften = ({ crashes, loneCrashes }: Claim): boolean =>
  crashes >= MAX_CRASHES && loneCrashes > 0;

/**
 * A crash is counted against every job that was running. After three crashes a job runs alone in its
 * process, so that we can tell which one caused them. Only a crash of its own makes a dead letter.
 */
export class CrashIsolation {
  /** When each of the other jobs started, the oldest first. */
  readonly #others = new Map<object, number>();
  #suspects = 0;
  #lastTurn: Promise<void> = Promise.resolve();
  #onDrained: (() => void) | undefined;
  #isStopped = false;

  constructor(private readonly onOpen: () => void) {}

  /** Whether jobs may start. */
  get isOpen(): boolean {
    return this.#suspects === 0;
  }

  /** Counts a job from its start until its outcome is stored. */
  enter(job: object): void {
    this.#others.set(job, performance.now());
  }

  leave(job: object): void {
    this.#others.delete(job);
    if (this.#others.size === 0) this.#onDrained?.();
  }

  /** At shutdown, suspects wait for nothing, and their `run` hands them back. */
  stop(): void {
    this.#isStopped = true;
    this.#onDrained?.();
  }

  /**
   * @param run is told whether the job is alone
   * @param onNoLongerAlone is awaited before other jobs may start beside one that is still running
   */
  async isolate(
    { crashes }: Claim,
    run: (isAlone: boolean) => Promise<void>,
    onNoLongerAlone: () => Promise<void>,
  ): Promise<void> {
    this.#suspects++;
    let running!: Promise<void>;
    this.#lastTurn = this.#lastTurn.then(async () => {
      const [oldest] = this.#others.values();
      if (oldest !== undefined && !this.#isStopped) {
        const drained = new Promise<void>((end) => (this.#onDrained = end));
        await endsWithin(Math.max(oldest + DRAIN_MILLIS - performance.now(), 0), drained);
      }
      const isAlone = this.#others.size === 0;
      running = run(isAlone);
      const limit = ALONE_MILLIS * 4 ** (crashes - SUSPECT_CRASHES);
      if (isAlone && !(await endsWithin(limit, running))) await onNoLongerAlone();
      if (--this.#suspects === 0) this.onOpen();
    });
    await this.#lastTurn;
    await running;
  }
}
