import { Logger } from '@nestjs/common';
import { currentTask, TaskAbandonedError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { Lease, LeaseLostError, retryOutages } from 'nestjs-async/internal';
import type { FoldedLog, Renewal } from 'nestjs-async/internal';
import { causeChain, describeError, messageOf } from 'nestjs-async/internal/codec';
import { isOutage } from 'nestjs-async/internal/sql';
import type { BatchSettings } from '../batch-options.js';
import { endExecution, renewLease } from '../repository/execution-store.js';
import { addSteps, type Launch } from '../repository/launch.js';
import type { Repository } from '../repository/schema.js';
import type { StepState } from '../repository/step-store.js';
import { StepRun, type StepHost } from '../step/step-run.js';
import type { RunnableStep } from '../step/step.js';
import type { JobResult, StoppedBy } from './job-execution.js';

/** What all the executions of one application share. */
export interface BatchParts {
  readonly runtime: AsyncRuntime;
  readonly repository: Repository;
  readonly settings: BatchSettings;
  readonly log: FoldedLog;
}

const logger = new Logger('BatchModule');

/** An execution in the process that owns it. It holds the lease from its launch to its end. */
export class LocalExecution {
  readonly lease: Lease;
  readonly #halt = new AbortController();
  readonly #abandonment = new AbortController();
  readonly #stopRequest = new DOMException('The job was asked to stop.', 'AbortError');
  #steps: { step: RunnableStep; run: StepRun }[] | undefined;
  #stoppedBy: StoppedBy | undefined;

  constructor(
    private readonly parts: BatchParts,
    readonly launch: Launch,
    readonly id: string,
  ) {
    this.lease = new Lease({
      name: launch.job,
      duration: parts.settings.lease,
      renew: () => this.#renew(),
      // Every commit checks the ownership for itself.
      onSilence: 'keep',
    });
  }

  /** A user's stop outweighs a shutdown's. */
  stop(by: StoppedBy): void {
    if (this.#stoppedBy !== 'user') this.#stoppedBy = by;
    this.#halt.abort(this.#stopRequest);
  }

  setSteps(steps: readonly RunnableStep[], states: ReadonlyMap<string, StepState>): void {
    const { runtime, repository, settings } = this.parts;
    const { job } = this.launch;
    if (states.size < steps.length) throw new LeaseLostError(job);
    const host: StepHost = {
      job,
      executionId: this.id,
      runtime,
      repository,
      begin: settings.transaction,
      halt: this.#halt,
      abandonment: this.#abandonment.signal,
      onStopRequested: () => this.stop('user'),
    };
    this.#steps = steps.map((step) => ({
      step,
      run: new StepRun(host, step.name, states.get(step.name)!),
    }));
  }

  /**
   * The body of the task. It returns if the job completes or stops, and throws if it fails.
   *
   * @param makeSteps is called unless the steps have been set
   */
  async run(makeSteps: () => Promise<RunnableStep[]>): Promise<void> {
    const { signal } = currentTask()!;
    signal.addEventListener('abort', () => {
      this.#abandonment.abort(signal.reason);
      this.#halt.abort(signal.reason);
    });
    try {
      if (!this.#steps) {
        const { database, schema } = this.parts.repository;
        const steps = await makeSteps();
        const names = steps.map(({ name }) => name);
        const states = await retryOutages(
          () => addSteps(database, schema, this.id, names),
          isOutage,
        );
        this.setSteps(steps, states);
      }
      for (const { step, run } of this.#steps!) {
        if (run.isCompleted) continue;
        this.#halt.signal.throwIfAborted();
        await step.execute(run);
      }
    } catch (error) {
      if (!causeChain(error).includes(this.#stopRequest)) throw error;
    }
  }

  /**
   * Code that is cut short by a shutdown throws whatever it likes, and that is no failure. If the
   * error was the job's own, it comes again when the job resumes.
   *
   * @param error of the task, which may also have been rejected, timed out or abandoned
   */
  failureOf(error: unknown): { error: unknown } | undefined {
    if (error instanceof TaskAbandonedError) return undefined;
    if (this.#stoppedBy !== 'shutdown') return { error };
    logger.warn(`The job '${this.launch.job}' ended at shutdown with: ${messageOf(error)}`);
    return undefined;
  }

  async end(failure: { error: unknown } | undefined): Promise<JobResult> {
    const { job } = this.launch;
    const { status } = this.resultOf(failure);
    let error = failure && describeError(failure.error);
    const advice = this.#steps?.find(({ run }) => run.advice)?.run.advice;
    if (error && advice) {
      logger.warn(`The job '${job}' has failed. ${advice}`);
      // Described again, since a position may hold text that cannot be stored.
      error = { ...error, message: `${error.message}\n${describeError(advice).message}` };
    }
    try {
      const { database, schema } = this.parts.repository;
      const ending = { status, isStopRequested: this.#stoppedBy === 'user', error } as const;
      const ended = await retryOutages(
        () => endExecution(database, schema, this.id, ending),
        isOutage,
      );
      if (!ended) failure = { error: new LeaseLostError(job) };
      else if (ended.isStopRequested) this.#stoppedBy = 'user';
    } catch (cause) {
      // The lease will lapse, and the execution is then resumed as if it had crashed.
      logger.warn(`Could not record the end of the job '${job}': ${messageOf(cause)}`);
    }
    this.lease.release();
    return this.resultOf(failure);
  }

  resultOf(failure: { error: unknown } | undefined): JobResult {
    const steps = (this.#steps ?? [])
      .filter(({ run }) => run.isReached)
      .map(({ run }) => ({ name: run.name, ...run.counts }));
    const result = { steps, executionId: this.id };
    if (failure) return { status: 'failed', ...result, ...failure };
    if (this.#steps?.every(({ run }) => run.isCompleted)) return { status: 'completed', ...result };
    return { status: 'stopped', ...result, stoppedBy: this.#stoppedBy ?? 'shutdown' };
  }

  async #renew(): Promise<Renewal> {
    const { repository, settings, log } = this.parts;
    try {
      const renewed = await renewLease(repository, this.id, settings.lease);
      if (renewed?.isStopRequested) this.stop('user');
      return renewed ? 'held' : 'lost';
    } catch (error) {
      const { job } = this.launch;
      log.warn('renew', `Could not renew the lease of the job '${job}': ${messageOf(error)}`);
      return 'unknown';
    }
  }
}
