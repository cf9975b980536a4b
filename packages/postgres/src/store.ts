import { AsyncLocalStorage } from 'node:async_hooks';
import { retryOutages } from 'nestjs-async/internal';
import { codeOf, quoteIdentifier } from 'nestjs-async/internal/sql';
import type { Database, StatementOptions, Statements } from 'nestjs-async/internal/sql';
import { News } from './news.js';

export interface CallOptions extends StatementOptions {
  /** Default: the pool. */
  readonly through?: Statements;
  /** News that is known beforehand, and so goes out in the same round trip. */
  readonly announced?: readonly string[];
}

/** For a write that can be made again if a crash of the database undoes it. */
export const UNFLUSHED: StatementOptions = { settings: { synchronous_commit: 'off' } };

/** For a query that may have to read a large part of the history. */
export const SLOW: StatementOptions = { timeout: 60_000 };

/** For a query that is to be planned as the functions of `schema/` are. */
export const BY_INDEX: StatementOptions = {
  settings: { enable_seqscan: 'off', enable_hashjoin: 'off', enable_mergejoin: 'off' },
};

const DEADLOCK = '40P01';

/** The database and the schema of one engine. */
export class Store {
  /** Quoted. */
  readonly schema: string;
  readonly news: News;
  readonly #peeks = new AsyncLocalStorage<Statements | undefined>();

  constructor(
    readonly database: Database,
    readonly schemaName: string,
    readonly onTrouble: (error: unknown) => void,
  ) {
    this.schema = quoteIdentifier(schemaName);
    this.news = new News(database, schemaName, onTrouble);
  }

  get isPeeking(): boolean {
    return this.#peeks.getStore() !== undefined;
  }

  /** Sends the statements of `read` through `Database.peek`. */
  peek<Result>(read: () => Promise<Result>): Promise<Result> {
    return this.#peeks.run(this.database.peek, read);
  }

  /** Calls a function of `schema/` in one round trip, and passes on the news that it has noted. */
  async call<Result>(
    name: string,
    values: readonly unknown[] = [],
    options: CallOptions = {},
  ): Promise<Result> {
    const parameters = values.map((_, index) => `$${index + 1}`).join(', ');
    const text = `SELECT result, pg_catalog.current_setting('nestjs_async.news', true) AS news
                    FROM ${this.schema}.${name}(${parameters}) result`;
    const sql = options.through ?? this.#peeks.getStore() ?? this.database;
    const { announced = [], timeout, settings } = options;
    const notify = announced.length > 0 ? this.news.notification(announced) : undefined;
    const { rows } = await retryOutages(
      () =>
        sql.query<{ result: Result; news: string | null }>(text, values, {
          timeout,
          settings,
          notify,
          isSelfContained: true,
        }),
      (error) => codeOf(error) === DEADLOCK,
    );
    const { result, news } = rows[0]!;
    const noted = news ? (JSON.parse(`[${news.slice(1)}]`) as string[]) : [];
    this.news.hear(announced);
    this.news.tell(noted.filter((item) => !announced.includes(item)));
    return result;
  }

  async rows<Row>(
    text: string,
    values: readonly unknown[] = [],
    options?: StatementOptions,
  ): Promise<Row[]> {
    return (await (this.#peeks.getStore() ?? this.database).query<Row>(text, values, options)).rows;
  }
}

/** Statements that lock several jobs take them in one order, so that they do not deadlock. */
export function byId(left: { id: string }, right: { id: string }): number {
  return left.id < right.id ? -1 : 1;
}

/** A list as one JSON value, where an array would be sent as an SQL array. NULL if it is empty. */
export function asJson(items: readonly unknown[]): string | null {
  return items.length > 0 ? JSON.stringify(items) : null;
}
