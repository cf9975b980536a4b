// For statements that go through the application's ORM, in one of its transactions.

import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import type { Database } from './database.js';
import { codeOf } from './errors.js';

/** JSON that no driver, and no encoding of the application's connection, can change. */
export function toAscii(json: string): string {
  return json.replace(
    /[\u007f-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Sequelize keeps the driver's error as `parent`, and Prisma has its code in the message. */
export function hasSqlState(error: unknown, ...states: string[]): boolean {
  return causeChain(error).some((link) => {
    const codes = [link, (Object(link) as { parent?: unknown }).parent].map(codeOf);
    return states.some(
      (state) => codes.includes(state) || messageOf(link).includes(`\`${state}\``),
    );
  });
}

/**
 * SQL for a text that only this very table has. The id in its comment outlasts a restart and a
 * failover. The database's name, or on PGlite the time of its start, tells it from a copy.
 *
 * @param oid SQL for the table's
 */
export function identitySql({ isSingleProcess }: Database, oid: string): string {
  const copy = isSingleProcess
    ? 'extract(epoch FROM pg_postmaster_start_time())'
    : 'pg_catalog.current_database()';
  return `pg_catalog.md5(pg_catalog.concat(pg_catalog.obj_description(${oid}, 'pg_class'), ${copy}))`;
}

/** A query for a table's `identity`. It reads only catalogs, so it cannot fail a transaction. */
export function identityQuery(database: Database, schema: string, table: string): string {
  return `SELECT ${identitySql(database, 'c.oid')} AS identity
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
           WHERE n.nspname = '${schema}' AND c.relname = '${table}'`;
}
