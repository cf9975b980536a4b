export function differingKey(left: object, right: object): string | undefined {
  const keys = new Set([...Object.keys(left), ...Object.keys(right)]);
  return [...keys].find((key) => !isSameData(Reflect.get(left, key), Reflect.get(right, key)));
}

/** Lists and plain objects are compared by content. Two pools that look alike are still two pools. */
export function isSameData(left: unknown, right: unknown): boolean {
  const isData = (value: unknown): value is object =>
    Array.isArray(value) || value?.constructor?.name === 'Object';
  if (Object.is(left, right)) return true;
  return isData(left) && isData(right) && differingKey(left, right) === undefined;
}
