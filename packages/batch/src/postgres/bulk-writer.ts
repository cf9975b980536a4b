import { AsyncConfigurationError } from 'nestjs-async';
import {
  functionOf,
  invalidOption,
  listOf,
  mapOf,
  oneOf,
  parseText,
  quoted,
  readOptions,
} from 'nestjs-async/internal';
import { quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';
import { currentTransaction, NoTransactionError } from 'nestjs-async/transactions';
import type { WriteResult } from '../step/chunk-settings.js';
import { ColumnEncoder } from './column-encoder.js';
import type { Zone } from './date-text.js';
import { correctedZone } from './driver-zone.js';
import { hasInexactSource } from './source-row.js';
import { quoteTable } from './table-name.js';

/** TypeScript does not infer the item when the step's reader is a generic call too. */
type PropertyOf<Item> = unknown extends Item ? string : keyof Item & string;

export interface BulkWriterOptions<Item> {
  /** `'orders'` or `'billing.orders'`, spelt as the catalog has it. */
  table: string;
  schema?: string;
  /** Properties that are named as their columns, or a function for each column. */
  columns: readonly PropertyOf<Item>[] | Record<string, (item: Item) => unknown>;
  /** `{ key }` updates the other columns of the row that has that key. Default: it is an error. */
  onConflict?: 'ignore' | { key: string | readonly string[] };
}

type Getter = (item: unknown) => unknown;
type OnConflict = 'ignore' | string[];

function parseColumns(value: unknown, label: string): Map<string, Getter> {
  if (!Array.isArray(value)) return mapOf(functionOf<Getter>())(value, label);
  const names = listOf(parseText)(value, label);
  return new Map(names.map((name) => [name, (item) => (item as Record<string, unknown>)[name]]));
}

function parseOnConflict(value: unknown, label: string): OnConflict {
  if (typeof value === 'string') return oneOf(['ignore'])(value, label);
  const { key } = readOptions(value, { key: listOf(parseText) }, label);
  if (key?.length) return key;
  throw invalidOption(`${label}.key`, 'one or more columns', key);
}

const parsers = {
  table: parseText,
  schema: parseText,
  columns: parseColumns,
  onConflict: parseOnConflict,
};

/** Inserts a chunk with one `unnest` statement, in the current transaction, whichever ORM's it is. */
export function bulkWriter<Item>(
  options: BulkWriterOptions<Item>,
): (items: readonly Item[]) => Promise<WriteResult> {
  const { schema, columns, onConflict } = readOptions(options, parsers, 'bulkWriter');
  const table = quoteTable(options.table, schema, 'bulkWriter');
  if (!columns?.size) throw invalidOption('bulkWriter.columns', 'one or more columns', columns);
  const names = [...columns.keys()];
  const getters = [...columns.values()];
  let insert: { text: string; encoders: ColumnEncoder[]; zone: Zone | undefined } | undefined;

  return async (items) => {
    const transaction = currentTransaction();
    const sql = transaction?.sql;
    if (!sql) {
      throw new NoTransactionError(
        'bulkWriter needs an open PostgreSQL transaction: call it in a step, or in trackTransaction.',
      );
    }
    if (Array.isArray(options.columns)) checkProperties(items, names, table);
    if (!insert) {
      const types = await typesOf(sql, table, names);
      const encoders = names.map((name, index) => new ColumnEncoder(name, types[index]!, names));
      const hasTimestamp = types.some((type) => type.startsWith('timestamp without time zone'));
      const zone = hasTimestamp ? await correctedZone(sql, transaction) : undefined;
      insert = { encoders, zone, text: insertText(table, names, types, onConflict) };
    }
    const { text, encoders, zone = transaction } = insert;
    const tracedItems = hasInexactSource(items) ? items : undefined;
    const arrays = getters.map((get, index) =>
      encoders[index]!.encode(
        items.map((item) => get(item)),
        tracedItems,
        zone,
      ),
    );
    const { rows } = await sql.query<{ added: string }>(text, arrays);
    return { ignored: rows[0] ? items.length - Number(rows[0].added) : 0 };
  };
}

/** Items of the wrong shape would otherwise become rows of NULLs. */
function checkProperties(items: readonly unknown[], names: string[], table: string): void {
  const fits = (item: unknown): boolean => names.some((name) => name in Object(item));
  if (items.length === 0 || items.some(fits)) return;
  throw new AsyncConfigurationError(
    `bulkWriter: no item has a property for any of the columns ${quoted(names)} of ${table}. ` +
      'Name the properties as the columns, or give a function for each column.',
  );
}

/** The base types, without lengths: a cast to `varchar(3)` would cut a value that the INSERT should refuse. */
async function typesOf(sql: Queryable, table: string, names: string[]): Promise<string[]> {
  const { rows } = await sql.query<{ name: string; type: string }>(
    `WITH RECURSIVE found AS (
       SELECT attnum, attname, atttypid AS type FROM pg_attribute
        WHERE attrelid = $1::text::regclass AND attnum > 0
       UNION ALL
       SELECT attnum, attname, typbasetype FROM found JOIN pg_type ON oid = type AND typtype = 'd'
     )
     SELECT attname::text AS name, format_type(type, -1) AS type
       FROM found JOIN pg_type ON oid = type AND typtype <> 'd' ORDER BY attnum`,
    [table],
  );
  return names.map((name) => {
    const column = rows.find((row) => row.name === name);
    if (column) return column.type;
    const known = quoted(rows.map((row) => row.name));
    throw new AsyncConfigurationError(
      `bulkWriter: the table ${table} has no column '${name}'. Its columns are ${known}.`,
    );
  });
}

function insertText(
  table: string,
  names: string[],
  types: string[],
  onConflict: OnConflict | undefined,
): string {
  const columns = names.map(quoteIdentifier);
  const fields = names.map((_, index) => `field${index}`);
  const casts = fields.map((field, index) => `${field}::${types[index]}`);
  const arrays = `unnest(${names.map((_, index) => `$${index + 1}::text[]`).join()})`;
  const key = Array.isArray(onConflict) ? onConflict.map((name) => casts[names.indexOf(name)]) : [];
  // One statement cannot update a row twice, so of the items with one key only the last is sent on.
  // A key that the table fills in is not known here.
  const source =
    key.length > 0 && key.every(Boolean)
      ? `(SELECT *, lead(place) OVER (PARTITION BY ${key.join()} ORDER BY place) AS successor
            FROM ${arrays} WITH ORDINALITY AS item (${fields.join()}, place)) AS item
         WHERE successor IS NULL OR num_nulls(${key.join()}) > 0 ORDER BY place`
      : `${arrays} AS item (${fields.join()})`;
  const conflict = conflictClause(columns, onConflict);
  const insert = `INSERT INTO ${table} (${columns.join()}) SELECT ${casts.join()} FROM ${source}
    ${conflict}`;
  // Not every ORM passes the row count on, so the statement gives it as a row.
  return conflict.endsWith('DO NOTHING')
    ? `WITH added AS (${insert} RETURNING 1) SELECT count(*)::text AS added FROM added`
    : insert;
}

function conflictClause(columns: string[], onConflict: OnConflict | undefined): string {
  if (!onConflict) return '';
  if (onConflict === 'ignore') return 'ON CONFLICT DO NOTHING';
  const key = onConflict.map(quoteIdentifier);
  const updates = columns
    .filter((column) => !key.includes(column))
    .map((column) => `${column} = excluded.${column}`);
  return `ON CONFLICT (${key.join()}) DO ${updates.length > 0 ? `UPDATE SET ${updates.join()}` : 'NOTHING'}`;
}
