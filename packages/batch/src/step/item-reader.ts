import type { Queryable } from 'nestjs-async/internal/sql';

export interface ReadContext {
  /** The database of `BatchModule`, outside of any transaction. */
  readonly database: Queryable;
  readonly chunkSize: number;
  /** Aborts when the job is to stop, or has failed. */
  readonly signal: AbortSignal;
}

/** A source of items in a fixed order, which can resume after any of them. */
export interface ItemReader<Item, Position = unknown> {
  /** The items that follow the position `after`; all of them if it is `undefined`. */
  read(after: Position | undefined, context: ReadContext): Items<Item> | Promise<Items<Item>>;
  /** Differs from item to item. Text, a number, a bigint, a Date, or an array or object of these. */
  positionOf(item: Item): Position;
  /**
   * For a position that only counts items, such as a line number. With it, a restart reads from the
   * start, and fails with `SourceChangedError` if the items up to its checkpoint are not the same.
   */
  contentOf?(item: Item): string;
  /** How many items `read(after)` will give. With it, progress has a total and a time left. */
  count?(after: Position | undefined, context: ReadContext): number | Promise<number>;
  /**
   * Lets the next chunk be read while this one is written. Default `false`, because it is right
   * only if the step does not change what the reader has yet to give.
   */
  readonly readAhead?: boolean;
}

type Items<Item> = AsyncIterable<Item | Unreadable> | Iterable<Item | Unreadable>;

const UNREADABLE = Symbol.for('nestjs-async:unreadable');

export interface Unreadable {
  readonly [UNREADABLE]: true;
  readonly position: unknown;
  readonly error: unknown;
  readonly item: unknown;
}

/**
 * What a reader yields in place of an item that it cannot make, so that the step can skip it.
 * An error that a reader throws is never skipped, because we cannot tell which items it cost.
 *
 * @param item what there is of the item, such as its line, for `skip.keepItem`
 */
export function unreadable(position: unknown, error: unknown, item?: unknown): Unreadable {
  return { [UNREADABLE]: true, position, error, item };
}

export function isUnreadable(value: unknown): value is Unreadable {
  return typeof value === 'object' && value !== null && UNREADABLE in value;
}
