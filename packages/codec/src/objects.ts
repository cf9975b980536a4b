// Nothing here compares with a built-in prototype: under Jest, values come from two realms.

/** Such as `'Object'`, `'Map'` or `'Date'`. */
export const tagOf = (value: unknown): string => Object.prototype.toString.call(value).slice(8, -1);

export function isPlainObject(value: unknown): value is object {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Reflect.getPrototypeOf(value);
  return prototype === null || Reflect.getPrototypeOf(prototype) === null;
}

/** The prototype of its class, then that of the parent class, and so on, without `Object`'s. */
export function prototypesOf(value: object): object[] {
  const parent = Reflect.getPrototypeOf(value);
  return parent && Reflect.getPrototypeOf(parent) ? [parent, ...prototypesOf(parent)] : [];
}
