import { AsyncConfigurationError } from 'nestjs-async';
import { loadPeer } from 'nestjs-async/internal';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import { codeOf, INSUFFICIENT_PRIVILEGE, migrate, type Database } from 'nestjs-async/internal/sql';
import type * as PgBossExports from 'pg-boss';
import { DURABLE_SCHEMA } from './schema.js';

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
    if (codeOf(cause) !== INSUFFICIENT_PRIVILEGE) throw error;
    throw new AsyncConfigurationError(
      `The database role cannot read, create or migrate the tables of DurableModule: ` +
        `${messageOf(cause)}. Run the script that durableMigrationSql() gives, or start the ` +
        `application once, as a role that can. This role needs USAGE on the schema ${schema}, ` +
        'and SELECT, INSERT, UPDATE and DELETE on its tables.',
      { cause },
    );
  }
}
