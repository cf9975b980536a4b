import type { AsyncRuntime } from 'nestjs-async/extension';
import { describeError } from 'nestjs-async/internal/codec';
import type { Outcome } from '../engine/claim.js';
import { JobCrashedError } from '../errors.js';
import { AttemptRunner, PAUSE, type Verdict } from './attempt-runner.js';
import { isProvenCulprit, isSuspect, type CrashIsolation } from './crash-isolation.js';
import type { HeldJob } from './held-job.js';
import type { HeldJobs } from './held-jobs.js';

/** Takes a job that has a slot from there to its stored outcome. */
export class JobRuns {
  attemptsEnded = 0;
  readonly #runner: AttemptRunner;
  /** By id. A job that was taken from this process can come back while its body still runs here. */
  readonly #running = new Set<string>();

  constructor(
    private readonly runtime: AsyncRuntime,
    readonly held: HeldJobs,
    readonly isolation: CrashIsolation,
  ) {
    this.#runner = new AttemptRunner(runtime);
  }

  abandon(): void {
    this.#runner.abandon();
  }

  /**
   * It never rejects.
   *
   * @param freeSlot is called when the body has ended, before the outcome is stored
   */
  async run(job: HeldJob, mustAsk: boolean, freeSlot: () => void): Promise<void> {
    const { claim } = job;
    const finish = async (verdict: Verdict | Promise<Verdict>): Promise<void> => {
      const decided = await verdict;
      freeSlot();
      await this.held.release(job, decided);
      if (decided.settlement.attempt ?? decided.failure) this.attemptsEnded++;
    };
    if (isProvenCulprit(claim)) return finish(this.#giveUp(job));
    if (this.#running.has(claim.id)) return finish(unstarted(job, PAUSE));
    if (isSuspect(claim)) {
      return this.isolation.isolate(
        claim,
        (isAlone) => finish(this.#attempt(job, true, isAlone)),
        () => job.save(claim, { isAlone: false }),
      );
    }
    this.isolation.enter();
    await finish(this.#attempt(job, mustAsk, false));
    this.isolation.leave();
  }

  /** Spends neither an attempt nor a crash. */
  requeue(job: HeldJob): Promise<void> {
    return this.held.release(job, unstarted(job));
  }

  async #attempt(job: HeldJob, mustAsk: boolean, isAlone: boolean): Promise<Verdict> {
    if (this.runtime.lifecycle.isShuttingDown || job.interruption) return unstarted(job);
    if (mustAsk && !(await this.held.askToStart(job))) return unstarted(job);
    if (isAlone) await job.save(job.claim, { isAlone });
    this.#running.add(job.id);
    const verdict = await this.#runner.run(job);
    this.#running.delete(job.id);
    return verdict;
  }

  #giveUp(job: HeldJob): Verdict {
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

function unstarted({ claim }: HeldJob, outcome: Outcome = { type: 'requeue' }): Verdict {
  return { settlement: { claim, outcome } };
}
