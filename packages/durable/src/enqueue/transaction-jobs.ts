import { batchesOf, MAX_BATCH_BYTES } from 'nestjs-async/internal';
import type { Transaction } from 'nestjs-async/transactions';
import type { NewJob } from 'nestjs-async/internal/engine';
import { ForeignTransactionError } from '../errors.js';
import { sizeOf } from './new-job.js';

/** Somewhere that a transaction can write jobs to: the engine, or an outbox. */
export interface TransactionTarget {
  joins(transaction: Transaction): Promise<boolean>;
  addIn(transaction: Transaction, jobs: readonly NewJob[]): Promise<void>;
}

/** Beyond this, the jobs are not kept in memory until the commit. */
const MAX_HELD_BYTES = 4 * MAX_BATCH_BYTES;

/**
 * The jobs of one transaction and its savepoints. They are written just before the commit, in the
 * order of their calls, so that any number of calls costs the transaction only a few statements.
 */
export class TransactionJobs {
  readonly #target: Promise<TransactionTarget | undefined>;
  #unwritten: { job: NewJob; scope: Transaction }[] = [];
  #bytes = 0;
  #lastWrite: Promise<void> = Promise.resolve();

  constructor(
    private readonly transaction: Transaction,
    scope: Transaction,
    targets: readonly TransactionTarget[],
  ) {
    this.#target = (async () => {
      for (const target of targets) if (await target.joins(scope)) return target;
      return undefined;
    })();
  }

  /** Rejects if the question could not be asked, as in a savepoint that had failed. */
  get isJoined(): Promise<unknown> {
    return this.#target;
  }

  /** @param scope the transaction itself, or the savepoint in which the call was made */
  async add(job: NewJob, scope: Transaction, owner: string): Promise<void> {
    if (this.#unwritten.push({ job, scope }) === 1) {
      this.transaction.beforeCommit(() => this.#write(), Number.MAX_SAFE_INTEGER);
    }
    this.#bytes += sizeOf(job);
    if (!(await this.#target)) throw new ForeignTransactionError(owner);
    // In a savepoint, its rollback would undo the earlier jobs too.
    if (this.#bytes > MAX_HELD_BYTES && scope === this.transaction) await this.#write();
  }

  /** In turn, as a connection takes one statement at a time. */
  #write(): Promise<void> {
    const kept = this.#unwritten.filter(({ scope }) => scope.status !== 'rolled-back');
    this.#unwritten = [];
    this.#bytes = 0;
    return (this.#lastWrite = this.#lastWrite.then(async () => {
      for (const batch of batchesOf(kept, ({ job }) => sizeOf(job))) {
        const jobs = batch.map(({ job }) => job);
        await (await this.#target)!.addIn(this.transaction, jobs);
      }
    }));
  }
}
