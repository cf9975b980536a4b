// The SQL layer that locks, durable jobs and batch share. It is no part of the public API.

export { parseDatabase } from './database-source.js';
export type { DatabaseSource, PgClient, PGliteLike, PgPool, Queryable } from './database-source.js';
export { openDatabase, type Database } from './database.js';
export { migrate, migrationSql, type Schema } from './migrations.js';
export { DEFAULT_PAGE_LIMIT, isRowId, pageOf, pageParsers, type Page } from './paging.js';
export { quoteIdentifier } from './quote.js';
export { storedError, type StoredError } from './stored-error.js';
