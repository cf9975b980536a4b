import { types } from 'node:util';
import { dayOf, instantOf, DayGuess, timestampText, type Zone } from './date-text.js';
import { originalOfObject, primitiveOriginals, type Original } from './source-row.js';

// Values are sent as text and cast by the server. That is the one form which pg, PGlite and the
// ORMs all pass on unchanged, whatever the column's type.

const NEEDS_ESCAPE = /["\\]/;

const isJson = (type: string): boolean => type === 'json' || type === 'jsonb';
const isZoned = (type: string): boolean => type.startsWith('timestamp with time zone');
const isWallClock = (type: string): boolean =>
  /^(date|timestamp without time zone)(\[|$)/.test(type);
const isText = (value: unknown): boolean => typeof value === 'string';
/** `String(-0)` is '0'. */
const isPlainNumber = (value: unknown): boolean => Number.isFinite(value) && !Object.is(value, -0);

/** Whether text that was printed for one type means the same when it is read as the other. */
function meansTheSame(from: string, to: string): boolean {
  if (from === to) return true;
  if (from.endsWith('[]') !== to.endsWith('[]')) return false;
  if (isWallClock(from) || isZoned(from)) return isWallClock(from) && isWallClock(to);
  if (from.endsWith('[]')) return true;
  return isJson(from) ? isJson(to) : /^(bigint|numeric)$/.test(from) && to === 'numeric';
}

function quoteElement(text: string | null): string {
  if (text === null) return 'NULL';
  return `"${NEEDS_ESCAPE.test(text) ? text.replace(/["\\]/g, '\\$&') : text}"`;
}

/** Turns the values for one column into a `text[]` literal. */
export class ColumnEncoder {
  /** For the values that are being encoded. */
  #days: DayGuess | undefined;

  constructor(
    readonly name: string,
    private readonly type: string,
    readonly siblings: readonly string[],
  ) {}

  accepts(type: string): boolean {
    return meansTheSame(type, this.type);
  }

  /** @param items the items of the values, if any of them came from a row with inexact values */
  encode(values: readonly unknown[], items: readonly unknown[] | undefined, zone: Zone): string {
    // A number, a text or a `null` for these types is never inexact.
    const isTraced = items !== undefined && !/^(text|character varying|integer)$/.test(this.type);
    // Most columns are all numbers or all text. Unless JSON has to escape something, it writes
    // those as PostgreSQL does, and with no string made for each value.
    if (
      !isTraced &&
      (values.every(isPlainNumber) || (!isJson(this.type) && values.every(isText)))
    ) {
      const json = JSON.stringify(values);
      if (!json.includes('\\')) return `{${json.slice(1, -1)}}`;
    }
    this.#days = new DayGuess(this.name);
    const primitiveAt = isTraced ? primitiveOriginals(items, values, this) : undefined;
    const texts = values.map((value, index) => {
      const isObject = typeof value === 'object' && value !== null;
      const original = isObject ? originalOfObject(value) : primitiveAt?.(index);
      if (original && this.accepts(original.type)) return quoteElement(original.text);
      return quoteElement(this.#textOf(value, this.type, zone, original));
    });
    return `{${texts.join()}}`;
  }

  /** @param original what the value was in a column of another type */
  #textOf(value: unknown, type: string, zone: Zone, original?: Original): string | null {
    if (value === null || value === undefined) return null;
    if (isJson(type)) return JSON.stringify(value);
    // Only floats have a minus zero. In a text column it would be a surprise.
    if (Object.is(value, -0) && (type === 'real' || type === 'double precision')) return '-0';
    // eslint-disable-next-line @typescript-eslint/no-base-to-string -- it is a primitive
    if (typeof value !== 'object') return String(value);
    if (original && isJson(original.type) && !type.endsWith('[]')) return original.text;
    if (Array.isArray(value) && type.endsWith('[]')) {
      return this.#arrayText(value, type.slice(0, -2), zone);
    }
    if (types.isUint8Array(value)) return `\\x${Buffer.from(value).toString('hex')}`;
    // pg's convention, which its intervals follow.
    if ('toPostgres' in value) return (value as { toPostgres(): string }).toPostgres();

    const instant = isWallClock(type) || isZoned(type) ? instantOf(value) : undefined;
    if (instant && Number.isNaN(+instant)) {
      throw new RangeError(`bulkWriter got an invalid date for the column '${this.name}'.`);
    }
    if (instant && type === 'date') return dayOf(value) ?? this.#days!.of(instant, !!original);
    if (instant) return timestampText(instant, isZoned(type) ? undefined : zone, original?.text);
    if (types.isDate(value)) return value.toISOString();
    // A decimal, say, is its JSON without the quotes.
    const json = 'toJSON' in value ? (value as { toJSON(): unknown }).toJSON() : value;
    return typeof json === 'string' ? json : JSON.stringify(json);
  }

  /** The value of an array column, which may have several dimensions. */
  #arrayText(values: readonly unknown[], type: string, zone: Zone): string {
    const elements = values.map((value) =>
      Array.isArray(value) && !isJson(type)
        ? this.#arrayText(value, type, zone)
        : quoteElement(this.#textOf(value, type, zone)),
    );
    return `{${elements.join()}}`;
  }
}
