import { endsWithin } from 'nestjs-async/internal';
import type { Claim } from 'nestjs-async/internal/engine';
import type { ClaimedJob } from './claimed-job.js';
import type { ClaimedJobs } from './claimed-jobs.js';

const SUSPECT_CRASHES = 3;
const MAX_CRASHES = 4;

/**
 * How many suspects of a method must have run alone, and done no harm, before its other jobs with
 * three, or four, crashes are cleared. A job with more crashes always runs alone.
 */
const CLEAN_RUNS_NEEDED = [1, 2];

/** A suspect does not wait for a job that has run for longer than this, but runs beside it. */
const DRAIN_MILLIS = 30_000;

/** How long a suspect keeps the process to itself. Each further crash makes it four times as long. */
const ALONE_MILLIS = 45_000;

export const hasCrashedTooOften = ({ crashes, loneCrashes }: Claim): boolean =>
  crashes >= MAX_CRASHES && loneCrashes > 0;

/**
 * A crash is counted against every job that was running. After three crashes a job runs alone in its
 * process, so that we can tell which one caused them. Only a crash of its own makes a dead letter.
 */
export class CrashIsolation {
  readonly #cleanRuns = new Map<string, number>();
  #suspects = 0;
  #lastInLine: Promise<void> = Promise.resolve();
  #stopWaiting: (() => void) | undefined;
  #isStopped = false;

  constructor(
    private readonly claimed: ClaimedJobs,
    private readonly onOpen: () => void,
  ) {}

  /** Whether jobs may start. */
  get isOpen(): boolean {
    return this.#suspects === 0;
  }

  isSuspect({ crashes, name }: Claim): boolean {
    if (crashes < SUSPECT_CRASHES) return false;
    const needed = CLEAN_RUNS_NEEDED[crashes - SUSPECT_CRASHES] ?? Infinity;
    return (this.#cleanRuns.get(name) ?? 0) < needed;
  }

  /** At shutdown, suspects wait for nothing, and their `run` hands them back. */
  stop(): void {
    this.#isStopped = true;
    this.#stopWaiting?.();
  }

  /** @param run is told whether the job is alone, and resolves when its body has ended */
  isolate(job: ClaimedJob, run: (isAlone: boolean) => Promise<void>): void {
    this.#suspects++;
    this.#lastInLine = this.#lastInLine.then(async () => {
      if (this.isSuspect(job.claim)) await this.#runAlone(job, run);
      else void run(false);
      if (--this.#suspects === 0) this.onOpen();
    });
  }

  async #runAlone(job: ClaimedJob, run: (isAlone: boolean) => Promise<void>): Promise<void> {
    const { crashes, name } = job.claim;
    await this.#waitForOthers();
    if (this.#others.length > 0) return void run(false);
    const limit = ALONE_MILLIS * 4 ** (crashes - SUSPECT_CRASHES);
    if (!(await endsWithin(limit, run(true)))) await this.claimed.saveIsAlone(job, false);
    if (job.startedAt === undefined) return;
    this.#cleanRuns.set(name, (this.#cleanRuns.get(name) ?? 0) + 1);
  }

  /** A job counts until its outcome is stored, which a crash would lose. */
  get #others(): ClaimedJob[] {
    return [...this.claimed.all].filter(({ beganAt }) => beganAt !== undefined);
  }

  async #waitForOthers(): Promise<void> {
    const others = this.#others;
    if (others.length === 0 || this.#isStopped) return;
    const oldest = others.reduce((first, { beganAt }) => Math.min(first, beganAt!), Infinity);
    const stopped = new Promise<void>((resolve) => (this.#stopWaiting = resolve));
    const over = Promise.race([stopped, Promise.all(others.map((job) => job.released))]);
    await endsWithin(Math.max(oldest + DRAIN_MILLIS - performance.now(), 0), over);
  }
}
