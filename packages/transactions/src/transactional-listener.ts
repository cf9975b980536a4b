import { AsyncResource } from 'node:async_hooks';
import { awaitedByCaller } from 'nestjs-async/internal';
import type {
  AsyncRuntime,
  ContextSnapshot,
  DiscoveredProvider,
  TaskMethod,
} from 'nestjs-async/extension';
import type { ListenerSettings } from './listener-options.js';
import { currentTransaction } from './current-transaction.js';
import { NoTransactionError, type Transaction, type TransactionOutcome } from './transaction.js';

type Methods = Record<string | symbol, (...args: unknown[]) => unknown>;

/** One `@TransactionalEventListener`: decides, for each event, when and where its method runs. */
export class TransactionalListener {
  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly method: TaskMethod,
    private readonly provider: DiscoveredProvider,
    private readonly settings: ListenerSettings,
  ) {}

  /** Runs within `emit`. The promise, for `emitAsync`, is that of a fallback execution. */
  hear(event: string, args: unknown[]): Promise<void> | undefined {
    const transaction = currentTransaction();
    if (!transaction) return this.#hearWithoutTransaction(event, args);
    if (this.#runsInside && transaction.isOpen) {
      const publisher = new AsyncResource('nestjs-async:event');
      // The context of a released savepoint would give the listener a handle that no longer works.
      const call = (): unknown =>
        currentTransaction() === transaction
          ? publisher.runInAsyncScope(() => this.#call(args))
          : this.#call(args);
      transaction.beforeCommit(call, this.settings.order);
    } else {
      this.#runAfter(transaction, event, args);
    }
    return undefined;
  }

  /** An after-commit `@Durable` method is called before the commit, to store its job with it. */
  get #runsInside(): boolean {
    const { phase } = this.settings;
    return phase === 'before-commit' || (phase === 'after-commit' && this.method.storesCalls);
  }

  #hearWithoutTransaction(event: string, args: unknown[]): Promise<void> | undefined {
    if (this.settings.phase === 'after-rollback') return undefined;
    if (this.settings.fallbackExecution)
      return this.#deliver(args, this.runtime.contexts.capture());
    throw new NoTransactionError(
      `'${event}' was emitted outside of a known transaction, but ${this.method.name} listens ` +
        `to it in the phase '${this.settings.phase}'. If the ORM is no provider, make its ` +
        'transactions known with trackTransactionsOf(orm), or the adapter of @Transactional with ' +
        'withTransactionEvents(). ' +
        'In a transaction with no callback, emit it inside withinTransaction(). To run with no ' +
        'transaction, give the listener { fallbackExecution: true }.',
    );
  }

  #runAfter(transaction: Transaction, event: string, args: unknown[]): void {
    const { phase, fallbackExecution, order } = this.settings;
    const { contexts } = this.runtime;
    const context = contexts.capture();
    const isAwaited = transaction.status === 'active';
    const deliver = (): Promise<void> => this.#deliver(args, context);
    transaction.afterCompletion(async (outcome) => {
      if (!this.#follows(outcome)) return;
      try {
        if (phase === 'before-commit' && !fallbackExecution) throw this.#tooLate(event);
        // In a context of its own, the listener finds no ORM's transaction to write into.
        await contexts.run(context, isAwaited ? awaitedByCaller(deliver) : deliver);
      } catch (error) {
        this.#report(error, args, context);
      }
    }, order);
  }

  #follows(outcome: TransactionOutcome): boolean {
    const { phase } = this.settings;
    if (phase === 'after-completion') return true;
    return outcome === (phase === 'after-rollback' ? 'rolled-back' : 'committed');
  }

  #tooLate(event: string): Error {
    return new NoTransactionError(
      `'${event}' was emitted after its transaction had committed, too late for the before-commit ` +
        `listener ${this.method.name}. Await the work that emits it inside the transaction.`,
    );
  }

  /** It never rejects. */
  #deliver(args: unknown[], context: ContextSnapshot): Promise<void> {
    const delivery = this.#call(args).catch((error: unknown) => this.#report(error, args, context));
    return this.runtime.pending.track(this.method.name, delivery);
  }

  async #call(args: unknown[]): Promise<void> {
    // As with @OnEvent, the payload is the REQUEST of a request-scoped listener.
    const instance =
      this.provider.singleton ?? (await this.provider.resolve(args.length > 1 ? args : args[0]));
    const result = (instance as Methods)[this.method.key]!(...args);
    // An @Async task is not waited for, and reports its own failure.
    if (this.method.executor === undefined || this.method.storesCalls) await result;
  }

  #report(error: unknown, args: unknown[], context: ContextSnapshot): void {
    const { name, executor } = this.method;
    this.runtime.errors.report(error, { name, executor, args }, context);
  }
}
