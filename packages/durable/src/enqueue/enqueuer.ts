import { TaskAbandonedError, type TaskInfo } from 'nestjs-async';
import type { AsyncRuntime, ContextSnapshot } from 'nestjs-async/extension';
import { Batcher, retryOutages } from 'nestjs-async/internal';
import { currentTransaction, NoTransactionError } from 'nestjs-async/transactions';
import type { Transaction } from 'nestjs-async/transactions';
import type { DurableMethod } from '../durable-methods.js';
import type { JobEngine } from 'nestjs-async/internal/engine';
import { dependsOnEarlierCalls, type NewJob } from 'nestjs-async/internal/engine';
import type { Relay } from '../outbox/relay.js';
import { CallingJob } from './calling-job.js';
import { describeCall, jobId, sizeOf } from './new-job.js';
import { TransactionJobs } from './transaction-jobs.js';

interface Call {
  readonly job: NewJob;
  readonly task: TaskInfo;
  readonly context: ContextSnapshot;
}

/** Turns a call into a stored job, inside the caller's transaction if there is one. */
export class Enqueuer {
  readonly #inTransactions = new WeakMap<Transaction, TransactionJobs>();
  readonly #unstored = new Set<Call>();
  // Apart, so that a job with no key never waits for the lock or the turn of one that has.
  readonly #plain: Batcher<NewJob, string>;
  readonly #keyed: Batcher<NewJob, string>;
  readonly #callingJob = new CallingJob();
  #isClosed = false;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly engine: JobEngine,
    private readonly outbox: Relay<unknown> | undefined,
  ) {
    const isOutage = (error: unknown): boolean => (outbox ?? engine).isOutage(error);
    // After a failover, the second try has a new connection. Adding a job twice stores it once.
    const write = (jobs: readonly NewJob[]): Promise<string[]> =>
      retryOutages(() => engine.add(jobs), isOutage, 2);
    this.#plain = new Batcher({ write, isOutage, sizeOf });
    this.#keyed = new Batcher({
      async write(jobs) {
        // A job with the same key that has been committed must come first.
        await outbox?.flush();
        return write(jobs);
      },
      isOutage,
      sizeOf,
    });
  }

  /**
   * Reads the arguments and joins the transaction before its first `await`, as the caller may not wait.
   *
   * @returns the id of the job
   */
  async enqueue(method: DurableMethod, args: readonly unknown[]): Promise<string> {
    const transaction = currentTransaction();
    if (transaction?.isOpen) {
      const write = this.#enqueueIn(transaction, method, args);
      transaction.join(write);
      return write;
    }
    const call = this.#read(method, args, false);
    if (transaction) await requireCommit(transaction, call.task.name);
    return this.#store(call);
  }

  /** Only an application with a dedupe key pays for carrying a job's id into tasks. */
  prepareFor({ dedupeKey }: DurableMethod): void {
    const { contexts } = this.runtime;
    if (dedupeKey && !contexts.names.includes(this.#callingJob.name))
      contexts.add(this.#callingJob);
  }

  /** Reports the calls that are not stored yet, each with its arguments. */
  abandon(reason: string): void {
    for (const { task, context } of this.#unstored) {
      this.runtime.errors.report(new TaskAbandonedError(task.name, false, reason), task, context);
    }
    this.#unstored.clear();
  }

  close(): void {
    this.#isClosed = true;
  }

  async #enqueueIn(
    scope: Transaction,
    method: DurableMethod,
    args: readonly unknown[],
  ): Promise<string> {
    const call = this.#read(method, args, true);
    if (method.enqueue === 'after-commit') this.#storeAfterCommit(scope, call);
    else await this.#jobsOf(scope).add(call.job, scope, call.task.name);
    return call.job.id;
  }

  #jobsOf(scope: Transaction): TransactionJobs {
    const { outermost } = scope;
    let jobs = this.#inTransactions.get(outermost);
    if (!jobs) {
      const targets = this.outbox ? [this.engine, this.outbox] : [this.engine];
      jobs = new TransactionJobs(outermost, scope, targets);
      this.#inTransactions.set(outermost, jobs);
      jobs.isJoined.catch(() => this.#inTransactions.delete(outermost));
    }
    return jobs;
  }

  /** The call cannot wait for this write: its caller is what the commit is waiting for. */
  #storeAfterCommit(transaction: Transaction, call: Call): void {
    const { errors, pending } = this.runtime;
    const report = (error: unknown): void => errors.report(error, call.task, call.context);
    transaction.afterCompletion(
      (outcome) =>
        outcome === 'committed' && pending.track(call.task.name, this.#store(call).catch(report)),
    );
  }

  async #store(call: Call): Promise<string> {
    const { job, task } = call;
    if (this.#isClosed) {
      throw new Error(`${task.name} was not stored: the application has shut down.`);
    }
    this.#unstored.add(call);
    try {
      return await (dependsOnEarlierCalls(job) ? this.#keyed : this.#plain).add(job);
    } finally {
      this.#unstored.delete(call);
    }
  }

  #read(method: DurableMethod, args: readonly unknown[], isAnnounced: boolean): Call {
    const { contexts } = this.runtime;
    const context = contexts.capture();
    const described = describeCall(method, args, contexts.serialize(context, 'storage'));
    const job: NewJob = Object.assign(
      described,
      { id: jobId() },
      described.keys && { isAnnounced, parent: this.#callingJob.capture() },
    );
    return {
      job,
      context,
      task: { name: method.target.name, executor: undefined, args, id: job.id },
    };
  }
}

/** For a call from code that has outlived its transaction. */
async function requireCommit(transaction: Transaction, method: string): Promise<void> {
  if (transaction.status === 'active') await new Promise((end) => transaction.afterCompletion(end));
  if (transaction.status === 'committed') return;
  throw new NoTransactionError(
    `${method} was called in a transaction that had rolled back, so it stored no job.`,
  );
}
