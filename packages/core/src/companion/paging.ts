import { integerFrom, invalidOption } from '../options/parsers.js';

export const DEFAULT_PAGE_LIMIT = 50;
export const MAX_PAGE_LIMIT = 1_000;

export interface Page<Item> {
  readonly items: Item[];
  /** The `after` of the next page. `undefined` on the last one. */
  readonly next: string | undefined;
}

export function parsePageLimit(value: unknown, label: string): number {
  const limit = integerFrom(1)(value, label);
  if (limit <= MAX_PAGE_LIMIT) return limit;
  throw invalidOption(label, `at most ${MAX_PAGE_LIMIT}`, value);
}

/** @param rows from a query with `LIMIT limit + 1`, each with the `after` that follows it */
export function pageOf<Item>(
  rows: readonly { item: Item; position: string }[],
  limit: number,
): Page<Item> {
  const next = rows.length > limit ? rows[limit - 1]!.position : undefined;
  return { items: rows.slice(0, limit).map(({ item }) => item), next };
}
