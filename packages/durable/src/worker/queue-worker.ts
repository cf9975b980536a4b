import type { AsyncRuntime } from 'nestjs-async/extension';
import { inCleanContext, nextTurn, startTimer } from 'nestjs-async/internal';
import type { DurableMethods } from '../durable-methods.js';
import { UNASKED_START_MILLIS, type Claim } from 'nestjs-async/internal/engine';
import type { JobEngine, QueueControls } from 'nestjs-async/internal/engine';
import { executorOf } from './attempt-runner.js';
import type { ClaimedJob } from './claimed-job.js';
import type { JobRuns } from './job-runs.js';
import { Pace } from './pace.js';

export const MAX_SLOTS = 10_000;
const MAX_CLAIM = 1_000;
const RETRY_MILLIS = 1_000;

/** Failures of a claim in a row, after which the queue counts as stalled. */
const STALLING_FAILURES = 3;
const STALLING_MILLIS = 10_000;

export interface WorkerParts {
  readonly runtime: AsyncRuntime;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly runs: JobRuns;
  readonly onTrouble: (error: unknown) => void;
}

interface Ready {
  readonly job: ClaimedJob;
  /** `performance.now()` until which the job may start without asking. */
  readonly unaskedUntil: number;
}

/** Claims the jobs of one queue, and gives them to its slots. */
export class QueueWorker {
  readonly #executor: string;
  readonly #configuredSlots: number;
  readonly #pace = new Pace();
  readonly #inSlots = new Set<ClaimedJob>();
  /** Claimed, and waiting for a slot. The next is last. */
  #ready: Ready[] = [];
  /** Counts each job until its outcome is stored. */
  #unsettled = 0;
  #slots: number;
  #state: 'new' | 'working' | 'stopped' = 'new';
  #isPaused = false;
  #mayHaveJobs = false;
  #failures = 0;
  #lastSettledAt = performance.now();
  #claiming: Promise<void> | undefined;
  #onIdle: (() => void)[] = [];

  constructor(
    readonly queue: string,
    private readonly parts: WorkerParts,
  ) {
    this.#executor = executorOf(queue);
    const { maxPoolSize } = parts.runtime.executors.get(this.#executor, queue).limits;
    this.#slots = this.#configuredSlots = Math.min(maxPoolSize, MAX_SLOTS);
  }

  get isWorking(): boolean {
    return this.#state === 'working';
  }

  get isStalled(): boolean {
    const stuck = [...this.#inSlots].filter(({ isStuck }) => isStuck).length;
    const isClogged =
      this.#isFullOfOutcomes && performance.now() - this.#lastSettledAt > STALLING_MILLIS;
    return this.#failures >= STALLING_FAILURES || stuck >= this.#slots || isClogged;
  }

  start(): void {
    if (this.#state === 'new') this.#state = 'working';
    this.wake();
  }

  async stop(): Promise<void> {
    this.#state = 'stopped';
    this.#move();
    await this.#claiming?.catch(() => {});
  }

  /** There may be jobs to claim. */
  wake(): void {
    this.#mayHaveJobs = true;
    inCleanContext(() => this.#move());
  }

  control({ isPaused = false, concurrency }: QueueControls): void {
    const slots = concurrency ?? this.#configuredSlots;
    if (slots === this.#slots && isPaused === this.#isPaused) return;
    if (slots !== this.#slots) this.parts.runtime.executors.resize(this.#executor, slots);
    [this.#slots, this.#isPaused] = [slots, isPaused];
    this.wake();
  }

  /** Looks for jobs once, and waits until none is held. It needs no timer, as tests may fake them. */
  async runDue(): Promise<void> {
    while (!this.#isIdle) await this.#nextIdle();
    await this.#claim();
    while (!this.#isIdle) await this.#nextIdle();
  }

  get #isIdle(): boolean {
    return !this.#claiming && this.#unsettled === 0;
  }

  get #mayStart(): boolean {
    return this.#state !== 'stopped' && !this.#isPaused && this.parts.runs.isolation.isOpen;
  }

  /** Jobs must not be run much faster than their outcomes are stored. */
  get #isFullOfOutcomes(): boolean {
    return this.#unsettled > 3 * (this.#slots + this.#pace.aheadOf(this.#slots));
  }

  /** How many to claim now. */
  get #room(): number {
    const ahead = this.#pace.aheadOf(this.#slots);
    // Waiting until half are gone keeps claims large.
    if (this.#ready.length > ahead / 2 || this.#isFullOfOutcomes) return 0;
    return Math.min(this.#slots - this.#inSlots.size + ahead - this.#ready.length, MAX_CLAIM);
  }

  #nextIdle(): Promise<void> {
    return new Promise((resolve) => this.#onIdle.push(resolve));
  }

  /** Does whatever the state of the slots and of the queue allows. */
  #move(): void {
    while (this.#ready.length > 0 && this.#mayStart && this.#inSlots.size < this.#slots) {
      this.#run(this.#ready.pop()!);
    }
    if (!this.#mayStart) this.#requeue(this.#ready.splice(0));
    if (this.#claiming) return;
    if (this.isWorking && this.#mayStart && this.#mayHaveJobs && this.#room > 0) {
      this.#claim().catch(this.#retryClaim);
    } else if (this.#unsettled === 0) {
      for (const resolve of this.#onIdle.splice(0)) resolve();
    }
  }

  /** One at a time, so that two cannot count the same free slot. */
  #claim(): Promise<void> {
    const claim = async (): Promise<void> => {
      // Slots that come free in one turn share a statement, and PGlite lets other work have a turn.
      await nextTurn();
      const limit = this.#mayStart ? this.#room : 0;
      if (limit <= 0) return;
      this.#mayHaveJobs = false;
      this.#failures++;
      const askedAt = performance.now();
      const claims = await this.parts.engine.claim(this.queue, limit);
      this.#failures = 0;
      this.#mayHaveJobs ||= claims.length === limit;
      if (claims.length > 0) this.#hold(claims, askedAt);
    };
    return (this.#claiming = inCleanContext(() =>
      claim().finally(() => {
        this.#claiming = undefined;
        this.#move();
      }),
    ));
  }

  #hold(claims: readonly Claim[], askedAt: number): void {
    const { runs, methods } = this.parts;
    this.#pace.noteClaim(claims.length, performance.now() - askedAt);
    // Only a backlog of quick jobs is worth starting unasked, which saves a write for each.
    const isBacklog = claims.length + this.#ready.length > this.#slots;
    const batch = claims.map((claim) => ({
      job: runs.claimed.hold(claim, methods.find(claim.name)!),
      unaskedUntil: isBacklog && !claim.mustAsk ? askedAt + UNASKED_START_MILLIS : 0,
    }));
    this.#unsettled += batch.length;
    this.#ready = [...batch.toReversed(), ...this.#ready].sort(
      (left, right) => left.job.claim.priority - right.job.claim.priority,
    );
    if (this.#ready.length + this.#inSlots.size <= this.#slots) return;
    startTimer(UNASKED_START_MILLIS, () => this.#review(batch), { background: true });
  }

  /** These jobs were claimed ahead, and should have ended by now. */
  #review(batch: readonly Ready[]): void {
    const late = new Set(batch.filter(({ job }) => !job.hasEnded));
    if (late.size === 0) return;
    const unstarted = this.#ready.filter((ready) => late.has(ready));
    this.#ready = this.#ready.filter((ready) => !late.has(ready));
    if (unstarted.length > 0) this.#pace.reset();
    this.#requeue(unstarted);
    for (const { job, unaskedUntil } of late) {
      const { startedAt } = job;
      if (startedAt !== undefined && unaskedUntil > 0) void job.save(job.claim, { startedAt });
    }
  }

  #requeue(jobs: readonly Ready[]): void {
    for (const { job } of jobs) void this.parts.runs.requeue(job).then(this.#onSettled);
  }

  #run({ job, unaskedUntil }: Ready): void {
    const startedAt = performance.now();
    this.#inSlots.add(job);
    const freeSlot = (): void => {
      this.#inSlots.delete(job);
      this.#pace.note(performance.now() - startedAt, job.claim.call.payload.length);
      this.#move();
    };
    void this.parts.runs.run(job, startedAt >= unaskedUntil, freeSlot).then(this.#onSettled);
  }

  readonly #retryClaim = (error: unknown): void => {
    this.parts.onTrouble(error);
    startTimer(RETRY_MILLIS, () => this.wake(), { background: true });
  };

  readonly #onSettled = (): void => {
    this.#unsettled--;
    this.#lastSettledAt = performance.now();
    this.#move();
  };
}
