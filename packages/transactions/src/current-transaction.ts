import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from 'nestjs-async/internal';
import type { TransactionScope } from './transaction-scope.js';
import type { Transaction } from './transaction.js';

/** The scopes around the running code, from the inside out. */
export interface Frame {
  readonly scope: TransactionScope;
  readonly isSuspended?: (() => boolean) | undefined;
  readonly outer: Frame | undefined;
}

export const frames = processWide(
  'transaction-frames',
  () => new AsyncLocalStorage<Frame | undefined>(),
);

/** The innermost scope that the calling code has not stepped out of. */
export function scopeInEffect(innermost: Frame | undefined): TransactionScope | undefined {
  let frame = innermost;
  while (frame?.isSuspended?.()) frame = frame.outer;
  return frame?.scope.current;
}

/** Runs `work` outside of the scopes that pass the test, and still inside the others. */
export function outsideOf<Result>(
  isLeft: (scope: TransactionScope) => boolean,
  work: () => Result,
): Result {
  const without = (frame: Frame | undefined): Frame | undefined => {
    if (!frame) return undefined;
    const outer = without(frame.outer);
    return isLeft(frame.scope) ? outer : { ...frame, outer };
  };
  const innermost = frames.getStore();
  return innermost ? frames.run(without(innermost), work) : work();
}

/** The transaction that the calling code runs in, or ran in if it has outlived it. */
export function currentTransaction(): Transaction | undefined {
  return scopeInEffect(frames.getStore());
}
