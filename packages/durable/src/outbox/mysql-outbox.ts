import { randomUUID } from 'node:crypto';
import { AsyncConfigurationError } from 'nestjs-async';
import { parseSchemaName } from 'nestjs-async/internal/sql';
import { errnoOf, inMysqlSession, parseMysqlPool } from './mysql-session.js';
import type { MysqlPool, MysqlSession } from './mysql-session.js';
import { MysqlOutboxTable, type MysqlLocation } from './mysql-table.js';
import type { Outbox } from './outbox.js';

const ACCESS_DENIED = [1044, 1142];

/** A schema of MySQL is a whole database, so the module's `schema` goes into the table's name. */
const tableNameOf = (schema: string): string => `${schema}_outbox`;

/** The comment tells this table from one of the same name on another server. */
function tableSql(name: string): string {
  return `CREATE TABLE IF NOT EXISTS \`${name}\` (
  seq BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  job LONGBLOB NOT NULL,
  size INT NOT NULL,
  written_at DATETIME(3) NOT NULL,
  not_before DATETIME(3)
) ENGINE = InnoDB COMMENT = 'nestjs-async ${randomUUID()}';
`;
}

/**
 * An outbox in the application's MySQL or MariaDB database.
 *
 * @param pool a pool of `mysql2/promise`, with a default database. It stays the application's.
 */
export function mysqlOutbox(pool: MysqlPool): Outbox {
  const source = parseMysqlPool(pool, 'The argument of mysqlOutbox()');
  return {
    migrationSql: ({ schema } = {}) => tableSql(tableNameOf(parseSchemaName(schema, 'schema'))),

    async open(schema) {
      const name = tableNameOf(schema);
      const location = await inMysqlSession(source, (session) => findOrCreate(session, name));
      return new MysqlOutboxTable(source, location);
    },
  };
}

async function findOrCreate(session: MysqlSession, name: string): Promise<MysqlLocation> {
  // As hex, the database's name needs no escaping, and no character set can change it.
  // Only MariaDB runs what is in the comment.
  const [hex, isMariaDb] = (await session.query('SELECT HEX(DATABASE()), 0 /*M! + 1 */'))[0]!;
  if (!hex) {
    throw new AsyncConfigurationError(
      'The pool of mysqlOutbox() has no default database. Give it the `database` option.',
    );
  }
  const identitySql = `SELECT HEX(TABLE_COMMENT) AS identity FROM information_schema.TABLES
    WHERE TABLE_SCHEMA = _utf8 X'${hex}' AND TABLE_NAME = '${name}'`;

  // Looking first lets a user with no CREATE right boot, once the table exists.
  if ((await session.query(identitySql)).length === 0) await create(session, name);
  const [identity] = (await session.query(identitySql))[0]!;
  const database = Buffer.from(hex, 'hex').toString().replaceAll('`', '``');
  return {
    table: `\`${database}\`.\`${name}\``,
    identitySql,
    identity: identity!,
    isMariaDb: isMariaDb === '1',
  };
}

async function create(session: MysqlSession, name: string): Promise<void> {
  try {
    await session.query(tableSql(name));
  } catch (cause) {
    if (!ACCESS_DENIED.includes(errnoOf(cause))) throw cause;
    throw new AsyncConfigurationError(
      `The MySQL user cannot create the table ${name}. Run the SQL of mysqlOutbox(pool).migrationSql() ` +
        'as a user who can, then grant this one SELECT, INSERT, UPDATE and DELETE on the table.',
      { cause },
    );
  }
}
