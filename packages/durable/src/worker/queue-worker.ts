import type { AsyncRuntime } from 'nestjs-async/extension';
import { inCleanContext, nextTurn, startTimer } from 'nestjs-async/internal';
import { describeError } from 'nestjs-async/internal/codec';
import { UNASKED_START_MILLIS, type QueueControls } from 'nestjs-async/internal/engine';
import { JobCrashedError } from '../errors.js';
import { executorOf, PAUSE, REQUEUE, restoreCall } from './attempt-runner.js';
import type { AttemptDriver, Verdict } from './attempt-runner.js';
import type { ClaimedJob } from './claimed-job.js';
import type { ClaimedJobs } from './claimed-jobs.js';
import { hasCrashedTooOften, type CrashIsolation } from './crash-isolation.js';
import { Pace } from './pace.js';

export const MAX_SLOTS = 10_000;
const MAX_CLAIM = 1_000;
const RETRY_MILLIS = 1_000;

/** Failures of a claim in a row, after which the queue counts as stalled. */
const STALLING_FAILURES = 3;
const STALLING_MILLIS = 10_000;

/** Spends neither an attempt nor a crash. */
const HAND_BACK: Verdict = { outcome: REQUEUE };

export interface WorkerParts {
  readonly runtime: AsyncRuntime;
  readonly claimed: ClaimedJobs;
  readonly isolation: CrashIsolation;
  readonly driver: AttemptDriver;
  /** The ids of the jobs, of every queue, whose attempt is under way. */
  readonly running: Set<string>;
  readonly onTrouble: (error: unknown) => void;
}

const rateOf = (job: ClaimedJob): { per: number } | undefined => job.handler.method.rateLimit;

/** A token is spent at the claim, so jobs that start much later than this would start in a bunch. */
const patienceOf = ({ per }: { per: number }): number => Math.min(per / 20, UNASKED_START_MILLIS);

/** Whether its outcome may wait for others. Not if its method has a key, or it has seen a crash. */
function mayGather({ claim, handler: { method } }: ClaimedJob): boolean {
  const { dedupeKey, debounce, orderKey, concurrencyLimit } = method;
  return !claim.mustAsk && !(dedupeKey ?? debounce ?? orderKey ?? concurrencyLimit);
}

/** Claims the jobs of one queue, and takes each through a slot to its outcome. */
export class QueueWorker {
  readonly #executor: string;
  readonly #configuredSlots: number;
  readonly #pace = new Pace();
  readonly #inSlots = new Set<ClaimedJob>();
  /** Claimed, and waiting for a slot. The next is last. */
  #prefetched: ClaimedJob[] = [];
  #isExpiryDue = false;
  /** Counts each job until its outcome is stored. */
  #unsettled = 0;
  #slots: number;
  #state: 'new' | 'working' | 'stopped' = 'new';
  #isPaused = false;
  #isPausedHere = false;
  #mayHaveJobs = false;
  #failures = 0;
  #lastSettledAt = performance.now();
  /** When the store last learned that a job here has put its rate key on hold. */
  #rateHeldAt = 0;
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

  /** The ids of the jobs in its slots, if no slot is free. */
  get jobsIfFull(): string[] | undefined {
    return this.#freeSlots > 0 ? undefined : Array.from(this.#inSlots, ({ id }) => id);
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
    inCleanContext(() => this.#move(true));
  }

  control({ isPaused = false, concurrency }: QueueControls): void {
    const slots = concurrency ?? this.#configuredSlots;
    if (slots === this.#slots && isPaused === this.#isPaused) return;
    if (slots !== this.#slots) this.parts.runtime.executors.resize(this.#executor, slots);
    [this.#slots, this.#isPaused] = [slots, isPaused];
    this.wake();
  }

  pauseHere(isPaused: boolean): void {
    this.#isPausedHere = isPaused;
    this.wake();
  }

  /** Looks for jobs once, and waits until none is held. It needs no timer, as tests may fake them. */
  async runDue(): Promise<void> {
    while (!this.#isIdle) await this.#nextIdle();
    await (this.#claiming = inCleanContext(() => this.#claim(nextTurn())));
    while (!this.#isIdle) await this.#nextIdle();
  }

  get #isIdle(): boolean {
    return !this.#claiming && this.#unsettled === 0;
  }

  get #isHalted(): boolean {
    return this.#state === 'stopped' || this.#isPaused || this.#isPausedHere;
  }

  get #mayStart(): boolean {
    return !this.#isHalted && this.parts.isolation.isOpen;
  }

  get #freeSlots(): number {
    return this.#slots - this.#inSlots.size;
  }

  /** Jobs must not be run much faster than their outcomes are stored. */
  get #isFullOfOutcomes(): boolean {
    return this.#unsettled > 3 * (this.#slots + this.#pace.aheadOf(this.#slots));
  }

  /** How many to claim now. */
  get #room(): number {
    const ahead = this.#pace.aheadOf(this.#slots);
    // Waiting until most are gone keeps claims large. The rest lasts until the answer comes.
    const rest = Math.max(ahead / 4, ahead - MAX_CLAIM);
    if (this.#prefetched.length > rest || this.#isFullOfOutcomes) return 0;
    return Math.min(this.#freeSlots + ahead - this.#prefetched.length, MAX_CLAIM);
  }

  #nextIdle(): Promise<void> {
    return new Promise((resolve) => this.#onIdle.push(resolve));
  }

  /** Does whatever the state of the slots and of the queue allows. */
  #move(isWaking = false): void {
    while (this.#prefetched.length > 0 && this.#freeSlots > 0 && this.#mayStart) {
      this.#begin(this.#prefetched.pop()!, performance.now());
    }
    if (this.#prefetched.length > 0 && !this.#mayStart) this.#handBack(() => true);
    if (this.#claiming) return;
    if (this.isWorking && this.#mayHaveJobs && this.#mayStart && this.#room > 0) {
      // Slots that come free in one turn share a statement. A new job waits for nothing.
      this.#claiming = this.#claim(isWaking ? undefined : nextTurn());
      this.#claiming.catch(this.#retryClaim);
    } else if (this.#unsettled === 0) {
      for (const resolve of this.#onIdle.splice(0)) resolve();
    }
  }

  /** One at a time, so that two cannot count the same free slot. */
  async #claim(gathering: Promise<void> | undefined): Promise<void> {
    try {
      await gathering;
      const limit = this.#mayStart ? this.#room : 0;
      if (limit <= 0) return;
      this.#mayHaveJobs = false;
      this.#failures++;
      const freeSlots = Math.min(Math.max(this.#freeSlots, 0), limit);
      const jobs = await this.parts.claimed.claim(this.queue, limit, freeSlots);
      this.#failures = 0;
      this.#mayHaveJobs ||= jobs.length === limit;
      if (jobs.length > 0) this.#take(jobs);
    } finally {
      this.#claiming = undefined;
      this.#move();
    }
  }

  #take(jobs: ClaimedJob[]): void {
    const { times, claim: first } = jobs[0]!;
    const rates = jobs.map(rateOf).filter((rate) => rate !== undefined);
    const patience = Math.min(UNASKED_START_MILLIS, ...rates.map(patienceOf));
    this.#pace.noteClaim(jobs.length, times.arrivedAt - times.askedAt, patience);
    this.#unsettled += jobs.length;
    const last = this.#prefetched[0]?.claim;
    this.#prefetched = jobs.reverse().concat(this.#prefetched);
    if (last && first.priority > last.priority) {
      this.#prefetched.sort((left, right) => left.claim.priority - right.claim.priority);
    }
    // These have not waited for a slot, however long it takes to get through them.
    while (this.#prefetched.length > 0 && this.#freeSlots > 0 && this.#mayStart) {
      this.#begin(this.#prefetched.pop()!, times.arrivedAt);
    }
    if (this.#prefetched.length > 0) this.#expirePrefetchedIn(UNASKED_START_MILLIS);
  }

  /** A prefetched job that gets no slot in time is left to the other workers. */
  #expirePrefetchedIn(delay: number): void {
    if (this.#isExpiryDue) return;
    this.#isExpiryDue = true;
    const expire = (): void => {
      this.#isExpiryDue = false;
      const cutoff = performance.now() - UNASKED_START_MILLIS;
      if (this.#handBack(({ times }) => times.arrivedAt <= cutoff)) this.#pace.reset();
      if (this.#prefetched.length === 0) return;
      const oldest = Math.min(...this.#prefetched.map(({ times }) => times.arrivedAt));
      this.#expirePrefetchedIn(Math.ceil(oldest - cutoff));
    };
    startTimer(delay, expire, { background: true });
  }

  /** Hands back the prefetched jobs that match, and says whether there were any. */
  #handBack(matches: (job: ClaimedJob) => boolean): boolean {
    const jobs = this.#prefetched.filter(matches);
    if (jobs.length === 0) return false;
    this.#prefetched = this.#prefetched.filter((job) => !matches(job));
    for (const job of jobs) this.parts.claimed.settle(job, HAND_BACK, this.#onSettled);
    return true;
  }

  /** Gives the job a slot, unless it must not run. */
  #begin(job: ClaimedJob, now: number): void {
    const { claimed, isolation } = this.parts;
    const verdict = this.#verdictWithoutRun(job) ?? this.#ifLateForRate(job, now);
    if (verdict) return claimed.settle(job, verdict, this.#onSettled);
    this.#inSlots.add(job);
    if (!isolation.isSuspect(job.claim)) return void this.#run(job, now, false);
    isolation.isolate(job, (isAlone) => this.#run(job, performance.now(), isAlone));
  }

  async #run(job: ClaimedJob, now: number, isAlone: boolean): Promise<void> {
    const { claimed, driver, running } = this.parts;
    job.beganAt = now;
    let verdict: Verdict | undefined;
    if (isAlone || this.#mustAsk(job, now)) verdict = await this.#ask(job, isAlone);
    if (!verdict) {
      job.startedAt = Date.now();
      if (!job.isShownAsRunning) claimed.saveSoon();
      running.add(job.id);
      verdict = await driver.attempt(job);
      running.delete(job.id);
    }
    if (verdict.attempt?.outcome === 'postponed' && rateOf(job))
      return this.#holdRate(job, verdict);
    claimed.settle(job, verdict, this.#onSettled, this.#prefetched.length > 0 && mayGather(job));
    this.#freeSlot(job);
  }

  #mustAsk(job: ClaimedJob, now: number): boolean {
    const { claim, times } = job;
    if (claim.mustAsk || now >= times.askedAt + UNASKED_START_MILLIS) return true;
    return times.askedAt <= this.#rateHeldAt && rateOf(job) !== undefined;
  }

  /** Gives a verdict if the job may not start after all. */
  async #ask(job: ClaimedJob, isAlone: boolean): Promise<Verdict | undefined> {
    const { claimed } = this.parts;
    if (this.#isHalted || !(await claimed.askToStart(job))) return HAND_BACK;
    if (isAlone) await claimed.saveIsAlone(job, true);
    return this.#verdictWithoutRun(job);
  }

  #verdictWithoutRun(job: ClaimedJob): Verdict | undefined {
    const { runtime, running } = this.parts;
    if (hasCrashedTooOften(job.claim)) return giveUp(runtime, job);
    if (this.#isHalted || runtime.lifecycle.isShuttingDown || job.interruption) return HAND_BACK;
    // A job that was taken from this process can come back while its body still runs here.
    return running.has(job.id) ? { outcome: PAUSE } : undefined;
  }

  #ifLateForRate(job: ClaimedJob, now: number): Verdict | undefined {
    const rate = rateOf(job);
    if (!rate || now - job.times.arrivedAt <= patienceOf(rate)) return undefined;
    this.#pace.reset();
    return HAND_BACK;
  }

  /** `RetryLater` holds the job's whole rate key, so nothing may take its place until that is stored. */
  #holdRate(job: ClaimedJob, verdict: Verdict): void {
    this.parts.claimed.settle(job, verdict, () => {
      this.#rateHeldAt = performance.now();
      this.#freeSlot(job);
      this.#onSettled();
    });
    if (this.#handBack((other) => rateOf(other) !== undefined)) this.#pace.reset();
  }

  #freeSlot(job: ClaimedJob): void {
    this.#inSlots.delete(job);
    this.#pace.note(performance.now() - job.beganAt!, job.claim.call.payload.length);
    this.#move();
  }

  readonly #retryClaim = (error: unknown): void => {
    this.parts.onTrouble(error);
    startTimer(RETRY_MILLIS, () => this.wake(), { background: true });
  };

  readonly #onSettled = (): void => {
    this.#unsettled--;
    this.#lastSettledAt = performance.now();
    if (!this.#claiming) this.#move();
  };
}

function giveUp(runtime: AsyncRuntime, job: ClaimedJob): Verdict {
  const error = new JobCrashedError(job.claim.name, job.claim.crashes);
  try {
    restoreCall(runtime, job);
  } catch {
    // The report then has no arguments.
  }
  return { outcome: { type: 'dead' }, error: describeError(error), failure: { error } };
}
