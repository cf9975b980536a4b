import { integerFrom, invalidOption, parseText } from 'nestjs-async/internal';

export const DEFAULT_PAGE_LIMIT = 50;
const MAX_PAGE_LIMIT = 1_000;

export interface Page<Item> {
  readonly items: Item[];
  /** The `after` of the next page. `undefined` on the last one. */
  readonly next: string | undefined;
}

/** Whether text from outside can be compared with a bigint column at all. */
export function isRowId(text: string): boolean {
  return /^\d{1,18}$/.test(text);
}

/** For `readOptions`. */
export const pageParsers = {
  limit(value: unknown, label: string): number {
    const limit = integerFrom(1)(value, label);
    if (limit <= MAX_PAGE_LIMIT) return limit;
    throw invalidOption(label, `at most ${MAX_PAGE_LIMIT}`, value);
  },
  after(value: unknown, label: string): string {
    const position = parseText(value, label);
    if (isRowId(position)) return position;
    throw invalidOption(label, "the 'next' of an earlier page", value);
  },
};

/** @param rows from a query with `LIMIT limit + 1`, whose `id` is the bigint that orders them */
export function pageOf<Row extends { id: string }, Item>(
  rows: readonly Row[],
  limit: number,
  toItem: (row: Row) => Item,
): Page<Item> {
  const next = rows.length > limit ? rows[limit - 1]!.id : undefined;
  return { items: rows.slice(0, limit).map(toItem), next };
}
