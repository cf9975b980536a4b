import { AsyncConfigurationError } from 'nestjs-async';
import type { Database } from './database.js';
import { DEFAULT_TIMEOUT, pause } from './deadline.js';
import {
  codeOf,
  DatabaseTimeoutError,
  INSUFFICIENT_PRIVILEGE,
  LOCK_NOT_AVAILABLE,
} from './errors.js';
import { quoteIdentifier } from './quote.js';
import { DEFAULT_SCHEMA_NAME } from './schema-name.js';

type Migration = (quotedSchema: string) => string;

/** One component's tables. */
export interface Schema {
  /** A constant such as `'batch'`. */
  readonly component: string;
  /** The first is version 1. Append to them, and never edit a released one. */
  readonly migrations: readonly Migration[];
  /** The tables hold none of the users' data, so the database's encoding does not matter. */
  readonly anyEncoding?: boolean;
}

const OLDEST_POSTGRES = 13;

/** While a change to a table waits for its lock, all other users of the table wait behind it. */
const LOCK_TIMEOUT = 200;
const RETRY_DELAY = 800;
const TABLE_WAIT = 60_000;
const OTHER_NODE_WAIT = 600_000;

// The catalogs are queried directly. `IF NOT EXISTS` demands the right to create even what exists,
// and `to_regclass` may answer from a cache that predates the wait for the lock.
const historyTable = (name: string): string =>
  `SELECT FROM pg_catalog.pg_tables WHERE schemaname = '${name}' AND tablename = 'migrations'`;

const lockKey = (name: string): string => `hashtext('${name}.migrations')`;

/**
 * The script that brings a database of any earlier version up to date. It is one statement, so it
 * is atomic with or without a transaction around it, and it can be run again.
 *
 * @param name from `parseSchemaName`
 */
export function migrationSql(schema: Schema, name = DEFAULT_SCHEMA_NAME): string {
  const { component, migrations } = schema;
  const quoted = quoteIdentifier(name);
  const steps = migrations.map(
    (sql, index) => `
  IF NOT EXISTS (SELECT FROM ${quoted}.migrations WHERE component = '${component}' AND version = ${index + 1}) THEN
    EXECUTE $script$
${sql(quoted).trim()}
    $script$;
    INSERT INTO ${quoted}.migrations (component, version) VALUES ('${component}', ${index + 1});
  END IF;
`,
  );
  return `DO $migration$
BEGIN
  PERFORM pg_advisory_xact_lock(${lockKey(name)});

  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '${name}') THEN
    CREATE SCHEMA ${quoted};
  END IF;
  IF NOT EXISTS (${historyTable(name)}) THEN
    CREATE TABLE ${quoted}.migrations (
      component text NOT NULL,
      version integer NOT NULL,
      -- The oldest version of the component whose code can still work with this one's tables.
      compatible_from integer NOT NULL DEFAULT 1,
      applied_at timestamptz NOT NULL DEFAULT now(),
      PRIMARY KEY (component, version)
    );
  END IF;
${steps.join('')}END
$migration$;
`;
}

/**
 * Checks the server, and applies what is missing. Nodes may do so together, and tables that are up
 * to date need no right but SELECT. Tables of a later release are accepted, as a rolling deployment
 * and a rollback need, unless that release has marked them as incompatible.
 */
export async function migrate(
  database: Database,
  schema: Schema,
  name = DEFAULT_SCHEMA_NAME,
): Promise<void> {
  const { component } = schema;
  const startedAt = performance.now();
  try {
    await checkServer(database, schema);
    while (!(await isUpToDate(database, schema, name))) {
      const outcome = await tryToApply(database, schema, name);
      if (outcome === 'applied') return;

      const isTableBusy = outcome === 'table-busy';
      if (performance.now() - startedAt > (isTableBusy ? TABLE_WAIT : OTHER_NODE_WAIT)) {
        throw new DatabaseTimeoutError(
          `The ${component} tables in the schema ${name} could not be migrated, because ` +
            `${isTableBusy ? 'an open transaction is using them' : 'another process is still migrating'}. ` +
            `Find it in pg_stat_activity, and start the application again when it has ended.`,
        );
      }
      await pause(isTableBusy ? RETRY_DELAY : 50);
    }
  } catch (cause) {
    if (codeOf(cause) !== INSUFFICIENT_PRIVILEGE) throw cause;
    throw new AsyncConfigurationError(
      `The database role cannot read or create the ${component} tables: ${(cause as Error).message}. ` +
        `Start the application once as a role that can, then grant this one USAGE on the schema ` +
        `${name} and SELECT, INSERT, UPDATE and DELETE on its tables.`,
      { cause },
    );
  }
}

async function checkServer(database: Database, { component, anyEncoding }: Schema): Promise<void> {
  const { rows } = await database.query<{ major: number; encoding: string }>(
    `SELECT current_setting('server_version_num')::int / 10000 AS major,
            current_setting('server_encoding') AS encoding`,
  );
  const { major, encoding } = rows[0]!;
  if (major < OLDEST_POSTGRES) {
    throw new AsyncConfigurationError(
      `nestjs-async needs PostgreSQL ${OLDEST_POSTGRES} or later, but the server is version ${major}.`,
    );
  }
  // SQL_ASCII stores the bytes that it is given.
  if (!anyEncoding && encoding !== 'UTF8' && encoding !== 'SQL_ASCII') {
    throw new AsyncConfigurationError(
      `The ${component} tables must be able to hold any text, but the database's encoding is ` +
        `${encoding}. Use a database that was created with ENCODING 'UTF8'.`,
    );
  }
}

async function isUpToDate(database: Database, schema: Schema, name: string): Promise<boolean> {
  const { component, migrations } = schema;
  const history = await database.query(historyTable(name));
  if (history.rows.length === 0) return false;

  const { rows } = await database.query<{ version: number; compatibleFrom: number }>(
    `SELECT coalesce(max(version), 0) AS version, coalesce(max(compatible_from), 0) AS "compatibleFrom"
       FROM ${quoteIdentifier(name)}.migrations WHERE component = $1`,
    [component],
  );
  const { version, compatibleFrom } = rows[0]!;
  if (compatibleFrom > migrations.length) {
    throw new AsyncConfigurationError(
      `A later release of nestjs-async has migrated the ${component} tables to version ${version}, ` +
        `which this release (version ${migrations.length}) cannot use. Upgrade nestjs-async.`,
    );
  }
  return version >= migrations.length;
}

/** A migration may take as long as its table is large, so it runs as a user's statement does. */
async function tryToApply(
  database: Database,
  schema: Schema,
  name: string,
): Promise<'applied' | 'table-busy' | 'other-node'> {
  try {
    return await database.userTransaction(async (tx) => {
      // Under a stricter default, this node would not see what the one before it has applied.
      await tx.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
      await tx.query(
        `SELECT set_config('statement_timeout', '0', true),
                set_config('lock_timeout', '${LOCK_TIMEOUT}', true),
                set_config('idle_in_transaction_session_timeout', '${database.isSingleProcess ? 0 : 6 * DEFAULT_TIMEOUT}', true),
                set_config('search_path', 'pg_catalog', true)`,
      );
      const lock = await tx.query(`SELECT WHERE pg_try_advisory_xact_lock(${lockKey(name)})`);
      if (lock.rows.length === 0) return 'other-node';
      await tx.query(migrationSql(schema, name));
      return 'applied';
    });
  } catch (error) {
    if (codeOf(error) === LOCK_NOT_AVAILABLE) return 'table-busy';
    throw error;
  }
}
