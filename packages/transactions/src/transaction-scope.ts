import { logError } from 'nestjs-async/internal';
import { commitCheckFor, type CommitCheck } from './commit-check.js';
import { HookList } from './hook-list.js';
import type { HandleDescription } from './transaction-adapter.js';
import { NoTransactionError, UnexpectedRollbackError } from './transaction.js';
import type { Transaction, TransactionOutcome } from './transaction.js';
import type { TransactionSql, TransactionSqlOptions } from './transaction.js';

/** How many times in a row before-commit work may bring on more of it. */
const MAX_ROUNDS = 100;

/** What a transaction and its savepoints have in common. */
class Shared {
  readonly beforeCommit = new HookList();
  readonly lastWrites = new HookList();
  readonly afterCompletion = new HookList();
  readonly writes = new Set<Promise<void>>();
  readonly failedWrites: { scope: Transaction; error: unknown }[] = [];
  check: CommitCheck | undefined;
  /** Whether the application has asked for the tracking, and its code has run in the scope. */
  isAsked = false;
  /** Whether a listener, a job or a callback depends on the outcome. */
  hasDependents = false;
  /** Of the statements that went through `sql` and `mysql`. */
  readonly statements = { sent: 0, succeeded: 0 };
}

/** One transaction or savepoint. */
export class TransactionScope implements Transaction {
  readonly outermost: TransactionScope;
  /** The call that has the last word on the outcome. Absent if the transaction has no callback. */
  runner: object | undefined;
  /** Whether all that comes before COMMIT has succeeded. */
  mayCommit = false;
  /** `'closing'` lasts from the end of the work until the database has answered. */
  #state: 'open' | 'closing' | TransactionOutcome = 'open';
  #willRollBack = false;
  #preparation: Promise<void> | undefined;
  /** Only in the outermost scope, and not before it is needed: most transactions never need it. */
  #sharedIfAny: Shared | undefined;
  /** The open savepoints directly inside this scope. */
  #savepoints: TransactionScope[] = [];

  /**
   * @param parent the scope that this one is a savepoint of
   * @param serial greater than that of every earlier scope
   */
  constructor(
    public handle: unknown,
    public description: HandleDescription,
    readonly parent: TransactionScope | undefined,
    readonly serial: number,
  ) {
    this.outermost = parent?.outermost ?? this;
    if (parent) parent.#savepoints.push(this);
  }

  get #shared(): Shared {
    return (this.outermost.#sharedIfAny ??= new Shared());
  }

  get status(): Transaction['status'] {
    if (this.#state === 'rolled-back') return this.#state;
    return this.parent?.status ?? (this.#state === 'committed' ? this.#state : 'active');
  }

  get isOpen(): boolean {
    if (!this.parent) return this.#state === 'open';
    return (this.#state === 'open' || this.#state === 'committed') && this.parent.isOpen;
  }

  get hasCallback(): boolean {
    return this.runner !== undefined;
  }

  /** If not, the ORM ends the transaction as if we were not there: we send and throw nothing. */
  get isWatched(): boolean {
    const shared = this.outermost.#sharedIfAny;
    return !!shared && (shared.isAsked || shared.hasDependents);
  }

  get hasEnded(): boolean {
    return this.#state === 'committed' || this.status !== 'active';
  }

  /** What a released savepoint leaves behind belongs to the scope around it. */
  get #owner(): TransactionScope {
    return this.parent && this.#state === 'committed' ? this.parent.#owner : this;
  }

  /** The scope that new work belongs to. A savepoint with no callback holds all until it closes. */
  get current(): TransactionScope {
    const owner = this.#owner;
    return (
      owner.#savepoints.findLast((each) => !each.hasCallback && each.#state === 'open')?.current ??
      owner
    );
  }

  contains(scope: TransactionScope | undefined): boolean {
    return scope !== undefined && (scope === this || this.contains(scope.parent));
  }

  get sql(): TransactionSql | undefined {
    return this.#rawSql('sql');
  }

  get mysql(): TransactionSql | undefined {
    return this.#rawSql('mysql');
  }

  utcOffset(date: Date): number {
    return this.outermost.description.utcOffset?.(date) ?? 0 - date.getTimezoneOffset();
  }

  join(write: Promise<unknown>): void {
    this.#depend('add a write to');
    const { writes, failedWrites } = this.#shared;
    const settled: Promise<void> = write
      .catch((error: unknown) => failedWrites.push({ scope: this, error }))
      .then(() => void writes.delete(settled));
    writes.add(settled);
  }

  beforeCommit(callback: () => unknown, order?: number): void {
    this.#depend('add a before-commit callback to');
    this.#shared.beforeCommit.add(() => this.status === 'active' && callback(), order);
  }

  writeAtCommit(write: () => unknown): void {
    this.#depend('add a write to');
    this.#shared.lastWrites.add(() => this.status === 'active' && write());
  }

  afterCompletion(callback: (outcome: TransactionOutcome) => unknown, order?: number): void {
    const run = async (): Promise<void> => {
      try {
        await callback(this.status as TransactionOutcome);
      } catch (error) {
        logError('An afterCompletion callback failed', error);
      }
    };
    this.#shared.hasDependents = true;
    if (this.outermost.hasEnded) void run();
    else this.#shared.afterCompletion.add(run, order);
  }

  /**
   * Has the transaction checked even if nothing comes to depend on it. Call it before code runs in
   * the scope, and await its promise if there is one.
   */
  enter(): Promise<unknown> | undefined {
    const { ready } = this.outermost.description;
    const isAtStart = !this.isWatched && this.hasCallback && !this.parent;
    this.#shared.isAsked = true;
    const starting = isAtStart ? this.#check?.start?.() : undefined;
    return starting ? Promise.all([starting, ready]) : ready;
  }

  get #check(): CommitCheck | undefined {
    return (this.#shared.check ??= commitCheckFor(this.outermost.description));
  }

  get hasWrites(): boolean {
    return this.isWatched && this.#shared.writes.size > 0;
  }

  async writesSettled(): Promise<void> {
    while (this.hasWrites) await Promise.all(this.#shared.writes);
  }

  /** Does all that comes before COMMIT or RELEASE, once. If it resolves, the ORM may send that. */
  prepare(): Promise<void> {
    return (this.#preparation ??= this.#prepare());
  }

  /** Finishes the joined writes and, in the outermost scope, runs the before-commit callbacks. */
  async drain(): Promise<void> {
    const { beforeCommit } = this.#shared;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      if (this.description.flush) await this.description.flush();
      if (this.hasWrites) await this.writesSettled();
      const failed = this.#failedWrite();
      if (failed) throw failed.error;
      if (this.parent || beforeCommit.isEmpty) return;
      await this.#check?.beforeCallbacks?.();
      await this.#runInside(beforeCommit);
    }
    throw new UnexpectedRollbackError(
      `The transaction was rolled back after ${MAX_ROUNDS} rounds of before-commit listeners. ` +
        'Look for one that publishes the event that it listens to.',
    );
  }

  get willRollBack(): boolean {
    return this.#willRollBack;
  }

  /** From now on the outcome is a rollback, whatever the ORM reports. */
  markForRollback(): void {
    this.#willRollBack = true;
  }

  /** Lets no more work join. */
  close(): void {
    if (this.#state === 'open') this.#state = 'closing';
  }

  /** The first report of the outcome counts. */
  end(outcome: TransactionOutcome): void {
    if (this.#state !== 'open' && this.#state !== 'closing') return;
    this.#state = this.#willRollBack ? 'rolled-back' : outcome;
    const { parent } = this;
    if (parent) parent.#savepoints = parent.#savepoints.filter((each) => each !== this);
  }

  /**
   * The callbacks of a savepoint wait for the outermost end even if it was rolled back: until then
   * the transaction holds locks, and on PGlite the only connection, that they may need.
   */
  async runAfterCompletion(): Promise<void> {
    if (!this.parent) await this.#shared.afterCompletion.run();
  }

  async #prepare(): Promise<void> {
    const { beforeCommit, lastWrites } = this.#shared;
    const hasHooks = (): boolean => !this.parent && !(beforeCommit.isEmpty && lastWrites.isEmpty);
    const hasMore = (): boolean => this.hasWrites || !!this.#failedWrite() || hasHooks();
    while (this.isOpen && !this.#willRollBack) {
      await this.drain();
      if (!this.parent && this.isWatched) {
        const hasJustWritten = !lastWrites.isEmpty && (await this.#writeLast());
        if (!hasMore()) await this.#verify(hasJustWritten);
      }
      // Work that nobody awaits may have added more while the database answered.
      if (!hasMore()) this.close();
    }
  }

  /** Resolves to whether the last writes sent a statement, and all that they sent succeeded. */
  async #writeLast(): Promise<boolean> {
    const { lastWrites, statements } = this.#shared;
    const before = { ...statements };
    await this.#runInside(lastWrites);
    const sent = statements.sent - before.sent;
    return sent > 0 && statements.succeeded - before.succeeded === sent;
  }

  #runInside(hooks: HookList): Promise<void> {
    return hooks.run().catch((error: unknown) => {
      throw this.#check?.explain?.(error) ?? error;
    });
  }

  async #verify(hasJustWritten: boolean): Promise<void> {
    try {
      await this.#check?.verify(hasJustWritten);
    } catch (error) {
      // On MySQL the cause may be a migration's DDL, which commits. That must not fail because of us.
      if (this.#shared.hasDependents || !this.description.mysql) throw error;
      this.markForRollback();
      this.close();
    }
  }

  /** A write that failed in this scope, or in a savepoint inside it that was not rolled back. */
  #failedWrite(): { error: unknown } | undefined {
    return this.#shared.failedWrites.find(
      ({ scope }) => scope.status === 'active' && this.contains(scope as TransactionScope),
    );
  }

  #rawSql(dialect: 'sql' | 'mysql'): TransactionSql | undefined {
    // A savepoint uses its own handle: postgres.js fails the scope whose handle has seen an error.
    const find = (): TransactionSql | undefined =>
      this.#owner.description[dialect] ?? this.outermost.description[dialect];
    if (!this.isOpen || !find()) return undefined;
    return {
      query: async <Row>(
        text: string,
        values?: readonly unknown[],
        options?: TransactionSqlOptions,
      ) => {
        const send = async (): Promise<{ rows: Row[] }> => {
          // By now the connection may be serving somebody else's transaction.
          this.#depend('run SQL in');
          return find()!.query<Row>(text, values);
        };
        this.#depend('run SQL in');
        const { statements } = this.#shared;
        statements.sent++;
        const result = await (this.#check?.guard(send, options) ?? send());
        statements.succeeded++;
        return result;
      },
    };
  }

  #depend(action: string): void {
    this.#shared.hasDependents = true;
    if (this.isOpen) return;
    throw new NoTransactionError(
      `Cannot ${action} a transaction that has ended. Await this work inside the transaction.`,
    );
  }
}
