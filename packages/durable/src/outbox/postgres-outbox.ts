import { outboxTableSql } from 'nestjs-async/internal/postgres';
import { migrate, migrationSql, openDatabase } from 'nestjs-async/internal/sql';
import { parseDatabase, parseSchemaName } from 'nestjs-async/internal/sql';
import type { DatabaseSource, Schema } from 'nestjs-async/internal/sql';
import type { Outbox } from './outbox.js';
import { PostgresOutboxTable } from './postgres-table.js';

const TABLE = 'outbox';

const SCHEMA: Schema = {
  component: 'outbox',
  migrations: [(schema) => outboxTableSql(schema, TABLE)],
  anyEncoding: true, // Rows are ASCII.
};

/**
 * An outbox in the application's PostgreSQL database, for jobs that are kept somewhere else.
 *
 * @param database a `postgres://` URL, a `pg` Pool or a PGlite instance
 */
export function postgresOutbox(database: DatabaseSource): Outbox {
  const source = parseDatabase(database, 'The argument of postgresOutbox()');
  return {
    migrationSql: ({ schema } = {}) => migrationSql(SCHEMA, parseSchemaName(schema, 'schema')),

    async open(schema) {
      const opened = await openDatabase(source, 'postgresOutbox()');
      try {
        await migrate(opened, SCHEMA, schema);
        return await PostgresOutboxTable.open(opened, schema, TABLE);
      } catch (error) {
        await opened.close();
        throw error;
      }
    },
  };
}
