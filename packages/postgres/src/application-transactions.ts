import { AsyncConfigurationError } from 'nestjs-async';
import { hasSqlState, identityQuery, identitySql, toAscii } from 'nestjs-async/internal/sql';
import type { Transaction } from 'nestjs-async/transactions';
import type { Store } from './store.js';

/** The schema, or our function in it, does not exist. */
const MISSING = ['3F000', '42883'];

/** Calls our functions in a transaction of the application's, if that is on our database. */
export class ApplicationTransactions {
  private constructor(
    private readonly store: Store,
    private readonly identity: string,
  ) {}

  static async open(store: Store): Promise<ApplicationTransactions> {
    const [row] = await store.rows<{ identity: string }>(lookUpSql(store));
    if (row) return new ApplicationTransactions(store, row.identity);
    throw new AsyncConfigurationError(
      `The table ${store.schemaName}.durable_inbox is missing, though ${store.schemaName}.migrations ` +
        'lists it. Restore it.',
    );
  }

  async joins({ sql }: Transaction): Promise<boolean> {
    return onlyValueOf(await sql?.query(lookUpSql(this.store))) === this.identity;
  }

  /**
   * One statement. Values and result are text, because every ORM passes that on unchanged.
   *
   * @returns `undefined` if the transaction is on another database
   */
  async call(
    { sql }: Transaction,
    name: string,
    first: string | null,
    second: string | null,
  ): Promise<string | undefined> {
    const { schema } = this.store;
    const identity = identitySql(
      this.store.database,
      `pg_catalog.to_regclass('${schema}.durable_inbox')`,
    );
    const text = `SELECT coalesce(${schema}.${name}(nullif($1::text, '')::json, nullif($2::text, '')::json)::text, '') AS result
                   WHERE ${identity} = $3::text`;
    try {
      const values = [toAscii(first ?? ''), toAscii(second ?? ''), this.identity];
      return onlyValueOf(await sql?.query(text, values));
    } catch (error) {
      if (hasSqlState(error, ...MISSING)) return undefined;
      throw error;
    }
  }
}

/** The application's driver may rename columns. */
function onlyValueOf(answer: { rows: object[] } | undefined): string | undefined {
  return Object.values(answer?.rows[0] ?? {})[0] as string | undefined;
}

const lookUpSql = ({ database, schemaName }: Store): string =>
  identityQuery(database, schemaName, 'durable_inbox');
