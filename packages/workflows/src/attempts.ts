import { TaskAbandonedError, TaskRejectedError, type TaskView } from 'nestjs-async';
import type { StartedTask, TaskMethod } from 'nestjs-async/extension';
import { ABORT_GRACE_MILLIS, endsWithin, type RetryPolicy } from 'nestjs-async/internal';
import { causeChain, describeError } from 'nestjs-async/internal/codec';
import { UnstorableArgumentError } from 'nestjs-async/internal/codec';
import { postponementOf, withinACentury } from 'nestjs-async/internal/durable';
import type { ClaimedWorkflow, OperationOutcome } from 'nestjs-async/internal/durable';
import type { OperationRecord, WorkflowHost } from 'nestjs-async/internal/durable';
import { isStoreFull, MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';
import { AtomicAttempt } from './atomic.js';
import { WorkflowUsageError } from './errors.js';
import type { Journal } from './journal.js';
import { refusalIn, storeRefusal } from './refusals.js';
import type { Work } from './work.js';

/** Steps have no limit of their own: the queue bounds the workflows, and the body its steps. */
export const STEP_EXECUTOR = 'workflow-steps';

/** How long work waits for which its executor, or the store, had no room. */
const NO_ROOM_MILLIS = 1_000;

type TaskEnd = { readonly result: unknown } | { readonly error: unknown; readonly task: TaskView };

/** Makes attempts for one claimed workflow, and notes in its history how each has ended. */
export class Attempts {
  /** The errors of those that are given up. */
  readonly givenUp = new Map<string, unknown>();
  /** Why the end of an attempt could not be found out. The claim must end. */
  trouble: { readonly error: unknown } | undefined;
  readonly #running = new Map<string, Promise<void>>();
  readonly #tasks = new Set<StartedTask>();
  #abortion: { readonly reason: unknown } | undefined;

  constructor(
    private readonly host: WorkflowHost,
    private readonly workflow: ClaimedWorkflow,
    private readonly journal: Journal,
    /** Whether a `@Recover` method is that of a workflow, which a step of its class must not take. */
    private readonly recoversWorkflow: (step: TaskMethod, error: unknown) => boolean,
    private readonly onEnd: () => void,
  ) {}

  get isIdle(): boolean {
    return this.#running.size === 0;
  }

  isRunning(name: string): boolean {
    return this.#running.has(name);
  }

  start(name: string, work: Work): void {
    const attempt = this.#attempt(name, work)
      .catch((error: unknown) => void (this.trouble ??= { error }))
      .then(() => {
        this.#running.delete(name);
        this.onEnd();
      });
    this.#running.set(name, attempt);
  }

  /** Resolves when every attempt has really ended. With a reason, it aborts them first. */
  async finish(abortion?: { reason: unknown }): Promise<void> {
    if (abortion) this.abort(abortion.reason);
    await Promise.all(this.#running.values());
    this.#abortion = undefined;
  }

  abort(reason: unknown): void {
    this.#abortion = { reason };
    for (const task of this.#tasks) task.cancel(reason);
  }

  /** Makes the workflow a dead letter, if it still needs the operation. */
  giveUp(name: string, error: unknown, change?: OperationRecord): void {
    const reset = { isGivenUp: true, spent: undefined, retryAt: undefined };
    this.journal.history.update(name, { ...change, ...reset });
    this.givenUp.set(name, error);
  }

  async #attempt(name: string, work: Work): Promise<void> {
    const { history } = this.journal;
    const { attempts = 0, spent = 0, failures = [] } = history.get(name);
    const attempt = spent + 1;
    const startedAt = Date.now();
    const counted = { attempts: attempts + 1 };
    const failed = (error: unknown): OperationRecord => {
      const failure = { attempt, startedAt, finishedAt: Date.now(), error: describeError(error) };
      // The entry is written again after each attempt, so only the last one keeps its stack.
      const earlier = failures.slice(1 - MAX_ATTEMPTS_KEPT).map(({ error: old, ...rest }) => ({
        ...rest,
        error: { name: old.name, message: old.message },
      }));
      return { ...counted, failures: [...earlier, failure] };
    };
    const succeed = (result: unknown, change: OperationRecord): void => {
      try {
        this.#note(name, Object.assign(work.keep(result), change));
      } catch (error) {
        this.giveUp(name, error, failed(error));
      }
    };

    const atomic = work.isAtomic
      ? new AtomicAttempt(this.host, this.workflow.claim, work.name, (result) => {
          const record = history.ended(name, work.keep(result).outcome!, counted);
          return { key: name, data: JSON.stringify(record) };
        })
      : undefined;
    const end = await this.#asTask(work, attempt, atomic ? () => atomic.run(work.run) : undefined);
    if (atomic?.mayHaveCommitted && (await this.#takeCommitted(name, work, atomic, end))) return;
    if (atomic?.fault) return this.giveUp(name, atomic.fault, failed(atomic.fault));
    if ('result' in end) return succeed(end.result, counted);

    const { error, task } = end;
    if (this.#abortion || causeChain(error).some((link) => link instanceof TaskAbandonedError))
      return;
    const hadNoRoom =
      (error instanceof TaskRejectedError && !task.worker) ||
      (work.storesJobs && isStoreFull(error));
    const postponement = hadNoRoom ? NO_ROOM_MILLIS : postponementOf(error);
    if (postponement !== undefined) return this.#retryAfter(name, postponement);
    if (error instanceof WorkflowUsageError) return this.giveUp(name, error, failed(error));

    const owner = work.call?.method.retry ? work.call.method : this.workflow.method.target;
    const refusal = work.codec && refusalIn(error, owner);
    if (refusal) {
      try {
        const thrown = storeRefusal(refusal, work.codec, owner);
        const outcome: OperationOutcome = {
          failure: 'refused',
          error: describeError(refusal),
          thrown,
        };
        return this.#note(name, { ...failed(error), outcome });
      } catch (unstorable) {
        if (!(unstorable instanceof UnstorableArgumentError)) throw unstorable;
        return this.giveUp(name, unstorable, failed(error));
      }
    }

    const { retrier } = this.host.runtime;
    const policy: RetryPolicy = work.call?.method.retry ?? this.workflow.retry;
    const delay = retrier.delayAfter({ name: work.name, policy, attempt, error, task });
    if (delay !== undefined)
      return this.#retryAfter(name, delay, { ...failed(error), spent: attempt });

    const { method, instance } = work.call ?? {};
    if (!method?.recoveryFor(error) || this.recoversWorkflow(method, error)) {
      return this.giveUp(name, error, failed(error));
    }
    // A task of its own, so that it runs after a timeout too.
    const recover = (): unknown => retrier.recover(method, instance!, work.args, error);
    const recovery = await this.#asTask({ ...work, call: undefined }, attempt, recover);
    if ('result' in recovery) succeed(recovery.result, failed(error));
    else if (!this.#abortion) this.giveUp(name, recovery.error, failed(recovery.error));
  }

  #note(name: string, change: OperationRecord): void {
    const { history } = this.journal;
    if (change.outcome) history.end(name, change.outcome, change);
    else history.update(name, change);
  }

  #retryAfter(name: string, delay: number, change?: OperationRecord): void {
    const retryAt = Math.floor(this.journal.age + withinACentury(delay));
    this.journal.history.update(name, { ...change, retryAt: delay > 0 ? retryAt : undefined });
  }

  /** Once its transaction has committed, an atomic step is done, whatever it does afterwards. */
  async #takeCommitted(
    name: string,
    work: Work,
    atomic: AtomicAttempt,
    end: TaskEnd,
  ): Promise<boolean> {
    let entry = atomic.committed;
    if (!entry) {
      // The answer to COMMIT may have been lost. This write waits until the database has decided.
      await this.journal.write([]);
      entry = (await this.journal.entries()).find(({ key }) => key === name);
    }
    const record = entry && (JSON.parse(entry.data!) as OperationRecord);
    if (!record?.outcome) return false;
    this.#note(name, record);
    if (atomic.fault) this.trouble ??= { error: atomic.fault };
    else if ('error' in end && atomic.committed && !this.#abortion) this.#report(work, end.error);
    return true;
  }

  /** It resolves only when the task's body has ended, so a step never overlaps itself. */
  async #asTask(work: Work, attempt: number, run = work.run): Promise<TaskEnd> {
    const { tasks, executors } = this.host.runtime;
    const { name, id, args, context, call } = work;
    const executor = (work.isReplaced ? undefined : call?.method.executor) ?? STEP_EXECUTOR;
    const isElsewhere = call && executors.find(executor)?.hasBackend;
    const timeout = work.timeout ?? call?.method.timeout;
    const options = { executor, name, args, context, timeout, attempt, details: { id } };
    const task = tasks.start(isElsewhere ? { ...call, isOneAttempt: true } : run, options);
    if (this.#abortion) task.cancel(this.#abortion.reason);
    this.#tasks.add(task);
    try {
      return { result: await task.result };
    } catch (error) {
      if (!task.hasEnded && !(await endsWithin(ABORT_GRACE_MILLIS, task.ended))) {
        // A timeout would otherwise be told of only when the step ends, which it may never do.
        if (!this.#abortion && !(error instanceof TaskAbandonedError)) this.#report(work, error);
        await task.ended;
      }
      // A step that has never looked at its signal cannot have returned early because of it.
      const isDone = this.#abortion && task.lateResult && !task.isSignalRead;
      return isDone ? { result: task.lateResult.value } : { error, task: task.view };
    } finally {
      this.#tasks.delete(task);
    }
  }

  #report({ name, id, args, context }: Work, error: unknown): void {
    this.host.runtime.errors.report(error, { name, id, args, executor: STEP_EXECUTOR }, context);
  }
}
