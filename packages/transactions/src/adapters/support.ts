import type { TransactionSql } from '../transaction.js';

export type Method = (...args: never[]) => unknown;

const INTERCEPTED = Symbol.for('nestjs-async:intercepted');

/**
 * Replaces a method on this one object, and leaves its prototype alone. It does nothing if the method
 * is already ours. `replacement` gets the original, bound to `self`, the object that was called.
 */
export function intercept<Key extends string, Target extends Record<Key, Method>>(
  target: Target,
  key: Key,
  replacement: (
    original: (...args: Parameters<Target[Key]>) => ReturnType<Target[Key]>,
    args: Parameters<Target[Key]>,
    self: Target,
  ) => unknown,
): void {
  const original: Method = target[key];
  if (INTERCEPTED in original) return;
  function value(this: Target | undefined, ...args: Parameters<Target[Key]>): unknown {
    const self = this ?? target;
    return replacement(original.bind(self) as Parameters<typeof replacement>[0], args, self);
  }
  Object.assign(value, { [INTERCEPTED]: true });
  // An own method stays enumerable, and one that shadows a prototype's does not become so.
  Object.defineProperty(target, key, { value, writable: true, configurable: true });
}

/** `query` resolves to the rows, or to anything but an array if the statement has no result. */
export function sqlFrom(
  query: (text: string, values: unknown[]) => PromiseLike<unknown>,
): TransactionSql {
  return {
    async query<Row>(text: string, values: readonly unknown[] = []) {
      const rows = await query(text, [...values]);
      return { rows: Array.isArray(rows) ? (Array.from(rows) as Row[]) : [] };
    },
  };
}

export const inUtc = (): number => 0;
