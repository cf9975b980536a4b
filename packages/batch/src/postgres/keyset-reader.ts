import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import {
  integerFrom,
  invalidOption,
  listOf,
  parseFlag,
  parseText,
  readOptions,
} from 'nestjs-async/internal';
import { openDatabase, type PgPool, type Queryable } from 'nestjs-async/internal/sql';
import type { ItemReader, ReadContext } from '../step/item-reader.js';
import { pagedItems } from '../step/paged-items.js';
import { KeysetQuery } from './keyset-query.js';
import { positionOf, userRowOf } from './source-row.js';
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
  /** Default `true`. Turn it off if the step changes rows that come later in the order. */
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

/** Through the SQL layer, a pool's connection that goes silent fails the query and is dropped. */
async function connect(given: Queryable): Promise<{ sql: Queryable; close: () => Promise<void> }> {
  if (!('totalCount' in given)) return { sql: given, close: () => Promise.resolve() };
  const database = await openDatabase(given as unknown as PgPool, 'keysetReader');
  return { sql: database.user, close: () => database.close() };
}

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

  // The line break ends a comment that the user's SQL may end with.
  const from = query
    ? `(${query.replace(/;$/, '')}\n) AS source`
    : quoteTable(table, schema, 'keysetReader');
  const source = { from, isTable: !query, where, values, key, columns };

  function unfitKey(fault: string): Error {
    return new Error(
      `keysetReader would lose rows, because its key (${key.join(', ')}) ${fault}. ` +
        'Use columns that are unique together and never NULL, such as a timestamp and then the id.',
    );
  }

  async function* pages(after: string | undefined, context: ReadContext): AsyncGenerator<Row[]> {
    const size = options.pageSize ?? context.chunkSize;
    const { sql, close } = await connect(options.database ?? context.database);
    try {
      const statements = await KeysetQuery.prepare(sql, source);
      if (after === undefined && (await statements.hasNullKey(sql))) throw unfitKey('is NULL');
      do {
        // One row more than a page shows whether there is another, and whether it has the same key.
        const { rows, positions, hasRepeatedKey } = await statements.page(sql, after, size + 1);
        if (hasRepeatedKey) throw unfitKey('repeats');
        after = rows.length > size ? positions[size - 1] : undefined;
        yield rows
          .slice(0, size)
          .map((row, index) => userRowOf(row, positions[index]!, statements.shape) as Row);
      } while (after !== undefined);
    } finally {
      await close();
    }
  }

  async function count(after: string | undefined, context: ReadContext): Promise<number> {
    const { sql, close } = await connect(options.database ?? context.database);
    return KeysetQuery.prepare(sql, source)
      .then((statements) => statements.count(sql, after))
      .finally(close);
  }

  return {
    read: (after, context) => pagedItems(pages(after, context)),
    positionOf,
    count: options.count === false ? undefined : count,
    readAhead: options.readAhead ?? true,
  };
}
