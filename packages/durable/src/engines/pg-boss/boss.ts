import { AsyncConfigurationError } from 'nestjs-async';
import { loadPeer, readOptions, requirePeer } from 'nestjs-async/internal';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import { migrate, migrationSql, parseSchemaName, type Database } from 'nestjs-async/internal/sql';
import type * as PgBossExports from 'pg-boss';
import { DURABLE_SCHEMA } from './schema.js';

const INSUFFICIENT_PRIVILEGE = '42501';
const MIGRATION_TIMEOUT = 10 * 60_000;

/** A boot that fails runs no shutdown hook, and pg-boss's timers would keep that process alive. */
const backgroundClock: PgBossExports.Clock = {
  now: () => Date.now(),
  setTimeout: (callback, delay) => setTimeout(callback, delay).unref(),
  setInterval: (callback, delay) => setInterval(callback, delay).unref(),
  clearTimeout: (timer) => clearTimeout(timer as NodeJS.Timeout),
  clearInterval: (timer) => clearInterval(timer as NodeJS.Timeout),
};

/** pg-boss sends its migrations as scripts, and builds indexes in the background. */
const isSlowByDesign = (text: string): boolean => /^\s*(BEGIN;|(CREATE|DROP) .*INDEX)/.test(text);

/** Brings our tables and those of pg-boss up to date, and starts it with no workers of its own. */
export async function startBoss(
  database: Database,
  schema: string,
  onTrouble: (error: unknown) => void,
): Promise<PgBossExports.PgBoss> {
  const { PgBoss } = await loadPeer('DurableModule', 'pg-boss', () => import('pg-boss'));
  const boss = new PgBoss({
    db: {
      executeSql: (text, values) =>
        database.query(text, values, isSlowByDesign(text) ? { timeout: MIGRATION_TIMEOUT } : {}),
    },
    backend: database.isSingleProcess ? 'pglite' : 'postgres',
    schema,
    createSchema: false,
    // Its supervisor counts every queue's jobs over and over, and knows nothing of our tables.
    supervise: false,
    schedule: false,
    registerInstance: false,
    openTelemetry: { enabled: false },
    clock: backgroundClock,
  });
  boss.on('error', onTrouble);
  try {
    await migrate(database, DURABLE_SCHEMA, schema);
    return await boss.start();
  } catch (error) {
    await boss.stop({ graceful: false });
    const cause = causeChain(error).at(-1);
    if ((cause as { code?: string }).code !== INSUFFICIENT_PRIVILEGE) throw error;
    throw new AsyncConfigurationError(
      `The database role cannot read, create or migrate the tables of DurableModule: ` +
        `${messageOf(cause)}. Run the script that durableMigrationSql() gives, or start the ` +
        `application once, as a role that can. This role needs USAGE on the schema ${schema}, ` +
        'and SELECT, INSERT, UPDATE and DELETE on its tables.',
      { cause },
    );
  }
}

/** The script upgrades pg-boss's tables from this version, which is before any that we support. */
const OLDEST_BOSS_VERSION = 46;

/**
 * The script that creates the tables of `DurableModule`, or brings them up to date, for an
 * application whose own role may not. It can be run again, and inside a transaction.
 */
export function durableMigrationSql(options: { schema?: string } = {}): string {
  const given = readOptions(options, { schema: parseSchemaName }, 'durableMigrationSql');
  const schema = parseSchemaName(given.schema, 'durableMigrationSql.schema');
  const pgBoss = requirePeer<typeof PgBossExports>('durableMigrationSql()', 'pg-boss');
  const execute = (plan: string): string =>
    `EXECUTE $plan$${plan.replace(/^\s*(BEGIN|COMMIT);$| CONCURRENTLY/gm, '')}$plan$;`;

  const construction = pgBoss.getConstructionPlans(schema, { createSchema: false });
  const latest = Number(/\.version\s*\(version\) VALUES \('?(\d+)/.exec(construction)![1]);
  const upgrades = Array.from({ length: latest - OLDEST_BOSS_VERSION }, (_, index) => {
    const version = OLDEST_BOSS_VERSION + index;
    return `
  IF (SELECT version FROM ${schema}.version) = ${version} THEN
    ${execute(pgBoss.getMigrationPlans(schema, version))}
  END IF;`;
  });
  return `${migrationSql(DURABLE_SCHEMA, schema)}
DO $pg_boss$
BEGIN
  IF to_regclass('${schema}.version') IS NULL THEN
    ${execute(construction)}
  END IF;${upgrades.join('')}
END
$pg_boss$;
`;
}
