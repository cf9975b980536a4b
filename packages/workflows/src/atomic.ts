import { isDeepStrictEqual } from 'node:util';
import { LeaseLostError } from 'nestjs-async/internal';
import type { WorkflowHost } from 'nestjs-async/internal/durable';
import type { Claim, Entry } from 'nestjs-async/internal/engine';
import { watchTransactions, type TransactionWatcher } from 'nestjs-async/internal/transactions';
import type { Transaction } from 'nestjs-async/transactions';
import { WorkflowUsageError } from './errors.js';

/** After every listener and every job, so that the workflow's row is locked only for the COMMIT. */
const LAST = Infinity;

/** One attempt at an `atomic` step. Its record commits in the step's own transaction. */
export class AtomicAttempt {
  /** The record was written, so only the database knows whether a failure came before the commit. */
  mayHaveCommitted = false;
  committed: Entry | undefined;
  /** No retry can mend it. */
  fault: unknown;
  #result: unknown;
  #isInTransaction = false;

  constructor(
    private readonly host: WorkflowHost,
    private readonly claim: Claim,
    private readonly step: string,
    /** It throws if the result cannot be stored. */
    private readonly entryFor: (result: unknown) => Entry,
  ) {}

  async run(work: () => unknown): Promise<unknown> {
    const returned = await watchTransactions(() => this.#begin(), work);
    if (!this.committed) {
      this.#refuse(
        'has committed no known transaction. Do its work in the callback of one transaction, and ' +
          'make that known with trackTransactionsOf() or trackTransaction().',
      );
    }
    if (returned !== undefined && !isDeepStrictEqual(returned, this.#result)) {
      this.#refuse(
        "returns something else than its transaction's callback, whose value has been stored as " +
          'its result. Work the result out inside the callback.',
      );
    }
    return this.#result;
  }

  #begin(): TransactionWatcher | undefined {
    // One that begins meanwhile is a savepoint, a listener's, or apart from the step's on purpose.
    if (this.#isInTransaction) return undefined;
    if (this.mayHaveCommitted) {
      // After a COMMIT that has failed, the next attempt first finds out what became of it.
      if (!this.committed) throw new Error(`${this.step} has failed to commit.`);
      this.#refuse(
        'has begun a second transaction, which a crash would skip. Make that another step.',
      );
    }
    this.#isInTransaction = true;
    return {
      onResult: (transaction, result) =>
        transaction.beforeCommit(() => this.#record(transaction, result), LAST),
      onEnd: () => (this.#isInTransaction = false),
    };
  }

  async #record(transaction: Transaction, result: unknown): Promise<void> {
    const { claim } = this;
    let entry: Entry;
    try {
      entry = this.entryFor(result);
    } catch (error) {
      throw (this.fault = error);
    }
    const answer = await this.host.engine.workflows.checkpointIn!(transaction, {
      claim,
      entries: [entry],
    });
    if (answer === 'lost') throw new LeaseLostError(this.step);
    if (answer === 'foreign') {
      this.#refuse(
        'its transaction is not on the database of DurableModule, and was rolled back. Use that ' +
          'database, or remove atomic and make the step safe to repeat.',
      );
    }
    this.mayHaveCommitted = true;
    this.#result = result;
    transaction.afterCompletion((outcome) => {
      if (outcome === 'committed') this.committed = entry;
    }, -LAST);
  }

  #refuse(problem: string): never {
    throw (this.fault = new WorkflowUsageError(`${this.step} is atomic, but ${problem}`));
  }
}
