import type { AsyncRuntime } from 'nestjs-async/extension';
import { describeError } from 'nestjs-async/internal/codec';
import type { Outcome } from 'nestjs-async/internal/engine';
import { JobCrashedError } from '../errors.js';
import { AttemptRunner, PAUSE, type Verdict } from './attempt-runner.js';
import { hasCrashedTooOften, isSuspect, type CrashIsolation } from './crash-isolation.js';
import { runningJobs } from './current-job.js';
import type { ClaimedJob } from './claimed-job.js';
import type { ClaimedJobs } from './claimed-jobs.js';

/** Takes a job that has a slot from there to its stored outcome. */
export class JobRuns {
  attemptsEnded = 0;
  readonly #runner: AttemptRunner;
  readonly #running = new Map<string, ClaimedJob>();

  constructor(
    private readonly runtime: AsyncRuntime,
    readonly claimed: ClaimedJobs,
    readonly isolation: CrashIsolation,
  ) {
    this.#runner = new AttemptRunner(runtime, () => claimed.renew());
  }

  open(): void {
    runningJobs.add(this.#running);
  }

  close(): void {
    runningJobs.delete(this.#running);
    this.claimed.close();
  }

  abandon(): void {
    this.#runner.abandon();
  }

  /**
   * It never rejects.
   *
   * @param freeSlot is called when the body has ended, before the outcome is stored
   */
  run(job: ClaimedJob, mustAsk: boolean, freeSlot: () => void): Promise<void> {
    const { claim } = job;
    if (!isSuspect(claim) || hasCrashedTooOften(claim))
      return this.#run(job, mustAsk, false, freeSlot);
    return this.isolation.isolate(
      claim,
      (isAlone) => this.#run(job, true, isAlone, freeSlot),
      () => job.save(claim, { isAlone: false }),
    );
  }

  /** Spends neither an attempt nor a crash. */
  requeue(job: ClaimedJob): Promise<void> {
    return this.claimed.release(job, unstarted(job));
  }

  async #run(
    job: ClaimedJob,
    mustAsk: boolean,
    isAlone: boolean,
    freeSlot: () => void,
  ): Promise<void> {
    this.isolation.enter(job);
    let verdict = this.#verdictWithoutRun(job);
    if (!verdict && mustAsk && !(await this.claimed.askToStart(job))) verdict = unstarted(job);
    if (!verdict) {
      if (isAlone) await job.save(job.claim, { isAlone });
      this.#running.set(job.id, job);
      verdict = await this.#runner.run(job);
      this.#running.delete(job.id);
    }
    freeSlot();
    await this.claimed.release(job, verdict);
    if (verdict.settlement.attempt ?? verdict.failure) this.attemptsEnded++;
    this.isolation.leave(job);
  }

  #verdictWithoutRun(job: ClaimedJob): Verdict | undefined {
    if (hasCrashedTooOften(job.claim)) return this.#giveUp(job);
    if (this.runtime.lifecycle.isShuttingDown || job.interruption) return unstarted(job);
    // A job that was taken from this process can come back while its body still runs here.
    return this.#running.has(job.id) ? unstarted(job, PAUSE) : undefined;
  }

  #giveUp(job: ClaimedJob): Verdict {
    const { claim } = job;
    const error = new JobCrashedError(claim.name, claim.crashes);
    try {
      this.#runner.restore(job);
    } catch {
      // The report then has no arguments.
    }
    const settlement = { claim, outcome: { type: 'dead' }, error: describeError(error) } as const;
    return { settlement, failure: { error } };
  }
}

function unstarted({ claim }: ClaimedJob, outcome: Outcome = { type: 'requeue' }): Verdict {
  return { settlement: { claim, outcome } };
}
