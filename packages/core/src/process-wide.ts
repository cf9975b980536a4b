/**
 * One value for the whole process. The ESM and the CommonJS build can both be loaded, so state
 * that they must agree on cannot live in a module variable.
 */
export function processWide<Value>(name: string, create: () => Value): Value {
  const holder = globalThis as Record<symbol, Value | undefined>;
  return (holder[Symbol.for(`nestjs-async:${name}`)] ??= create());
}
