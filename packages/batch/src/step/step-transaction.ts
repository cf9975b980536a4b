import { AsyncConfigurationError } from 'nestjs-async';
import { causeChain } from 'nestjs-async/internal/codec';
import { codeOf, isOutage, PoolUsedUpError } from 'nestjs-async/internal/sql';
import type { Database, Queryable } from 'nestjs-async/internal/sql';
import { currentTransaction, trackTransaction } from 'nestjs-async/transactions';
import type { BeginTransaction } from '../batch-options.js';
import type { StepStore } from '../repository/step-store.js';
import { OrmTransaction, TransactionNotBegunError } from './orm-transaction.js';

/** How often a transaction is opened again for a reason that is not the user's work. */
const MAX_REOPENINGS = 20;

export interface TransactionParts {
  readonly database: Database;
  /** The application's ORM, if it opens the transactions. */
  readonly begin: BeginTransaction | undefined;
  readonly store: StepStore;
  /** Aborted when even this transaction is not to be finished. */
  readonly signal: AbortSignal;
  /** The step's number of commits once this one is made. */
  readonly commits: number;
  readonly work: ((tx: unknown) => unknown) | undefined;
  /** Writes our records. It returns `false` if the step is no longer ours. */
  readonly save: (sql: Queryable) => Promise<boolean>;
}

/** A transaction that begins by checking that the step is still ours. */
interface CheckedTransaction {
  run(work: (tx: unknown) => Promise<unknown>): Promise<unknown>;
  /** Call it first in `work`. It gives the result of the check. */
  enter(sql: Queryable): boolean | Promise<boolean>;
}

/** On our own connection, the check shares the round trip of BEGIN. */
function ownTransaction({ database, store, signal }: TransactionParts): CheckedTransaction {
  let isOwner = false;
  const options = { signal, condition: store.isOwnerSql };
  return {
    run: (work) =>
      database.userTransaction((tx, holds) => {
        isOwner = holds;
        return work(tx);
      }, options),
    enter: () => isOwner,
  };
}

function isSerializationFailure(error: unknown): boolean {
  return causeChain(error).some((link) => codeOf(link) === '40001');
}

/** An outage or a lock on our table has held up the opening. A full pool is the user's to mend. */
function hasNotBegun(error: unknown): boolean {
  if (error instanceof PoolUsedUpError) return false;
  return isOutage(error) || error instanceof TransactionNotBegunError;
}

/** Commits the user's work together with its checkpoint, once, however often it is attempted. */
export class StepTransaction {
  #phase: 'opening' | 'working' | 'saving' | 'committing' = 'opening';
  /** A COMMIT has failed, and we have not learnt whether only its answer was lost. */
  #isUncertain = false;

  constructor(private readonly parts: TransactionParts) {}

  /**
   * Whether the items may be to blame for the last failure. What fails at the commit is a deferred
   * constraint or a before-commit listener.
   */
  get isWorkToBlame(): boolean {
    const isUsers = this.#phase === 'working' || this.#phase === 'committing';
    return isUsers && !this.#isUncertain && this.parts.work !== undefined;
  }

  /** @returns `false` if the step is no longer ours */
  async attempt(): Promise<boolean> {
    for (let reopenings = 0; ; reopenings++) {
      try {
        return (await this.#hasCommitted()) || (await this.#run());
      } catch (error) {
        if (error instanceof NotOwner) return false;
        // Under SERIALIZABLE, our own statements can make two jobs conflict.
        const isConflict = this.#phase !== 'working' && isSerializationFailure(error);
        const canReopen = isConflict || (this.#phase === 'opening' && hasNotBegun(error));
        if (!canReopen || reopenings === MAX_REOPENINGS) throw error;
        this.parts.signal.throwIfAborted();
      }
    }
  }

  async #run(): Promise<true> {
    const { database, begin, store, work, save } = this.parts;
    const transaction = begin
      ? new OrmTransaction(database, begin, store.isOwnerSql)
      : ownTransaction(this.parts);
    const open: BeginTransaction = async (run) => {
      try {
        await transaction.run(run);
      } catch (error) {
        // Asked in here, so that listeners hear of a commit whose answer was lost as a commit.
        this.#isUncertain = this.#phase === 'committing';
        if (!(await this.#hasCommitted().catch(() => false))) throw error;
      }
    };

    this.#phase = 'opening';
    await trackTransaction(open, async (tx: unknown) => {
      const sql = sqlOfTransaction();
      if (!(await transaction.enter(sql))) throw new NotOwner();
      this.#phase = 'working';
      await work?.(tx);
      this.#phase = 'saving';
      if (!(await save(sql))) throw new NotOwner();
      this.#phase = 'committing';
    });
    return true;
  }

  async #hasCommitted(): Promise<boolean> {
    if (!this.#isUncertain) return false;
    const commits = await this.parts.store.commits();
    this.#isUncertain = false;
    return commits === this.parts.commits;
  }
}

/** Rolls the transaction back. */
class NotOwner extends Error {}

function sqlOfTransaction(): Queryable {
  const sql = currentTransaction()?.sql;
  if (sql) return sql;
  throw new AsyncConfigurationError(
    'BatchModule.transaction must hand its callback a PostgreSQL transaction of a supported ' +
      'ORM, as in (run) => dataSource.transaction(run).',
  );
}
