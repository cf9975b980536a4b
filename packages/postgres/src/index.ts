export { postgresEngine } from './engine.js';
export { outboxTableSql } from './schema/released-formats.js';
export { durableMigrationSql } from './schema/schema.js';
