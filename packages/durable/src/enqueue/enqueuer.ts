import { TaskAbandonedError, type TaskInfo } from 'nestjs-async';
import type { AsyncRuntime, ContextSnapshot } from 'nestjs-async/extension';
import { Batcher, holdsUpJob, retryOutages } from 'nestjs-async/internal';
import { dependenciesOf, type JobEngine, type NewJob } from 'nestjs-async/internal/engine';
import { tenantTagOf, type TakenId } from 'nestjs-async/internal/engine';
import { currentTransaction, type Transaction } from 'nestjs-async/transactions';
import { hasName, type DurableMethod } from '../durable-methods.js';
import type { DurableSettings } from '../durable-options.js';
import type { Relay } from '../outbox/relay.js';
import type { JobDraft } from '../stored-call.js';
import type { PreparedJob } from '../workflows/seam.js';
import { CallingJob } from './calling-job.js';
import { takeCallOptions } from './job-options.js';
import { newJob, sizeOf } from './new-job.js';
import { wantedResults, type Receipt, type ResultSource } from './receipt.js';
import { takenIdError } from './taken-id.js';
import { requireCommit, type TransactionWriter } from './transaction-writer.js';

interface Call extends Receipt {
  id: string;
  afterCommit?: Promise<unknown>;
  /** Set if another's job has the id that the call has chosen. */
  taken?: TakenId;
  readonly job: JobDraft;
  readonly args: readonly unknown[];
  readonly context: ContextSnapshot;
}

/** Apart, so that a job with no key never waits for the outbox, or for the lock of one that has. */
type Writes = Record<'plain' | 'keyed', Batcher<Call, string>>;

export interface EnqueuerParts {
  readonly runtime: AsyncRuntime;
  readonly settings: DurableSettings;
  readonly engine: JobEngine;
  readonly outbox: Relay | undefined;
  readonly transactions: TransactionWriter;
  readonly results: ResultSource;
}

/** Turns a call into a stored job, inside the caller's transaction if there is one. */
export class Enqueuer {
  readonly #unstored = new Set<Call>();
  // Apart, since a full store refuses a write unless all of its calls may use the reserve.
  readonly #fromJobs: Writes;
  readonly #fromOthers: Writes;
  readonly #callingJob = new CallingJob();
  #carriesCallingJob = false;
  #isClosed = false;

  constructor(private readonly parts: EnqueuerParts) {
    const { engine, outbox, settings } = parts;
    if (settings.tenant) this.#carryCallingJob();
    const isOutage = (error: unknown): boolean => engine.isOutage(error);
    const write = (calls: readonly Call[]): Promise<string[]> => {
      const jobs = calls.map(toWrite);
      const onTaken = (taken: TakenId): void => {
        for (const call of calls) if (isRefused(call, taken)) call.taken = taken;
      };
      // After a failover, the second try has a new connection. Adding a job twice stores it once.
      return retryOutages(() => engine.writer.add(jobs, onTaken), isOutage, 2);
    };
    const options = { write, isOutage, sizeOf: ({ job }: Call) => sizeOf(job) };
    // A job with the same key that has been committed must come first.
    const writeKeyed = async (calls: readonly Call[]): Promise<string[]> => {
      const keys = calls.flatMap(({ job }) => dependenciesOf(job));
      await outbox?.catchUp(keys, { addsJobs: true });
      return write(calls);
    };
    const writes = (): Writes => ({
      plain: new Batcher(options),
      keyed: new Batcher({ ...options, write: writeKeyed }),
    });
    this.#fromJobs = writes();
    this.#fromOthers = writes();
  }

  /**
   * Reads the arguments and joins the transaction before its first `await`, as the caller may not wait.
   *
   * @param tick of the method's own `@Scheduled`, if that has made the call
   */
  async enqueue(method: DurableMethod, args: readonly unknown[], tick?: Date): Promise<Receipt> {
    const transaction = currentTransaction();
    if (transaction?.isOpen) {
      const write = this.#enqueueIn(transaction, method, args, tick);
      transaction.join(write);
      return write;
    }
    const call = this.#read(method, args, undefined, tick);
    if (transaction) await requireCommit(transaction, method.target.name);
    try {
      call.id = await this.#store(call);
      return call;
    } finally {
      this.#unstored.delete(call);
    }
  }

  /** Reads a call that a workflow makes. The workflow gives it an id, and decides when it is stored. */
  prepare(method: DurableMethod, args: readonly unknown[]): PreparedJob {
    const scope = currentTransaction();
    const read = this.#read(method, args, scope?.isOpen ? scope : undefined);
    const store = async (change: Pick<NewJob, 'id' | 'parent'>): Promise<string> => {
      const call = { ...read, id: change.id, job: { ...read.job, ...change, usesReserve: true } };
      if (scope?.isOpen) {
        const write = this.parts.transactions.addJob(scope, method.target.name, call.job, args);
        scope.join(write);
        return write.then(() => call.id);
      }
      if (scope) await requireCommit(scope, method.target.name);
      // If it is not stored, the workflow makes the call again, so there is no loss to report.
      const stored = this.#store(call);
      this.#unstored.delete(call);
      return stored;
    };
    return { method, job: read.job, store };
  }

  prepareFor({ dedupeKey }: DurableMethod): void {
    if (dedupeKey) this.#carryCallingJob();
  }

  /** Reports the calls that are not stored yet, each with its arguments. */
  abandon(reason: string): void {
    for (const call of this.#unstored) {
      this.#report(new TaskAbandonedError(call.method.target.name, false, reason), call);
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
    tick: Date | undefined,
  ): Promise<Receipt> {
    const call = this.#read(method, args, scope, tick);
    if (method.enqueue === 'after-commit') this.#storeAfterCommit(scope, call);
    else await this.parts.transactions.addJob(scope, method.target.name, call.job, args);
    return call;
  }

  /** The call cannot wait for this write: its caller is what the commit is waiting for. */
  #storeAfterCommit(transaction: Transaction, call: Call): void {
    const { name } = call.method.target;
    const isUnwritten = this.parts.transactions.deferJob(transaction, name, call.job, call.args);
    transaction.afterCompletion((outcome) => {
      if (outcome !== 'committed' || !isUnwritten()) return;
      call.afterCommit = this.#store(call).finally(() => this.#unstored.delete(call));
      const stored = call.afterCommit.catch((error: unknown) => this.#report(error, call));
      return this.parts.runtime.pending.track(name, stored);
    });
  }

  #store(call: Call): Promise<string> {
    if (this.#isClosed) {
      const { name } = call.method.target;
      return Promise.reject(new Error(`${name} was not stored: the application has shut down.`));
    }
    this.#unstored.add(call);
    const { plain, keyed } = call.job.usesReserve ? this.#fromJobs : this.#fromOthers;
    const stored = (dependenciesOf(call.job).length > 0 ? keyed : plain).add(call);
    if (!call.job.isChosenId) return stored;
    return stored.then((id) => {
      if (!call.taken) return id;
      throw takenIdError(call.taken);
    });
  }

  #read(
    method: DurableMethod,
    args: readonly unknown[],
    transaction?: Transaction,
    tick?: Date,
  ): Call {
    const { runtime, settings, results } = this.parts;
    const given = takeCallOptions(method);
    const context = runtime.contexts.capture();
    const job = newJob(method, args, context, settings.tenant?.(), given);
    if (tick) job.scheduledFor = tick.getTime();
    if (holdsUpJob()) job.usesReserve = true;
    if (job.keys) {
      if (transaction ?? job.isChosenId) job.isAnnounced = true;
      if (job.keys.dedupe) {
        this.#carryCallingJob();
        job.caller = this.#callingJob.capture()?.id;
      }
    }
    return { id: job.id, method, job, args, context, transaction, results };
  }

  /** Only an application with tenants or a dedupe key pays for carrying the job into tasks. */
  #carryCallingJob(): void {
    if (!this.#carriesCallingJob) this.parts.runtime.contexts.add(this.#callingJob);
    this.#carriesCallingJob = true;
  }

  #report(error: unknown, { method, args, id, context }: Call): void {
    const task: TaskInfo = { name: method.target.name, executor: undefined, args, id };
    this.parts.runtime.errors.report(error, task, context);
  }
}

function isRefused({ job, method }: Call, { id, name, holder, tenant }: TakenId): boolean {
  if (job.id !== id || job.name !== name) return false;
  return tenant ? tenantTagOf(job.tags) === tenant : !hasName(method, holder);
}

function toWrite({ job, args }: Call): NewJob {
  if (wantedResults.has(args)) job.isWatched = true;
  return job;
}
