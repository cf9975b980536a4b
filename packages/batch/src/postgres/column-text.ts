import { types } from 'node:util';

// Values are sent as text and cast by the server. That is the one form which pg, PGlite and the
// ORMs all pass on unchanged, whatever the column's type.

export interface Column {
  readonly type: string;
  /** Whether the driver reads a `date` as midnight in UTC, as PGlite and Prisma do, and pg does not. */
  readonly hasUtcDates: boolean;
}

/** A `text[]` literal of the values for one column. `undefined` is NULL too. */
export function columnText(values: readonly unknown[], column: Column): string {
  // Most columns are all numbers or all plain text, and need no string made for each value.
  if (values.every(Number.isFinite)) return `{${values.join()}}`;
  if (!isJson(column) && values.every(isPlainText)) return `{"${values.join('","')}"}`;
  return `{${values.map((value) => elementText(value, column)).join()}}`;
}

function valueText(value: unknown, column: Column): string | null {
  if (value === null || value === undefined) return null;
  if (isJson(column)) return JSON.stringify(value);
  // eslint-disable-next-line @typescript-eslint/no-base-to-string -- it is a primitive
  if (typeof value !== 'object') return String(value);
  if (Array.isArray(value) && column.type.endsWith('[]')) {
    return arrayText(value, { ...column, type: column.type.slice(0, -2) });
  }
  if (types.isDate(value)) return dateText(value, column);
  if (types.isUint8Array(value)) return `\\x${Buffer.from(value).toString('hex')}`;
  // pg's convention, which its intervals follow.
  if ('toPostgres' in value) return (value as { toPostgres(): string }).toPostgres();
  // A decimal, say, is its JSON without the quotes.
  const json = 'toJSON' in value ? (value as { toJSON(): unknown }).toJSON() : value;
  return typeof json === 'string' ? json : JSON.stringify(json);
}

const NEEDS_ESCAPE = /["\\]/;

function isPlainText(value: unknown): boolean {
  return typeof value === 'string' && !NEEDS_ESCAPE.test(value);
}

function elementText(value: unknown, column: Column): string {
  const text = valueText(value, column);
  if (text === null) return 'NULL';
  return `"${NEEDS_ESCAPE.test(text) ? text.replace(/["\\]/g, '\\$&') : text}"`;
}

/** The value of an array column, which may have several dimensions. */
function arrayText(values: readonly unknown[], column: Column): string {
  const elements = values.map((value) =>
    Array.isArray(value) && !isJson(column) ? arrayText(value, column) : elementText(value, column),
  );
  return `{${elements.join()}}`;
}

function isJson({ type }: Column): boolean {
  return type === 'json' || type === 'jsonb';
}

const DAY_MILLIS = 86_400_000;

/** The drivers read a column that has no zone as local time, so it is written as local time. */
function dateText(date: Date, { type, hasUtcDates }: Column): string {
  const isUtcDay = hasUtcDates && +date % DAY_MILLIS === 0;
  const isLocal = type === 'timestamp without time zone' || (type === 'date' && !isUtcDay);
  const shift = isLocal ? date.getTimezoneOffset() * 60_000 : 0;
  return new Date(+date - shift).toISOString();
}
