import { AsyncConfigurationError } from 'nestjs-async';
import { readOptions } from 'nestjs-async/internal';
import { codeOf, migrate, migrationSql, parseSchemaName } from 'nestjs-async/internal/sql';
import { quoteIdentifier, type Database, type Schema } from 'nestjs-async/internal/sql';
import { ADDING } from './adding.js';
import { CLAIMING } from './claiming.js';
import { CONTROLS } from './controls.js';
import { INBOX } from './inbox.js';
import { LIMITS } from './limits.js';
import { READING } from './reading.js';
import { version1, version2 } from './released-formats.js';
import { SETTLING } from './settling.js';
import { TABLES } from './tables.js';
import { TRANSITIONS } from './transitions.js';
import { SET_OLD_TABLES_ASIDE, UPGRADE } from './upgrade.js';
import { UPKEEP } from './upkeep.js';
import { WORKFLOWS } from './workflows.js';

const FUNCTIONS = [
  TRANSITIONS,
  ADDING,
  LIMITS,
  CLAIMING,
  SETTLING,
  CONTROLS,
  INBOX,
  UPKEEP,
  WORKFLOWS,
  READING,
];

/** The functions keep this search path, so their SQL can name our tables without the schema. */
const version3 = (schema: string): string => `
SELECT set_config('nestjs_async.search_path', current_setting('search_path'), true);
SET LOCAL search_path = ${schema}, pg_temp;
${[SET_OLD_TABLES_ASIDE, TABLES, ...FUNCTIONS, UPGRADE].join('')}
-- The code of formats 1 and 2 refuses to boot on these tables.
UPDATE migrations SET compatible_from = 3 WHERE component = 'durable';
SELECT set_config('search_path', current_setting('nestjs_async.search_path'), true);
`;

const DURABLE_SCHEMA: Schema = { component: 'durable', migrations: [version1, version2, version3] };

const ROWS_IN_A_STEP = 2_000;
const STEP_TIMEOUT = 120_000;

/** The script is one transaction, so it moves only this much, and leaves the rest to the first boot. */
const STEPS_IN_THE_SCRIPT = 25;

const UNDEFINED_FUNCTION = '42883';

const isUpgradingSql = (name: string): string =>
  `EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = '${name}' AND tablename = 'old_jobs')`;

/**
 * The script that creates the tables of `DurableModule`, or brings them up to date, for an
 * application whose own role may not. It can be run again, and inside a transaction.
 */
export function durableMigrationSql(options: { schema?: string } = {}): string {
  const given = readOptions(options, { schema: parseSchemaName }, 'durableMigrationSql');
  const name = parseSchemaName(given.schema, 'durableMigrationSql.schema');
  return `${migrationSql(DURABLE_SCHEMA, name)}
DO $upgrade$
BEGIN
  FOR step IN 1..${STEPS_IN_THE_SCRIPT} LOOP
    EXIT WHEN NOT ${isUpgradingSql(name)};
    PERFORM ${quoteIdentifier(name)}.durable_upgrade(${ROWS_IN_A_STEP});
  END LOOP;
END
$upgrade$;
`;
}

/** Brings the tables up to date. Each step of old jobs commits by itself, so a kill loses nothing. */
export async function prepareTables(database: Database, name: string): Promise<void> {
  try {
    await migrate(database, DURABLE_SCHEMA, name);
  } catch (error) {
    if (!(error instanceof AsyncConfigurationError) || !error.cause) throw error;
    const cure = 'Or run the script that durableMigrationSql() gives.';
    throw new AsyncConfigurationError(`${error.message} ${cure}`, { cause: error.cause });
  }
  const isUpgrading = async (): Promise<boolean> =>
    (await database.query(`SELECT WHERE ${isUpgradingSql(name)}`)).rows.length > 0;
  const step = `SELECT ${quoteIdentifier(name)}.durable_upgrade(${ROWS_IN_A_STEP})`;
  while (await isUpgrading()) {
    await database.query(step, [], { timeout: STEP_TIMEOUT }).catch(async (error: unknown) => {
      // Another process may have finished the upgrade, and dropped its function.
      if (codeOf(error) !== UNDEFINED_FUNCTION || (await isUpgrading())) throw error;
    });
  }
}
