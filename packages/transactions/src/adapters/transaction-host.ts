import { outsideOf } from '../current-transaction.js';
import { isObject } from '../known-scopes.js';
import { intercept, peek, peekMethods } from './support.js';

/** The `TransactionHost` of @nestjs-cls/transactional. `setTxInstance` is not documented. */
interface TransactionHost {
  setTxInstance(handle?: unknown): void;
  withoutTransaction(work: () => unknown): unknown;
}

export function isTransactionHost(value: unknown): value is TransactionHost {
  return (
    typeof peek(value, 'transactionInstanceSymbol') === 'symbol' &&
    peekMethods(value, 'setTxInstance', 'withoutTransaction', 'withTransaction') &&
    Object.isExtensible(value)
  );
}

/**
 * Under `NotSupported` the host hands out the plain client, which the ORM does not notice. So that
 * work steps out of the host's own transactions here, and stays in those of other databases.
 */
export function followSuspensions(host: TransactionHost): void {
  const handles = new WeakSet<object>();
  intercept(host, 'setTxInstance', (set, [handle]) => {
    if (isObject(handle)) handles.add(handle);
    set(handle);
  });
  intercept(host, 'withoutTransaction', (without, [work]) =>
    outsideOf(
      (scope) => handles.has(scope.outermost.handle as object),
      () => without(work),
    ),
  );
}
