import { currentTask } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { RetryPolicy } from 'nestjs-async/internal';
import { describeError } from 'nestjs-async/internal/codec';
import { readCall } from '../stored-call.js';
import { keepResult, PAUSE, REQUEUE, restoreCall } from '../worker/attempt-runner.js';
import { verdictOf, waitForBody, type AttemptDriver } from '../worker/attempt-runner.js';
import type { AttemptRunner, Verdict } from '../worker/attempt-runner.js';
import type { ClaimedJob } from '../worker/claimed-job.js';
import type { WorkflowEnding } from './seam.js';
import type { WorkflowSupport } from './workflow-support.js';

/** Makes the attempts at workflows, and leaves all other jobs to the usual driver. */
export class WorkflowDriver implements AttemptDriver {
  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly workflows: WorkflowSupport,
    private readonly jobs: AttemptRunner,
  ) {}

  attempt(job: ClaimedJob): Promise<Verdict> {
    const { isWorkflow, target } = job.handler.method;
    if (isWorkflow) return this.#attempt(job);
    if (!job.claim.hasHistory) return this.jobs.attempt(job);
    const error = new Error(
      `${target.name} is no longer a @Workflow, so this job would repeat the steps that it has ` +
        'recorded. Keep @Workflow until its jobs have ended, and retry this one.',
    );
    return Promise.resolve(verdictOf(job, { type: 'dead' }, 'failed', { error }));
  }

  async #attempt(job: ClaimedJob): Promise<Verdict> {
    let retry: RetryPolicy;
    try {
      retry = restoreCall(this.runtime, job);
    } catch (error) {
      return this.jobs.unreadable(job, { error });
    }

    let ending: WorkflowEnding | undefined;
    // The task is the loop of turns, and not the method. It fails so that observers see the error.
    const task = this.jobs.start(job, async (instance) => {
      ending = await this.#run(job, instance, retry);
      if (ending.type === 'dead' || ending.type === 'refused') throw ending.error;
    });
    try {
      await task.result;
    } catch (error) {
      await waitForBody(job, task, error);
      const failure = { error, task: task.view };
      if (!ending)
        return (
          this.jobs.ifNoFault(job, failure) ?? verdictOf(job, { type: 'dead' }, 'failed', failure)
        );
    }
    return this.#verdictOn(job, ending!);
  }

  #run(job: ClaimedJob, instance: object, retry: RetryPolicy): Promise<WorkflowEnding> {
    const { claim, id } = job;
    const { method } = job.handler;
    return this.workflows.runner!.run({
      id,
      claim,
      method,
      instance,
      retry,
      readArgs: () => readCall(method, claim.call).args,
      signal: currentTask()!.signal,
      replaysEachTurn: this.workflows.replaysEachTurn,
      watchInbox: (listener) => (job.onInboxVersion = listener),
    });
  }

  #verdictOn(job: ClaimedJob, ending: WorkflowEnding): Verdict | Promise<Verdict> {
    switch (ending.type) {
      case 'completed':
        keepResult(job, ending.result);
        return verdictOf(job, { type: 'completed' }, 'completed');
      case 'cancelled':
        return verdictOf(job, { type: 'cancelled' }, 'cancelled');
      case 'dead':
        return verdictOf(job, { type: 'dead' }, 'failed', { error: ending.error });
      case 'refused':
        return this.jobs.recover(job, { error: ending.error });
      case 'suspend': {
        // A wait is no attempt, so it adds nothing to the job's history.
        const error = ending.error === undefined ? undefined : describeError(ending.error);
        return {
          outcome: { type: 'suspend', ...ending.suspension },
          progress: job.progress,
          error,
        };
      }
      default: {
        const isExpected = job.interruption !== undefined || this.runtime.lifecycle.isShuttingDown;
        return verdictOf(job, isExpected ? REQUEUE : PAUSE, 'interrupted');
      }
    }
  }
}
