import { endsWithin } from 'nestjs-async/internal';
import type { Claim } from '../engine/claim.js';

const SUSPECT_CRASHES = 2;
const MAX_CRASHES = 4;
const MAX_LONE_CRASHES = 2;

/** How long a suspect waits for the other jobs to end. After that it runs beside them. */
const DRAIN_MILLIS = 30_000;

/** How long a suspect keeps the process to itself. Each further crash makes it four times as long. */
const ALONE_MILLIS = 45_000;

export const isSuspect = ({ crashes }: Claim): boolean => crashes >= SUSPECT_CRASHES;

export const isProvenCulprit = ({ crashes, loneCrashes }: Claim): boolean =>
  crashes >= MAX_CRASHES && loneCrashes >= MAX_LONE_CRASHES;

/**
 * A crash is counted against every job that was running. After two crashes a job runs alone in its
 * process, so that we can tell which one caused them. Only crashes of its own make a dead letter.
 */
export class CrashIsolation {
  #others = 0;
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
  enter(): void {
    this.#others++;
  }

  leave(): void {
    if (--this.#others === 0) this.#onDrained?.();
  }

  /** At shutdown, suspects wait for nothing, and their `run` hands them back. */
  stop(): void {
    this.#isStopped = true;
    this.#onDrained?.();
  }

  /**
   * @param run is told whether the job is alone
   * @param onCompany is awaited before other jobs may start beside one that is still running
   */
  async isolate(
    { crashes }: Claim,
    run: (isAlone: boolean) => Promise<void>,
    onCompany: () => Promise<void>,
  ): Promise<void> {
    this.#suspects++;
    const waitsUntil = performance.now() + DRAIN_MILLIS;
    let running!: Promise<void>;
    this.#lastTurn = this.#lastTurn.then(async () => {
      if (this.#others > 0 && !this.#isStopped) {
        const drained = new Promise<void>((end) => (this.#onDrained = end));
        await endsWithin(Math.max(waitsUntil - performance.now(), 0), drained);
      }
      const isAlone = this.#others === 0;
      running = run(isAlone);
      const limit = ALONE_MILLIS * 4 ** (crashes - SUSPECT_CRASHES);
      if (isAlone && !(await endsWithin(limit, running))) await onCompany();
      if (--this.#suspects === 0) this.onOpen();
    });
    await this.#lastTurn;
    await running;
  }
}
