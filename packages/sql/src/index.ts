// The SQL layer that locks, durable jobs and batch share. It is no part of the public API.

export { parseDatabase } from './database-source.js';
export type { DatabaseSource, PgClient, PGliteLike, PgPool, Queryable } from './database-source.js';
export type { Database, Notification, StatementOptions, Statements } from './database.js';
export { withDeadline } from './deadline.js';
export {
  codeOf,
  DatabaseTimeoutError,
  INSUFFICIENT_PRIVILEGE,
  isFatal,
  isOutage,
  LOCK_NOT_AVAILABLE,
  PoolUsedUpError,
} from './errors.js';
export { migrate, migrationSql, type Schema } from './migrations.js';
export { openDatabase } from './open-database.js';
export { BACKEND_COLUMNS, MAX_UNKNOWN_STATES } from './postgres/backend.js';
export { stateOfBackend, terminateBackend } from './postgres/backend.js';
export type { Backend } from './postgres/backend.js';
export { quoteIdentifier } from './quote.js';
export { DEFAULT_SCHEMA_NAME, parseSchemaName } from './schema-name.js';
export { hasSqlState, identityQuery, identitySql, toAscii } from './through-orm.js';
