import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from 'nestjs-async/internal';
import type { Transaction } from './transaction.js';

/** Follows one transaction that has a callback. */
export interface TransactionWatcher {
  /** The callback has returned, and the transaction is still open. */
  onResult(transaction: Transaction, result: unknown): void;
  /** It has ended, and so have its listeners. */
  onEnd(): void;
}

/** Asked before each such transaction or savepoint begins. If it throws, that does not begin. */
type OnBegin = () => TransactionWatcher | undefined;

const watches = processWide('transaction-watches', () => new AsyncLocalStorage<OnBegin>());

/** Lets an `atomic` step of a workflow write its record in a transaction that the step opens itself. */
export function watchTransactions<Result>(onBegin: OnBegin, work: () => Result): Result {
  return watches.run(onBegin, work);
}

export const watcherOfNext = (): TransactionWatcher | undefined => watches.getStore()?.();
