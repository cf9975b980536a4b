import { types } from 'node:util';
import { processWide } from 'nestjs-async/internal';

// A driver's values are not always what the table holds: a Date has no microseconds, a JSON number
// may be rounded, and JSON null looks like NULL. So keysetReader also fetches such columns as text
// and remembers it here, out of the user's sight. bulkWriter sends that text for a value that is
// still what was read.

/** A row as the driver gave it, with our extra columns. The user gets a copy. */
export type FetchedRow = Record<string, unknown>;

export interface InexactColumn {
  readonly name: string;
  readonly type: string;
  /** The extra column that holds its text. */
  readonly textName: string;
}

export interface RowShape {
  readonly names: readonly string[];
  readonly inexact: readonly InexactColumn[];
}

/** A value as PostgreSQL printed it. */
export interface Original {
  readonly text: string;
  readonly type: string;
}

interface Source {
  readonly fetched: FetchedRow;
  readonly shape: RowShape;
  /** The columns with a JSON null that the user's code has not read. */
  unreadNulls?: Set<string>;
}

/** For the Dates, arrays and objects in rows. They are found under any name and in any item. */
const originals = processWide(
  'batch-originals',
  () => new WeakMap<object, Original & { readonly fingerprint: unknown }>(),
);
/** For what a processor made of a row. A number or `null` can only be traced through its item. */
const processed = processWide('batch-processed', () => new WeakMap<object, Source>());

// A constructor that returns its argument makes a subclass put its private field on that object.
// The row stays a plain object to its user, at a fraction of the cost of an entry in a WeakMap.
class Existing {
  constructor(target: object) {
    return target;
  }
}

class MarkedRow extends Existing {
  readonly #position: string;
  /** Only a row with inexact columns has one. */
  readonly #source: Source | undefined;

  constructor(row: object, position: string, source?: Source) {
    super(row);
    this.#position = position;
    this.#source = source;
  }

  static positionOf(row: object): string | undefined {
    return #position in row ? row.#position : undefined;
  }

  static sourceOf(row: object): Source | undefined {
    return #source in row ? row.#source : undefined;
  }
}

/** One class for both builds, since only it can read its private fields. */
const UserRow = processWide('batch-row', () => MarkedRow);

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null;

/** Changes if the value is changed in place. */
function fingerprintOf(value: object): unknown {
  if (types.isDate(value)) return value.getTime();
  return JSON.stringify(value, (_, part: unknown) =>
    typeof part === 'bigint' || (typeof part === 'number' && !Number.isFinite(part))
      ? [String(part)]
      : part,
  );
}

/** The row that the user sees. */
export function userRowOf(fetched: FetchedRow, position: string, shape: RowShape): object {
  const row: Record<string, unknown> = {};
  for (const name of shape.names) row[name] = fetched[name];
  if (shape.inexact.length === 0) return new UserRow(row, position);
  const source: Source = { fetched, shape };
  for (const { name, type, textName } of shape.inexact) {
    const value = fetched[name];
    const text = fetched[textName] as string | null;
    if (text === null) continue;
    if (value === null) watchNull(row, name, (source.unreadNulls ??= new Set()));
    if (isObject(value)) originals.set(value, { text, type, fingerprint: fingerprintOf(value) });
  }
  return new UserRow(row, position, source);
}

/** A `null` that nobody has read cannot have been copied. Its first use makes it a plain property. */
function watchNull(row: object, name: string, unread: Set<string>): void {
  const set = (value: unknown): void =>
    void Reflect.defineProperty(row, name, { value, writable: true });
  const get = (): null => (unread.delete(name), set(null), null);
  unread.add(name);
  Object.defineProperty(row, name, { get, set });
}

export function positionOf(row: object): string {
  const position = UserRow.positionOf(row);
  if (position !== undefined) return position;
  throw new TypeError(
    'keysetReader knows the positions of its own rows only. Transform them in the processor.',
  );
}

/** Notes that a processor made `output` of `item`. */
export function traceOutput(item: unknown, output: unknown): void {
  const source = isObject(item) ? UserRow.sourceOf(item) : undefined;
  if (source && isObject(output)) processed.set(output, source);
}

function sourceOf(item: unknown): Source | undefined {
  return isObject(item) ? (UserRow.sourceOf(item) ?? processed.get(item)) : undefined;
}

/** Whether any item came from a row whose values may have originals. */
export function hasInexactSource(items: readonly unknown[]): boolean {
  return items.some((item) => sourceOf(item));
}

/** The original of a Date, an array or an object, unless it was changed since. */
export function originalOfObject(value: unknown): Original | undefined {
  const original = isObject(value) ? originals.get(value) : undefined;
  if (!original) return undefined;
  return Object.is(original.fingerprint, fingerprintOf(value as object)) ? original : undefined;
}

export interface Target {
  readonly name: string;
  /** All the columns that are written. */
  readonly siblings: readonly string[];
  /** Whether the column takes the text of a value of that type. */
  accepts(type: string): boolean;
}

/**
 * Gives the original of the number, text or `null` at an index. Such a value counts as unchanged if
 * it equals the one that its row had in the column of the same name or, failing that, in another.
 */
export function primitiveOriginals(
  items: readonly unknown[],
  values: readonly unknown[],
  target: Target,
): (index: number) => Original | undefined {
  const sources = items.map(sourceOf);
  const isEqualAt = (index: number, { name }: InexactColumn): boolean =>
    Object.is(sources[index]?.fetched[name], values[index]);

  const columns = (sources.find(Boolean)?.shape.inexact ?? []).filter(({ type }) =>
    target.accepts(type),
  );
  const namesake = columns.filter(({ name }) => name === target.name);
  // A column that is equal in every item is being copied under another name.
  const renamed = columns.filter((column) => items.every((_, index) => isEqualAt(index, column)));
  // Any `null` equals any other, so it needs more evidence than a number does.
  const mayBeRenamed = ({ name }: InexactColumn): boolean =>
    !target.siblings.includes(name) && !sources.some((source) => source?.unreadNulls?.has(name));
  const forNull = namesake.length > 0 ? namesake : renamed.filter(mayBeRenamed);
  const forOthers = [...namesake, ...renamed, ...columns];

  return (index) => {
    const candidates = values[index] === null ? forNull : forOthers;
    const column = candidates.find((each) => isEqualAt(index, each));
    const text = column && sources[index]!.fetched[column.textName];
    return typeof text === 'string' ? { text, type: column!.type } : undefined;
  };
}
