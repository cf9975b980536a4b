import { quoteIdentifier, type Queryable } from 'nestjs-async/internal/sql';
import type { FetchedRow, RowShape } from './source-row.js';

export interface KeysetSource {
  /** A quoted table, or a query in parentheses with an alias. */
  readonly from: string;
  readonly isTable: boolean;
  readonly where: string;
  readonly values: readonly unknown[];
  readonly key: readonly string[];
  readonly columns: readonly string[] | undefined;
}

export interface KeysetPage {
  readonly rows: FetchedRow[];
  readonly positions: string[];
  readonly hasRepeatedKey: boolean;
}

/** The extra column with each row's position. */
const POSITION_COLUMN = 'nestjs_async_position';
/** Rows with equal keys have the same number in this extra column. */
const RANK_COLUMN = 'nestjs_async_rank';

/** Every driver gives all of such a value. */
const EXACT_TYPES =
  /^(text|character varying|bpchar|boolean|smallint|real|double precision|uuid|bytea)$/;
/** Equal values of these types print alike. Others need not: 1000 equals 1000.0. */
const ONE_SPELLING_TYPES =
  /^(boolean|smallint|integer|bigint|uuid|bytea|date|timestamp with.* zone)$/;

// For this one statement. Under other settings a float loses digits, and the text of a date can
// be read in two ways. PostgreSQL evaluates the condition once, before it fetches any row.
const PRINT_EXACTLY = `(SELECT set_config('DateStyle', 'ISO', true) ||
                              set_config('extra_float_digits', '3', true)) IS NOT NULL`;

/** The statements of one keysetReader, written for the types of its columns. */
export class KeysetQuery {
  readonly shape: RowShape;
  readonly #keys: string[];
  readonly #selection: string;
  readonly #isAfter: string;
  readonly #positionColumn: string;
  readonly #needsRank: boolean;

  private constructor(
    private readonly source: KeysetSource,
    names: readonly string[],
    types: ReadonlyMap<string, string>,
    isExact: (type: string) => boolean,
  ) {
    const inexact = names
      .map((name, index) => ({ name, type: types.get(name)!, textName: `nestjs_async_${index}` }))
      .filter(({ type }) => !isExact(type));
    this.shape = { names, inexact };

    const keys = (this.#keys = source.key.map(quoteIdentifier));
    const keyTypes = source.key.map((name) => types.get(name)!);
    const texts = keys.map((column) => `${column}::text`).join();
    const position = keys.length === 1 ? texts : `json_build_array(${texts})::text`;
    // The usual key, one integer, is its own position. That spares fetching it twice.
    const isOwnPosition =
      /^(integer|bigint)$/.test(keyTypes.join()) &&
      isExact(keyTypes[0]!) &&
      names.includes(source.key[0]!);
    this.#positionColumn = isOwnPosition ? source.key[0]! : POSITION_COLUMN;
    this.#needsRank = !keyTypes.every((type) => ONE_SPELLING_TYPES.test(type));
    this.#selection = [
      ...names.map(quoteIdentifier),
      ...inexact.map(({ name, textName }) => `${quoteIdentifier(name)}::text AS ${textName}`),
      ...(isOwnPosition ? [] : [`${position} AS ${POSITION_COLUMN}`]),
      ...(this.#needsRank
        ? [`(rank() OVER (ORDER BY ${keys.join()}))::text AS ${RANK_COLUMN}`]
        : []),
    ].join();
    // The server casts the bounds from text. PGlite would refuse text for a boolean or a bytea.
    const first = source.values.length + 1;
    const bounds = keyTypes.map((type, index) => `$${first + index}::text::${type}`);
    this.#isAfter = `(${keys.join()}) > (${bounds.join()})`;
  }

  /** Asks the database for the columns and their types. It reads no row. */
  static async prepare(database: Queryable, given: KeysetSource): Promise<KeysetQuery> {
    const describe = async <Row>(
      source: KeysetSource,
      columns: string,
      what: string,
    ): Promise<Row> => {
      const { rows } = await database.query<Row>(
        `SELECT ${what} FROM (SELECT) AS one
           LEFT JOIN (SELECT ${columns} ${rowsOf(source)} LIMIT 0) AS nestjs_async_row ON true`,
        [...source.values],
      );
      return rows[0]!;
    };

    const listed = await describe<{ names: string }>(
      given,
      given.isTable && given.columns ? given.columns.map(quoteIdentifier).join() : '*',
      `to_json(ARRAY(SELECT json_object_keys(to_json(each))
                       FROM (SELECT nestjs_async_row.*) AS each))::text AS names`,
    );
    const all = JSON.parse(listed.names) as string[];
    // Of the columns that a join gives one name, a driver shows the last.
    const aliases = all.map((name, index) =>
      all.includes(name, index + 1) ? `nestjs_async_hidden_${index}` : quoteIdentifier(name),
    );
    const from = given.isTable ? given.from : `${given.from} (${aliases.join()})`;
    const source = { ...given, from };

    const names = [...new Set(given.columns ?? all)];
    const typed = [...new Set([...names, ...given.key])];
    const columns = typed.map(quoteIdentifier);
    // Next to NULL, a domain becomes its base type.
    const typeNames = columns.map((name) => `format_type(pg_typeof(COALESCE(${name}, NULL)), -1)`);
    const probe = await describe<
      { types: string } & Record<'integer' | 'bigint' | 'numeric', unknown>
    >(
      source,
      columns.join(),
      `to_json(ARRAY[${typeNames.join()}])::text AS types,
       1 AS integer, 9007199254740993::bigint AS bigint, 0.10::numeric AS numeric`,
    );
    const types = JSON.parse(probe.types) as string[];
    // Applications often give their driver parsers of their own for these.
    const isExact = (type: string): boolean =>
      EXACT_TYPES.test(type) ||
      (type === 'integer' && String(probe.integer) === '1') ||
      (type === 'bigint' && String(probe.bigint) === '9007199254740993') ||
      (type === 'numeric' && probe.numeric === '0.10');
    const byName = new Map(typed.map((name, index) => [name, types[index]!]));
    return new KeysetQuery(source, names, byName, isExact);
  }

  async page(database: Queryable, after: string | undefined, size: number): Promise<KeysetPage> {
    const tail = `AND ${PRINT_EXACTLY} ORDER BY ${this.#keys.join()} LIMIT ${size}`;
    const rows = await this.#select<FetchedRow>(database, this.#selection, after, tail);
    const positions = rows.map((row) => String(row[this.#positionColumn]));
    const keys = this.#needsRank ? rows.map((row) => row[RANK_COLUMN]) : positions;
    return { rows, positions, hasRepeatedKey: keys.some((key, index) => key === keys[index + 1]) };
  }

  async count(database: Queryable, after: string | undefined): Promise<number> {
    const [row] = await this.#select<{ count: string }>(database, 'count(*)::text AS count', after);
    return Number(row!.count);
  }

  async hasNullKey(database: Queryable): Promise<boolean> {
    const tail = `AND (${this.#keys.map((column) => `${column} IS NULL`).join(' OR ')}) LIMIT 1`;
    return (await this.#select(database, '1', undefined, tail)).length > 0;
  }

  async #select<Row>(
    database: Queryable,
    what: string,
    after: string | undefined,
    tail = '',
  ): Promise<Row[]> {
    const { source } = this;
    const bounds =
      after === undefined
        ? []
        : source.key.length === 1
          ? [after]
          : (JSON.parse(after) as string[]);
    const condition = after === undefined ? '' : `AND ${this.#isAfter}`;
    const text = `SELECT ${what} ${rowsOf(source)} ${condition} ${tail}`;
    return (await database.query<Row>(text, [...source.values, ...bounds])).rows;
  }
}

/** The line break ends a comment that the user's SQL may end with. */
function rowsOf({ from, where }: KeysetSource): string {
  return `FROM ${from} WHERE (${where}\n)`;
}
