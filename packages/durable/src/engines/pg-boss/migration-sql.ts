import { readOptions, requirePeer } from 'nestjs-async/internal';
import { migrationSql, parseSchemaName } from 'nestjs-async/internal/sql';
import type * as PgBossExports from 'pg-boss';
import { DURABLE_SCHEMA } from './schema.js';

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
