import { quoteIdentifier } from 'nestjs-async/internal/sql';
import type { Database, StatementOptions, Statements } from 'nestjs-async/internal/sql';

/**
 * A queue is mostly empty when PostgreSQL samples it, so after a burst the planner believes that
 * reading all of it is cheap. Each of our statements has an index, and this keeps it on that.
 *
 * For the same reason some statements append `|| ''` to a column. That hides the column's index from
 * the planner, so it takes the more selective one.
 */
const BY_INDEX = { enable_seqscan: 'off', enable_hashjoin: 'off', enable_mergejoin: 'off' };

/** The database and the schema of one engine. */
export class Store {
  /** Quoted. */
  readonly schema: string;
  readonly jobs: string;

  constructor(
    readonly database: Database,
    readonly schemaName: string,
    readonly sql: Statements = database,
  ) {
    this.schema = quoteIdentifier(schemaName);
    this.jobs = `${this.schema}.durable_jobs`;
  }

  async rows<Row>(
    text: string,
    values: readonly unknown[] = [],
    options: StatementOptions = {},
  ): Promise<Row[]> {
    const settings = { ...BY_INDEX, ...options.settings };
    return (await this.sql.query<Row>(text, values, { ...options, settings })).rows;
  }

  /** The same store, with its statements sent through `sql`. */
  through(sql: Statements): Store {
    return new Store(this.database, this.schemaName, sql);
  }

  /** Joins the transaction that this store is in, if it is in one. */
  transaction<Result>(work: (store: Store) => Promise<Result>): Promise<Result> {
    if (this.sql !== this.database) return work(this);
    return this.database.transaction((tx) => work(this.through(tx)));
  }

  /** Takes locks of this schema until the transaction ends. Only our own transactions take them. */
  async lock(purpose: string, numbers: readonly number[] = [0]): Promise<void> {
    await this.rows(
      'SELECT pg_advisory_xact_lock(hashtext($1), n)::text FROM unnest($2::int[]) n',
      [`${this.schemaName}.${purpose}`, numbers.toSorted((left, right) => left - right)],
    );
  }
}

/** SQL for a number of milliseconds as an interval. Text would overflow at 25 days before PostgreSQL 15. */
export const millis = (expression: string): string => `(${expression}) * interval '1 millisecond'`;

/** SQL for epoch milliseconds as a time. */
export const instant = (expression: string): string => `to_timestamp((${expression}) / 1000.0)`;

/** SQL for the milliseconds from now until a time. */
export const millisUntil = (expression: string): string =>
  `(extract(epoch FROM (${expression}) - now()) * 1000)::float8`;

/** SQL for the name of the limit that a key belongs to. */
export const limitOf = (key: string): string => `regexp_replace(${key}, ':[^:]*$', '')`;

/** Statements that lock several jobs take them in one order, so that they do not deadlock. */
export function byId(left: { id: string }, right: { id: string }): number {
  return left.id < right.id ? -1 : 1;
}
