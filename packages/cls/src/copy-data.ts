type Copies = Map<object, unknown>;

/**
 * Copies plain objects, arrays and Maps in depth, since `cls.set('user.role', …)` writes into a nested
 * object. A Set is copied, but not its members. Instances of other classes stay shared, as a copy
 * would lose their private state.
 */
export function copyData(value: unknown, copies?: Copies): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const known = copies?.get(value);
  if (known) return known;
  const seen = copies ?? new Map<object, unknown>();
  const prototype = Reflect.getPrototypeOf(value);

  if (Array.isArray(value)) {
    const copy = value.slice() as unknown[];
    seen.set(value, copy);
    copy.forEach((item, index) => (copy[index] = copyData(item, seen)));
    return copy;
  }
  if (prototype === Map.prototype) {
    const copy = new Map<unknown, unknown>();
    seen.set(value, copy);
    (value as typeof copy).forEach((item, key) => copy.set(key, copyData(item, seen)));
    return copy;
  }
  if (prototype === Set.prototype) return new Set(value as Set<unknown>);
  // Not a comparison with Object.prototype: under Jest, parsed JSON comes from another realm.
  if (prototype && !Object.hasOwn(prototype, 'isPrototypeOf')) return value;

  const copy: Record<string, unknown> = { ...value };
  seen.set(value, copy);
  for (const key of Object.keys(copy)) copy[key] = copyData(copy[key], seen);
  return copy;
}
