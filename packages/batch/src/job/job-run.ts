import { Logger } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { causeChain, inCleanContext, messageOf, startTimer } from 'nestjs-async/internal';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { Timer } from 'nestjs-async/internal';
import { storedError, type Database } from 'nestjs-async/internal/sql';
import type { BeginTransaction } from '../batch-options.js';
import { JobOwnershipLostError } from '../errors.js';
import type { Claim } from '../repository/claim.js';
import { endExecution, renewLease } from '../repository/execution-store.js';
import { StepRun, type StepHost } from '../step/step-run.js';
import type { RunnableStep } from '../step/step.js';
import type { JobResult } from './job-execution.js';

interface JobRunParts extends Claim {
  readonly name: string;
  /** In their stored form. */
  readonly params: string;
  readonly steps: readonly RunnableStep[];
  readonly lease: number;
  readonly runtime: AsyncRuntime;
  readonly database: Database;
  readonly begin: BeginTransaction;
}

const RENEWALS_PER_LEASE = 4;

const logger = new Logger('BatchModule');

/** An execution in the process that owns it. It holds the lease from its claim to its end. */
export class JobRun {
  readonly name: string;
  readonly params: string;
  readonly executionId: string;
  readonly #parts: JobRunParts;
  readonly #steps: { step: RunnableStep; run: StepRun }[];
  readonly #halt = new AbortController();
  readonly #abandonment = new AbortController();
  readonly #stopRequest = new DOMException('The job was asked to stop.', 'AbortError');
  #renewal: Timer | undefined;
  #hasEnded = false;

  constructor(parts: JobRunParts) {
    const { name, params, executionId, steps, states, runtime, database, begin } = parts;
    this.name = name;
    this.params = params;
    this.executionId = executionId;
    this.#parts = parts;
    const host: StepHost = {
      job: name,
      executionId,
      runtime,
      database,
      begin,
      halt: this.#halt,
      abandonment: this.#abandonment.signal,
      stop: () => this.stop(),
    };
    this.#steps = steps.map((step) => ({
      step,
      run: new StepRun(host, step.name, states.get(step.name)!),
    }));
    inCleanContext(() => this.#renewLater());
  }

  stop(): void {
    this.#halt.abort(this.#stopRequest);
  }

  /** The body of the task. It returns if the job completes or stops, and throws if it fails. */
  async runSteps(): Promise<void> {
    const { signal } = currentTask()!;
    signal.addEventListener('abort', () => this.#abandon(signal.reason));
    try {
      for (const { step, run } of this.#steps) {
        if (run.isCompleted) continue;
        this.#halt.signal.throwIfAborted();
        await step.execute(run);
      }
    } catch (error) {
      if (!causeChain(error).includes(this.#stopRequest)) throw error;
    }
  }

  async end(failure: { error: unknown } | undefined): Promise<JobResult> {
    const { executionId } = this;
    const isComplete = this.#steps.every(({ run }) => run.isCompleted);
    const status = failure ? 'failed' : isComplete ? 'completed' : 'stopped';
    try {
      const message = failure && storedError(failure.error).message;
      const isOwner = await endExecution(this.#parts.database, executionId, status, message);
      if (!isOwner) failure = { error: new JobOwnershipLostError(executionId) };
    } catch (error) {
      // The lease will lapse, and the next launch goes on from what was committed.
      failure ??= { error };
    }
    this.#hasEnded = true;
    this.#renewal?.cancel();

    const steps = this.#steps
      .filter(({ run }) => run.isReached)
      .map(({ run }) => ({ name: run.name, ...run.counts }));
    return { status: failure ? 'failed' : status, steps, executionId, ...failure };
  }

  /** It may follow a stop, which has aborted the halt already. */
  #abandon(reason: unknown): void {
    this.#abandonment.abort(reason);
    this.#halt.abort(reason);
  }

  #renewLater(): void {
    if (this.#hasEnded) return;
    const renew = (): void => void this.#renew().then(() => this.#renewLater());
    this.#renewal = startTimer(this.#parts.lease / RENEWALS_PER_LEASE, renew, { background: true });
  }

  /** No transaction waits for this, so on PGlite it simply takes its turn between two chunks. */
  async #renew(): Promise<void> {
    const { database, executionId, lease } = this.#parts;
    try {
      const renewed = await renewLease(database, executionId, lease);
      if (!renewed) this.#abandon(new JobOwnershipLostError(executionId));
      else if (renewed.isStopRequested) this.stop();
    } catch (error) {
      // Working on is safe: every commit checks the ownership for itself.
      logger.warn(`Could not renew the lease of the job '${this.name}': ${messageOf(error)}`);
    }
  }
}
