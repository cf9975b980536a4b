import { inCleanContext, logError, nextTurn, startTimer } from 'nestjs-async/internal';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { PoolExecutor, Timer } from 'nestjs-async/internal';
import type { Queryable } from 'nestjs-async/internal/sql';
import type { Claim, JobStore } from '../store/job-store.js';
import { HeldJob } from './held-job.js';
import type { JobRunner } from './job-runner.js';

/** For jobs whose time has come, and for news that was missed. */
const POLL_MILLIS = 500;
/** For each slot, how many jobs may be held, counting those whose outcome is not stored yet. */
const HELD_PER_SLOT = 4;

/**
 * Claims as many jobs of one queue as it has free slots. pg-boss's own worker sleeps between
 * batches, and waits for the slowest job of each.
 */
export class QueueWorker {
  readonly #held = new Map<HeldJob, Promise<void>>();
  readonly #slots: number;
  #busySlots = 0;
  #state: 'new' | 'working' | 'stopped' = 'new';
  #mayHaveJobs = false;
  #fetching: Promise<void> | undefined;
  #poll: Timer | undefined;

  constructor(
    private readonly queue: string,
    private readonly executor: PoolExecutor,
    private readonly runtime: AsyncRuntime,
    private readonly store: JobStore,
    private readonly runner: JobRunner,
  ) {
    this.#slots = Math.min(executor.limits.maxPoolSize, 10_000);
  }

  start(): void {
    if (this.runtime.lifecycle.isShuttingDown) return;
    this.#state = 'working';
    const poll = (): void => {
      this.#poll = startTimer(POLL_MILLIS, poll);
      this.wake();
    };
    inCleanContext(poll);
  }

  async stop(): Promise<void> {
    this.#state = 'stopped';
    this.#poll?.cancel();
    await this.#fetching?.catch(() => {});
  }

  wake(): void {
    this.#mayHaveJobs = true;
    this.#refill();
  }

  async renewClaims(sql: Queryable): Promise<void> {
    const jobs = [...this.#held.keys()].filter((job) => !job.isLost);
    if (jobs.length === 0) return;
    const claims = jobs.map(({ claim }) => claim);
    const lost = new Set(await this.store.touch(this.queue, claims, sql));
    for (const job of jobs) if (lost.has(job.claim)) job.lose();
  }

  /** Looks for jobs once, and waits until none is held. It needs no timer, as tests may fake them. */
  async runDue(): Promise<void> {
    await this.#idle();
    if (this.#state === 'stopped') return;
    await this.#fetchNow(async () => {
      // Jobs that are handed back at once may stand in front of some that this process can run.
      const seen = new Set<string>();
      for (let before = -1; seen.size > before && this.#busySlots === 0;) {
        before = seen.size;
        for (const { id } of await this.#fetch('due', this.#slots)) seen.add(id);
      }
      if (this.runtime.retrier.skipsWaits) await this.#fetch('backing-off', this.#freeSlots);
    });
    await this.#idle();
  }

  get #freeSlots(): number {
    return Math.min(this.#slots - this.#busySlots, this.#slots * HELD_PER_SLOT - this.#held.size);
  }

  async #idle(): Promise<void> {
    while (this.#fetching || this.#held.size > 0) {
      await Promise.allSettled([this.#fetching, ...this.#held.values()]);
    }
  }

  #refill(): void {
    if (this.#state !== 'working' || !this.#mayHaveJobs || this.#freeSlots <= 0) return;
    if (this.#fetching) return;
    this.#fetchNow(async () => {
      // Slots that come free in one turn share a query, and PGlite lets other work have a turn.
      await nextTurn();
      if (this.#state === 'working') await this.#fetch('due', this.#freeSlots);
    }).catch((error: unknown) => this.store.health.noteFailure(error));
  }

  /** One fetch at a time, so that two cannot count the same free slot. */
  async #fetchNow(fetch: () => Promise<void>): Promise<void> {
    while (this.#fetching) await this.#fetching.catch(() => {});
    this.#fetching = inCleanContext(fetch).finally(() => {
      this.#fetching = undefined;
      this.#refill();
    });
    await this.#fetching;
  }

  async #fetch(kind: 'due' | 'backing-off', count: number): Promise<Claim[]> {
    if (count <= 0) return [];
    if (kind === 'due') this.#mayHaveJobs = false;
    const claims = await this.store.claim(this.queue, count, kind);
    if (claims.length === count) this.#mayHaveJobs = true;
    for (const claim of claims) this.#hold(claim);
    return claims;
  }

  #hold(claim: Claim): void {
    const job = new HeldJob(claim, this.executor, {
      onBusy: () => this.#busySlots++,
      onFree: () => {
        this.#busySlots--;
        this.#refill();
      },
      onDueIn: (delay) => {
        if (delay < POLL_MILLIS) startTimer(delay + 1, () => this.wake(), { background: true });
      },
    });
    const handled = this.runtime.pending
      .track(`the durable job ${claim.envelope.name}`, this.runner.handle(job))
      .catch((error: unknown) => logError(`Cannot handle the job ${claim.id}`, error))
      .finally(() => {
        this.#held.delete(job);
        this.#refill();
      });
    this.#held.set(job, handled);
  }
}
