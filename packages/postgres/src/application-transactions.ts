import { AsyncConfigurationError } from 'nestjs-async';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import { codeOf } from 'nestjs-async/internal/sql';
import type { Transaction } from 'nestjs-async/transactions';
import type { Store } from './store.js';

/** The schema, or our function in it, does not exist. Some ORMs keep the code only in the message. */
const IS_MISSING = /\b(3F000|42883)\b/;

/**
 * Calls our functions in a transaction of the application's, if that is on our database.
 *
 * The id in the comment of a table outlasts a restart and a failover. The database's name, or on
 * PGlite the time of its start, tells it from a copy.
 */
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
    const identity = identitySql(this.store, `pg_catalog.to_regclass('${schema}.durable_inbox')`);
    const text = `SELECT coalesce(${schema}.${name}(nullif($1::text, '')::json, nullif($2::text, '')::json)::text, '') AS result
                   WHERE ${identity} = $3::text`;
    try {
      const values = [toAscii(first ?? ''), toAscii(second ?? ''), this.identity];
      return onlyValueOf(await sql?.query(text, values));
    } catch (error) {
      if (isMissing(error)) return undefined;
      throw error;
    }
  }
}

/** The application's driver may rename columns. */
function onlyValueOf(answer: { rows: object[] } | undefined): string | undefined {
  return Object.values(answer?.rows[0] ?? {})[0] as string | undefined;
}

function identitySql({ database }: Store, table: string): string {
  const copy = database.isSingleProcess
    ? 'extract(epoch FROM pg_postmaster_start_time())'
    : 'pg_catalog.current_database()';
  return `pg_catalog.md5(pg_catalog.concat(pg_catalog.obj_description(${table}, 'pg_class'), ${copy}))`;
}

/** Only catalogs are read, which cannot fail and so cannot abort the application's transaction. */
function lookUpSql(store: Store): string {
  return `SELECT ${identitySql(store, 'c.oid')} AS identity
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
           WHERE n.nspname = '${store.schemaName}' AND c.relname = 'durable_inbox'`;
}

function isMissing(error: unknown): boolean {
  // Sequelize keeps the driver's error in `original`.
  const links = causeChain(error).flatMap((link) => [
    link,
    (Object(link) as { original?: unknown }).original,
  ]);
  return links.some(
    (link) => IS_MISSING.test(codeOf(link) ?? '') || /Code: `(3F000|42883)`/.test(messageOf(link)),
  );
}

/** JSON that no encoding of the application's connection can change. */
function toAscii(json: string): string {
  return json.replace(
    /[\u007f-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
