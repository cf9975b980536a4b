import { types } from 'node:util';
import type { TransactionAdapter } from '../transaction-adapter.js';
import type { TransactionSql } from '../transaction.js';

export type Method = (...args: never[]) => unknown;

/** The adapter of a library whose instances are found among the providers. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in TransactionAdapter
export interface OrmAdapter<Orm = any, Handle = any> extends TransactionAdapter<Orm, Handle> {
  /**
   * Whether this is a real instance that can be tracked, and not a mock or a wrapper of one. It is
   * asked of every provider, so it reads only with `peek`, which runs no code of the value.
   */
  isProvider(value: object): boolean;
  /** What the copies of one instance have in common. Default: the instance itself. */
  ownerOf?(orm: Orm): object;
  track: NonNullable<TransactionAdapter<Orm, Handle>['track']>;
}

/** Looks along the prototypes, and stops at a proxy. */
export function propertyOf(value: unknown, key: PropertyKey): PropertyDescriptor | undefined {
  let holder = value;
  while (Object(holder) === holder && !types.isProxy(holder)) {
    const property = Object.getOwnPropertyDescriptor(holder, key);
    if (property) return property;
    holder = Object.getPrototypeOf(holder);
  }
  return undefined;
}

/** Follows a path of properties with no getter or proxy trap being run: those give `undefined`. */
export function peek(value: unknown, ...path: PropertyKey[]): unknown {
  return path.reduce<unknown>((holder, key) => propertyOf(holder, key)?.value, value);
}

export function peekMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof peek(value, name) === 'function');
}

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
  value[INTERCEPTED] = true;
  // An own method stays enumerable, and one that shadows a prototype's does not become so.
  Object.defineProperty(target, key, { value, writable: true, configurable: true });
}

/**
 * For the objects that each transaction makes anew, where `intercept` for each of many methods would
 * cost too much. `install` intercepts them once, on an heir of the class's prototype, and the result
 * gives one object that prototype.
 */
export function interceptorOf<Target extends object>(
  install: (prototype: Target) => void,
): (target: Target) => void {
  const heirs = new WeakMap<object, Target>();
  return (target) => {
    const prototype = Object.getPrototypeOf(target) as object;
    let heir = heirs.get(prototype);
    if (!heir) {
      install((heir = Object.create(prototype) as Target));
      heirs.set(prototype, heir).set(heir, heir);
    }
    Object.setPrototypeOf(target, heir);
  };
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
