import { TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import type { TaskView } from 'nestjs-async';
import type { AsyncRuntime, PortableContext } from 'nestjs-async/extension';
import { ABORT_GRACE_MILLIS, endsWithin, RETRY_LATER } from 'nestjs-async/internal';
import { causeChain, describeError } from 'nestjs-async/internal/codec';
import { withinACentury } from '../durable-options.js';
import type { Outcome, Settlement } from 'nestjs-async/internal/engine';
import type { StoredAttempt } from 'nestjs-async/internal/engine';
import type { ClaimedJob, RestoredCall } from './claimed-job.js';

/** What is to be stored about a job, and what its report needs if it is a dead letter. */
export interface Verdict {
  readonly settlement: Settlement;
  readonly failure?: Failure;
}

interface Failure {
  readonly error: unknown;
  readonly task?: TaskView;
}

export const PAUSE: Outcome = { type: 'snooze', delay: 1_000 };

export const executorOf = (queue: string): string => `durable:${queue}`;

/** Tells `onUncaughtError` of a job's error, in the job's context. */
export function report({ errors }: AsyncRuntime, job: ClaimedJob, error: unknown): void {
  const { name, id, queue } = job.claim;
  const { args = [], context } = job.call ?? {};
  errors.report(error, { name, id, executor: executorOf(queue), args }, context);
}

/** Makes one attempt at a job, and decides what becomes of the job. */
export class AttemptRunner {
  readonly #stuck = new Set<() => void>();

  constructor(
    private readonly runtime: AsyncRuntime,
    /** Interrupts the jobs that have been cancelled or lost. */
    private readonly checkClaims: () => Promise<void>,
  ) {}

  /** Shutdown has run out of time, so a body that does not stop is waited for no longer. */
  abandon(): void {
    for (const giveUp of this.#stuck) giveUp();
  }

  /** It never rejects, and resolves only when the body has ended, so a job never overlaps itself. */
  async run(job: ClaimedJob): Promise<Verdict> {
    const { target, retry } = job.handler.method;
    const { retrier } = this.runtime;
    job.startedAt = Date.now();
    let call: RestoredCall;
    try {
      call = this.restore(job);
    } catch (error) {
      return verdict(job, { type: 'dead' }, 'failed', { error });
    }

    const failure = await this.#asTask(job, call, (instance) => target.call(instance, call.args));
    if (!failure) return verdict(job, { type: 'completed' }, 'completed');
    const blameless = this.#ifNoFault(job, failure);
    if (blameless) return blameless;

    const { error, task } = failure;
    const { attempt } = job.claim;
    const delay = retrier.delayAfter({ name: target.name, policy: retry, attempt, error, task });
    if (delay !== undefined) {
      return verdict(job, { type: 'retry', delay: withinACentury(delay) }, 'failed', failure);
    }
    if (!target.recoveryFor(error)) return verdict(job, { type: 'dead' }, 'failed', failure);

    // A job that has just been cancelled must not be recovered.
    await this.checkClaims();
    // A task of its own, so that it runs after a timeout too.
    const second = await this.#asTask(job, call, (instance) =>
      retrier.recover(target, instance, call.args, error),
    );
    const interrupted = second && this.#ifNoFault(job, second);
    if (interrupted) return interrupted;
    const { settlement } = verdict(job, { type: second ? 'dead' : 'completed' }, 'failed', failure);
    const last = second ? describeError(second.error) : settlement.error;
    return { settlement: { ...settlement, error: last, recovered: true }, failure: second };
  }

  restore(job: ClaimedJob): RestoredCall {
    const { args, context } = job.handler.method.codec.decode(job.claim.call);
    const snapshot = this.runtime.contexts.deserialize(context as PortableContext);
    return (job.call = { args: args as unknown[], context: snapshot });
  }

  /** The verdict for a failure that spends no attempt. */
  #ifNoFault(job: ClaimedJob, failure: Failure): Verdict | undefined {
    if (job.interruption) {
      const isCancelled = job.interruption.kind === 'finished';
      return verdict(job, { type: 'requeue' }, isCancelled ? 'cancelled' : 'interrupted');
    }
    const causes = causeChain(failure.error);
    for (const cause of causes) {
      const delay = (cause as { [RETRY_LATER]?: unknown } | undefined)?.[RETRY_LATER];
      if (typeof delay !== 'number') continue;
      return verdict(job, { type: 'snooze', delay: withinACentury(delay) }, 'postponed');
    }
    const hadNoRoom = failure.error instanceof TaskRejectedError && !failure.task?.worker;
    if (!hadNoRoom && !causes.some((cause) => cause instanceof TaskAbandonedError))
      return undefined;
    const { isShuttingDown } = this.runtime.lifecycle;
    return verdict(job, isShuttingDown ? { type: 'requeue' } : PAUSE, 'interrupted');
  }

  async #asTask(
    job: ClaimedJob,
    call: RestoredCall,
    body: (instance: object) => unknown,
  ): Promise<Failure | undefined> {
    const { claim, handler } = job;
    const { provider, method } = handler;
    const { id, attempt, scheduledFor } = claim;
    let hasReturned = false;
    const work = async (): Promise<void> => {
      await body(provider.singleton ?? (await provider.resolve()));
      hasReturned = true;
    };
    const task = (job.task = this.runtime.tasks.start(work, {
      executor: executorOf(claim.queue),
      name: method.target.name,
      args: call.args,
      context: call.context,
      timeout: method.timeout,
      details: scheduledFor === undefined ? { id } : { id, scheduledFor: new Date(scheduledFor) },
      attempt,
    }));
    if (job.interruption) task.cancel(job.interruption.reason);
    try {
      await task.result;
      return undefined;
    } catch (error) {
      await this.#waitForBody(job, error, task.ended);
      // A body that has never looked at its signal cannot have returned early because of it.
      const hasSucceededLate =
        hasReturned && !task.isSignalRead && job.interruption?.kind === 'lost';
      return hasSucceededLate ? undefined : { error, task: task.view };
    }
  }

  async #waitForBody(job: ClaimedJob, reason: unknown, ended: Promise<void>): Promise<void> {
    let giveUp!: () => void;
    const abandoned = new Promise<void>((resolve) => this.#stuck.add((giveUp = resolve)));
    if (!(await endsWithin(ABORT_GRACE_MILLIS, ended)) && !(reason instanceof TaskAbandonedError)) {
      job.isStuck = true;
      // Its timeout would otherwise be told of only when it ends, which it may never do.
      if (!job.interruption) report(this.runtime, job, reason);
      await Promise.race([ended, abandoned]);
    }
    this.#stuck.delete(giveUp);
  }
}

function verdict(
  job: ClaimedJob,
  outcome: Outcome,
  ending: StoredAttempt['outcome'],
  failure?: Failure,
): Verdict {
  const { claim, progress } = job;
  const result = outcome.type === 'completed' ? job.result : undefined;
  const error = failure && describeError(failure.error);
  const [startedAt, finishedAt] = [job.startedAt!, Date.now()];
  const attempt = { attempt: claim.attempt, outcome: ending, startedAt, finishedAt, error };
  return { settlement: { claim, outcome, attempt, error, progress, result }, failure };
}
