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
} from 'nestjs-async/extension';
import { quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';
import { currentTransaction } from 'nestjs-async/transactions';
import { columnText } from './column-text.js';
import { quoteTable } from './table-name.js';

export interface BulkWriterOptions<Item> {
  /** `'orders'` or `'billing.orders'`, spelt as the catalog has it. */
  table: string;
  schema?: string;
  /** Properties that are named as their columns, or a function for each column. */
  columns: readonly (keyof Item & string)[] | Record<string, (item: Item) => unknown>;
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

/** Inserts a chunk with one `unnest` statement. It works in an ORM's transaction too. */
export function bulkWriter<Item>(
  options: BulkWriterOptions<Item>,
): (items: readonly Item[], tx: unknown) => Promise<void> {
  const { schema, columns, onConflict } = readOptions(options, parsers, 'bulkWriter');
  const table = quoteTable(options.table, schema, 'bulkWriter');
  if (!columns?.size) throw invalidOption('bulkWriter.columns', 'one or more columns', columns);
  const names = [...columns.keys()];
  const getters = [...columns.values()];
  let insert: { text: string; types: string[] } | undefined;

  return async (items, tx) => {
    const sql = currentTransaction()?.sql ?? (tx as Queryable);
    if (!insert) {
      const types = await typesOf(sql, table, names);
      insert = { types, text: insertText(table, names, types, onConflict) };
    }
    const { text, types } = insert;
    const arrays = getters.map((get, index) =>
      columnText(
        items.map((item) => get(item)),
        types[index]!,
      ),
    );
    await sql.query(text, arrays);
  };
}

/** Without their lengths: a cast to `varchar(3)` would cut a value that the INSERT should refuse. */
async function typesOf(sql: Queryable, table: string, names: string[]): Promise<string[]> {
  const { rows } = await sql.query<{ name: string; type: string }>(
    `SELECT attname::text AS name,
            format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, -1) AS type
       FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
      WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum`,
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
  return `INSERT INTO ${table} (${columns.join()})
    SELECT ${columns.map((column, index) => `item.${column}::${types[index]}`).join()}
      FROM unnest(${columns.map((_, index) => `$${index + 1}::text[]`).join()}) AS item (${columns.join()})
    ${conflictClause(columns, onConflict)}`;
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
