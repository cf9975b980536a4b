import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import {
  integerFrom,
  invalidOption,
  listOf,
  parseFlag,
  parseText,
  readOptions,
} from 'nestjs-async/internal';
import { quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';
import type { ItemReader, ReadContext } from '../step/item-reader.js';
import { pagedItems } from '../step/paged-items.js';
import { hidePositions, POSITION_COLUMN, positionOf, type StoredRow } from './row-position.js';
import { quoteTable } from './table-name.js';

export interface KeysetReaderOptions {
  /** `'orders'` or `'billing.orders'`, spelt as the catalog has it. Give this or `query`. */
  table?: string;
  schema?: string;
  /** A SELECT without ORDER BY or LIMIT, for joins and computed columns. */
  query?: string;
  /** The columns to order by. Together they are unique, never NULL, and should have an index. */
  key: string | readonly string[];
  /** Default: all. */
  columns?: readonly string[];
  /** An SQL condition. Put what varies in `values`. */
  where?: string;
  /** For `$1`, `$2`… in `where` and `query`. */
  values?: readonly unknown[];
  /** A pool or PGlite to read from. Default: the database of `BatchModule`. */
  database?: { query(text: string, values: unknown[]): Promise<{ rows: unknown[] }> };
  /** Rows for each query. Default: the step's `chunkSize`. */
  pageSize?: Numeric;
  /** Whether to count the rows first, for the total and the time left. Default `true`. */
  count?: boolean;
  /** Default `true`. Turn it off if the writer changes rows that come later in the order. */
  readAhead?: boolean;
}

const parsers = {
  table: parseText,
  schema: parseText,
  query: parseText,
  key: listOf(parseText),
  columns: listOf(parseText),
  where: parseText,
  values: listOf((value) => value),
  database(value: unknown, label: string): Queryable {
    if (typeof (value as Partial<Queryable> | null)?.query === 'function')
      return value as Queryable;
    throw invalidOption(label, 'a pg Pool or a PGlite instance', value);
  },
  pageSize: integerFrom(1),
  count: parseFlag,
  readAhead: parseFlag,
};

/**
 * Reads rows in the order of a key, a page for each query, so the last page is as quick as the
 * first. A position is the key as PostgreSQL prints it: no bigint or microsecond is rounded.
 */
export function keysetReader<Row extends object = Record<string, unknown>>(
  given: KeysetReaderOptions,
): ItemReader<Row, string> {
  const options = readOptions(given, parsers, 'keysetReader');
  const { table, schema, query, key = [], columns, where = 'true', values = [] } = options;
  if (key.length === 0) throw invalidOption('keysetReader.key', 'one or more columns', given.key);
  if (!table === !query) {
    throw new AsyncConfigurationError('keysetReader needs either a table or a query.');
  }

  // The line breaks end a comment that the user's SQL may end with.
  const source = query
    ? `(${query.replace(/;$/, '')}\n) AS source`
    : quoteTable(table, schema, 'keysetReader');
  const from = `FROM ${source} WHERE (${where}\n)`;
  const keys = key.map(quoteIdentifier);
  const texts = keys.map((column) => `${column}::text`).join();
  const position = keys.length === 1 ? texts : `json_build_array(${texts})::text`;
  const selection = `${columns?.map(quoteIdentifier).join() ?? '*'}, ${position} AS ${POSITION_COLUMN}`;
  let isAfter: string | undefined;

  /** The server casts the bounds from text. PGlite would refuse text for a boolean or a bytea. */
  async function conditionAfter(database: Queryable): Promise<string> {
    const types = keys.map((key) => `format_type(pg_typeof((SELECT ${key} ${from} LIMIT 0)), -1)`);
    const { rows } = await database.query<{ types: string }>(
      `SELECT to_json(ARRAY[${types.join()}])::text AS types`,
      [...values],
    );
    const bounds = (JSON.parse(rows[0]!.types) as string[]).map(
      (type, index) => `$${values.length + index + 1}::text::${type}`,
    );
    return `(${keys.join()}) > (${bounds.join()})`;
  }

  async function select<Result>(
    context: ReadContext,
    what: string,
    after: string | undefined,
    tail = '',
  ): Promise<Result[]> {
    const database = options.database ?? context.database;
    if (after !== undefined) isAfter ??= await conditionAfter(database);
    const bounds =
      after === undefined ? [] : keys.length === 1 ? [after] : (JSON.parse(after) as string[]);
    const text = `SELECT ${what} ${from} ${after === undefined ? '' : `AND ${isAfter}`} ${tail}`;
    return (await database.query<Result>(text, [...values, ...bounds])).rows;
  }

  function unfitKey(fault: string): Error {
    return new Error(
      `keysetReader would lose rows, because its key (${key.join(', ')}) ${fault}. ` +
        'Use columns that are unique together and never NULL, such as a timestamp and then the id.',
    );
  }

  function read(after: string | undefined, context: ReadContext): AsyncIterable<Row> {
    const size = options.pageSize ?? context.chunkSize;
    // One row more than a page shows whether there is another, and whether it has the same key.
    const order = `ORDER BY ${keys.join()} LIMIT ${size + 1}`;
    let hasMore = true;
    return pagedItems(async () => {
      if (!hasMore) return undefined;
      if (after === undefined) {
        const hasNull = `AND (${keys.map((column) => `${column} IS NULL`).join(' OR ')}) LIMIT 1`;
        if ((await select(context, '1', undefined, hasNull)).length > 0) throw unfitKey('is NULL');
      }
      const stored = await select<StoredRow>(context, selection, after, order);
      const positions = stored.map((row) => row[POSITION_COLUMN]);
      if (positions.some((each, index) => each === positions[index + 1])) throw unfitKey('repeats');
      hasMore = stored.length > size;
      after = positions[size - 1];
      return hidePositions(stored.slice(0, size)) as Row[];
    });
  }

  async function count(after: string | undefined, context: ReadContext): Promise<number> {
    const [row] = await select<{ count: string }>(context, 'count(*)::text AS count', after);
    return Number(row!.count);
  }

  return {
    read,
    positionOf,
    count: options.count === false ? undefined : count,
    readAhead: options.readAhead ?? true,
  };
}
