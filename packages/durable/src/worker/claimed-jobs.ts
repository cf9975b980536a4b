import type { AsyncRuntime } from 'nestjs-async/extension';
import { coalesce, Lease, LeaseLostError, sleep } from 'nestjs-async/internal';
import { describeError, errorClassName } from 'nestjs-async/internal/codec';
import type { Handler } from '../durable-methods.js';
import type { Claim, ClaimPatch, Settlement } from 'nestjs-async/internal/engine';
import type { JobEngine } from 'nestjs-async/internal/engine';
import { JobCancelledError } from '../errors.js';
import { report, type Verdict } from './attempt-runner.js';
import { ClaimedJob } from './claimed-job.js';
import { RetryingWriter, RETRY_MILLIS } from './retrying-writer.js';

/** The jobs that this process has claimed. It keeps their lease, and writes what becomes of them. */
export class ClaimedJobs {
  readonly #jobs = new Set<ClaimedJob>();
  readonly #starts: RetryingWriter<Claim, boolean>;
  readonly #settlements: RetryingWriter<Settlement, boolean>;
  readonly #renewals = coalesce(() => this.#renew());
  #holding: { readonly lease: Lease; readonly end: () => void } | undefined;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly engine: JobEngine,
    private readonly onTrouble: (error: unknown) => void,
    /** A job of this process has reached its final state. */
    private readonly onFinished: (id: string) => void,
  ) {
    const parts = { engine, onTrouble, isShuttingDown: () => runtime.lifecycle.isShuttingDown };
    this.#starts = new RetryingWriter(parts, (claims) => engine.start(claims));
    this.#settlements = new RetryingWriter(
      parts,
      (settlements) => engine.settle(settlements),
      ({ progress, result }) => (progress?.payload.length ?? 0) + (result?.payload.length ?? 0),
    );
  }

  hold(claim: Claim, handler: Handler): ClaimedJob {
    const job = new ClaimedJob(claim, handler, this.#save);
    this.#jobs.add(job);
    this.#holding ??= {
      // Through an outage the jobs run on: each write checks the claim for itself.
      lease: new Lease({
        name: 'durable jobs',
        duration: this.engine.leaseDuration,
        onSilence: 'keep',
        renew: () => this.renew().then(() => 'held'),
      }),
      end: this.runtime.pending.begin('durable jobs'),
    };
    return job;
  }

  /** Renews every claim, and aborts the jobs that were cancelled or lost. It never rejects. */
  renew(): Promise<void> {
    return this.#renewals.add().catch(this.onTrouble);
  }

  /** Whether the job may start now. It never rejects. */
  askToStart({ claim }: ClaimedJob): Promise<boolean> {
    return this.#starts.add(claim).catch((error: unknown) => {
      this.onTrouble(error);
      // Handed back at once, it would be claimed and refused again without a pause.
      return sleep(RETRY_MILLIS).then(() => false);
    });
  }

  /** Stores the outcome and lets go of the job. If that fails, the claim lapses. It never rejects. */
  async release(job: ClaimedJob, verdict: Verdict): Promise<void> {
    job.hasEnded = true;
    try {
      if (await this.#settlements.add(verdict.settlement)) this.#announce(job, verdict);
    } catch (error) {
      this.onTrouble(error);
      if (!this.engine.isOutage(error)) await this.#settleBare(job, verdict, error);
    }
    this.#jobs.delete(job);
    if (this.#jobs.size === 0) this.close();
  }

  close(): void {
    this.#holding?.lease.release();
    this.#holding?.end();
    this.#holding = undefined;
  }

  readonly #save = (claim: Claim, patch: ClaimPatch): Promise<void> =>
    this.engine.save(claim, patch).catch(this.onTrouble);

  #announce(job: ClaimedJob, { settlement: { outcome }, failure }: Verdict): void {
    if (outcome.type === 'dead') {
      const { queue, name, id } = job.claim;
      const { error } = failure!;
      this.runtime.events.publish({ type: 'durable.dead-letter', queue, name, id, error });
      report(this.runtime, job, error);
    }
    if (outcome.type === 'dead' || outcome.type === 'completed') this.onFinished(job.id);
  }

  /** The store has refused the outcome, so the job ends as a dead letter with what can be stored. */
  async #settleBare(job: ClaimedJob, { settlement }: Verdict, cause: unknown): Promise<void> {
    const { claim, outcome } = settlement;
    const message = `The outcome '${outcome.type}' of ${claim.name} could not be stored.`;
    const error = new Error(message, { cause });
    for (const described of [describeError(error), { name: errorClassName(cause), message }]) {
      const bare = { claim, outcome: { type: 'dead' }, error: described } as const;
      try {
        const isStored = await this.#settlements.add(bare);
        return isStored ? this.#announce(job, { settlement: bare, failure: { error } }) : undefined;
      } catch (refusal) {
        this.onTrouble(refusal);
      }
    }
    report(this.runtime, job, error);
  }

  async #renew(): Promise<void> {
    const jobs = [...this.#jobs].filter(({ interruption }) => interruption?.kind !== 'lost');
    if (jobs.length === 0) return;
    const statuses = await this.engine.renew(jobs.map(({ claim }) => claim));
    jobs.forEach((job, index) => {
      const { name } = job.claim;
      if (job.hasEnded) return;
      if (statuses[index] === 'lost') job.interrupt('lost', new LeaseLostError(name));
      if (statuses[index] === 'finished') job.interrupt('finished', new JobCancelledError(name));
    });
  }
}
