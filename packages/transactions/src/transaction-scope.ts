import { logError } from 'nestjs-async/internal';
import type { HandleInfo } from './handles.js';
import { HookList } from './hook-list.js';
import { NoTransactionError, UnexpectedRollbackError } from './transaction.js';
import type { Transaction, TransactionOutcome, TransactionSql } from './transaction.js';

/** How many times in a row before-commit work may bring on more of it. */
const MAX_ROUNDS = 100;

/** One transaction or savepoint. A savepoint keeps its callbacks in its transaction's lists. */
export class TransactionScope implements Transaction {
  readonly connection: unknown;
  /** `'closing'` lasts from the end of the work until the database has answered. */
  #state: 'open' | 'closing' | TransactionOutcome = 'open';
  readonly #root: TransactionScope;
  readonly #sql: TransactionSql | undefined;
  readonly #mysql: TransactionSql | undefined;
  readonly utcOffset: (date: Date) => number;
  readonly #beforeCommit: HookList;
  readonly #afterCompletion: HookList;
  readonly #writes = new Set<Promise<void>>();
  #failedWrite: { error: unknown } | undefined;

  /** @param parent the scope that this one is a savepoint of */
  constructor(
    readonly handle: unknown,
    { connection, sql, mysql, utcOffset = (date) => -date.getTimezoneOffset() }: HandleInfo,
    readonly parent: TransactionScope | undefined,
  ) {
    this.connection = connection;
    this.#root = parent ? parent.#root : this;
    this.#sql = parent ? parent.#sql : sql;
    this.#mysql = parent ? parent.#mysql : mysql;
    this.utcOffset = utcOffset;
    this.#beforeCommit = parent ? parent.#beforeCommit : new HookList();
    this.#afterCompletion = parent ? parent.#afterCompletion : new HookList();
  }

  get status(): Transaction['status'] {
    if (this.#state === 'rolled-back') return this.#state;
    return this.parent?.status ?? (this.#state === 'committed' ? this.#state : 'active');
  }

  get isOpen(): boolean {
    if (!this.parent) return this.#state === 'open';
    return (this.#state === 'open' || this.#state === 'committed') && this.parent.isOpen;
  }

  /** What a released savepoint leaves behind belongs to the scope around it. */
  get owner(): TransactionScope {
    return this.parent && this.#state === 'committed' ? this.parent.owner : this;
  }

  get sql(): TransactionSql | undefined {
    return this.#whileOpen(this.#sql);
  }

  get mysql(): TransactionSql | undefined {
    return this.#whileOpen(this.#mysql);
  }

  #whileOpen(sql: TransactionSql | undefined): TransactionSql | undefined {
    if (!sql || !this.isOpen) return undefined;
    return {
      query: async <Row>(text: string, values?: readonly unknown[]) => {
        // By now the connection may be serving somebody else's transaction.
        this.#requireOpen('run SQL in');
        return sql.query<Row>(text, values);
      },
    };
  }

  join(write: Promise<unknown>): void {
    this.#requireOpen('add a write to');
    const { owner } = this;
    const settled: Promise<void> = write
      .catch((error: unknown) => (owner.#failedWrite ??= { error }))
      .then(() => void owner.#writes.delete(settled));
    owner.#writes.add(settled);
  }

  beforeCommit(callback: () => unknown, order?: number): void {
    this.#requireOpen('add a before-commit callback to');
    this.#beforeCommit.add(() => this.status === 'active' && callback(), order);
  }

  afterCompletion(callback: (outcome: TransactionOutcome) => unknown, order?: number): void {
    const run = async (): Promise<void> => {
      try {
        await callback(this.status as TransactionOutcome);
      } catch (error) {
        logError('An afterCompletion callback failed', error);
      }
    };
    if (this.#root.status === 'active') this.#afterCompletion.add(run, order);
    else void run();
  }

  /** Runs the callback of the transaction. If it resolves, the ORM may commit. */
  async perform<Result>(work: () => Result): Promise<Awaited<Result>> {
    try {
      const result = await work();
      await (this.parent ? this.#finishWrites() : this.#prepareCommit());
      return result;
    } catch (error) {
      // A write that came after the ROLLBACK would be kept.
      await this.writesSettled();
      throw error;
    } finally {
      if (this.#state === 'open') this.#state = 'closing';
    }
  }

  async writesSettled(): Promise<void> {
    while (this.#writes.size > 0) await Promise.all(this.#writes);
  }

  /**
   * The callbacks of a savepoint wait for the outermost end even if it was rolled back: until then
   * the transaction holds locks, and on PGlite the only connection, that they may need.
   */
  async complete(outcome: TransactionOutcome): Promise<void> {
    this.#state = outcome;
    if (!this.parent) await this.#afterCompletion.run();
  }

  async #finishWrites(): Promise<void> {
    await this.writesSettled();
    if (this.#failedWrite) throw this.#failedWrite.error;
  }

  async #prepareCommit(): Promise<void> {
    for (let round = 0; round < MAX_ROUNDS; round++) {
      await this.#finishWrites();
      if (!this.#beforeCommit.isEmpty) {
        await this.#beforeCommit.run();
        continue;
      }
      await this.#checkNotAborted();
      if (this.#beforeCommit.isEmpty && this.#writes.size === 0 && !this.#failedWrite) {
        this.#state = 'closing';
        return;
      }
    }
    throw new UnexpectedRollbackError(
      `The transaction was rolled back after ${MAX_ROUNDS} rounds of before-commit listeners. ` +
        'Look for one that publishes the event that it listens to.',
    );
  }

  /** After an SQL error PostgreSQL answers COMMIT with ROLLBACK, which ORMs report as success. */
  async #checkNotAborted(): Promise<void> {
    try {
      await this.#sql?.query('SELECT 1');
    } catch (cause) {
      throw new UnexpectedRollbackError(
        'The transaction cannot commit and was rolled back. If the application caught an SQL ' +
          'error in it, rethrow that error or run the statement in a savepoint.',
        { cause },
      );
    }
  }

  #requireOpen(action: string): void {
    if (this.isOpen) return;
    throw new NoTransactionError(
      `Cannot ${action} a transaction that has ended. Await this work inside the transaction.`,
    );
  }
}
