import { AsyncConfigurationError } from 'nestjs-async';
import type { Database } from './database.js';

/** One component's tables, which all live in the schema `nestjs_async`. */
export interface Schema {
  /** A constant such as `'batch'`. */
  readonly component: string;
  /** SQL scripts; the first is version 1. Append to them, and never edit a released one. */
  readonly migrations: readonly string[];
}

const INSUFFICIENT_PRIVILEGE = '42501';

// The catalogs are queried directly. `IF NOT EXISTS` demands the right to create even what exists,
// and `to_regclass` may answer from a cache that predates the wait for the lock.
const HISTORY_TABLE = `SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'nestjs_async' AND tablename = 'migrations'`;

/**
 * The script that brings a database of any earlier version up to date. It is one statement, so it
 * is atomic with or without a transaction around it, and it can be run again.
 */
export function migrationSql({ component, migrations }: Schema): string {
  const steps = migrations.map(
    (script, index) => `
  IF NOT EXISTS (SELECT FROM nestjs_async.migrations WHERE component = '${component}' AND version = ${index + 1}) THEN
    EXECUTE $script$
${script.trim()}
    $script$;
    INSERT INTO nestjs_async.migrations (component, version) VALUES ('${component}', ${index + 1});
  END IF;
`,
  );
  return `DO $migration$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('nestjs_async.migrations'));

  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'nestjs_async') THEN
    CREATE SCHEMA nestjs_async;
  END IF;
  IF NOT EXISTS (${HISTORY_TABLE}) THEN
    CREATE TABLE nestjs_async.migrations (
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
 * Applies what is missing. Nodes may do so together, and tables that are up to date need no right
 * but SELECT. Tables of a later release are accepted, as a rolling deployment and a rollback need,
 * unless that release has marked them as incompatible.
 */
export async function migrate(database: Database, schema: Schema): Promise<void> {
  const { component, migrations } = schema;
  try {
    const { version, compatibleFrom } = await storedVersion(database, component);
    if (compatibleFrom > migrations.length) {
      throw new AsyncConfigurationError(
        `A later release of nestjs-async has migrated the ${component} tables to version ${version}, ` +
          `which this release (version ${migrations.length}) cannot use. Upgrade nestjs-async.`,
      );
    }
    if (version >= migrations.length) return;

    await database.transaction(async (tx) => {
      // Under a stricter default, the node that waited for the lock would not see the winner's work.
      await tx.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
      await tx.query(migrationSql(schema));
    });
  } catch (cause) {
    if ((cause as { code?: string }).code !== INSUFFICIENT_PRIVILEGE) throw cause;
    throw new AsyncConfigurationError(
      `The database role cannot read or create the ${component} tables: ${(cause as Error).message}. ` +
        `Start the application once as a role that can, then grant this one USAGE on the schema ` +
        `nestjs_async and SELECT, INSERT, UPDATE and DELETE on its tables.`,
      { cause },
    );
  }
}

interface StoredVersion {
  version: number;
  compatibleFrom: number;
}

async function storedVersion(database: Database, component: string): Promise<StoredVersion> {
  const history = await database.query(`SELECT true WHERE EXISTS (${HISTORY_TABLE})`);
  if (history.rows.length === 0) return { version: 0, compatibleFrom: 0 };
  const { rows } = await database.query<StoredVersion>(
    `SELECT coalesce(max(version), 0) AS version, coalesce(max(compatible_from), 0) AS "compatibleFrom"
       FROM nestjs_async.migrations WHERE component = $1`,
    [component],
  );
  return rows[0]!;
}
