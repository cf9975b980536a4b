/** For each object, those that it is being compared with, so that a circular one comes to an end. */
type Visited = Map<object, Set<object>>;

export function differingKey(
  left: object,
  right: object,
  visited: Visited = new Map(),
): string | undefined {
  const partners = visited.get(left) ?? new Set();
  if (partners.has(right)) return undefined;
  visited.set(left, partners.add(right));
  const keys = new Set([...Object.keys(left), ...Object.keys(right)]);
  return [...keys].find(
    (key) => !isSameData(Reflect.get(left, key), Reflect.get(right, key), visited),
  );
}

/** Lists and plain objects are compared by content. Two pools that look alike are still two pools. */
export function isSameData(left: unknown, right: unknown, visited?: Visited): boolean {
  const isData = (value: unknown): value is object =>
    Array.isArray(value) || value?.constructor?.name === 'Object';
  if (Object.is(left, right)) return true;
  return isData(left) && isData(right) && differingKey(left, right, visited) === undefined;
}
