import { parseText, readOptions } from 'nestjs-async/internal';
import { migrate, migrationSql, openDatabase, parseDatabase } from 'nestjs-async/internal/sql';
import type { Database, DatabaseSource } from 'nestjs-async/internal/sql';
import type { LockConnection, LockState, LockStore } from './lock-store.js';

export interface PostgresLockStoreOptions {
  /** Put before each job's name, to keep apart applications that share a database. Default: none. */
  prefix?: string;
}

const SCHEMA = {
  component: 'locks',
  migrations: [
    `CREATE TABLE nestjs_async.locks (
  job text PRIMARY KEY,
  token bigint NOT NULL,
  tick timestamptz NOT NULL,
  lease_end timestamptz NOT NULL
);`,
  ],
};

// Unlike now(), this does not stand still while a statement waits for a row.
const NOW = "date_trunc('milliseconds', clock_timestamp())";
const millis = (parameter: string): string => `${parameter}::float8 * interval '1 millisecond'`;
const epoch = (time: string): string => `coalesce(extract(epoch FROM ${time}) * 1000, 0)::bigint`;

const READ = `
  SELECT ${epoch(NOW)} AS now, coalesce(token, 0) AS token,
         ${epoch('tick')} AS tick, ${epoch('lease_end')} AS "leaseEnd"
  FROM (SELECT) AS always LEFT JOIN nestjs_async.locks ON job = $1`;

// Of two nodes that race, the second waits for the row, and then finds another token in it.
const ACQUIRE = `
  INSERT INTO nestjs_async.locks AS stored (job, token, tick, lease_end)
  VALUES ($1, $3, timestamptz 'epoch' + ${millis('$4')}, ${NOW} + ${millis('$5')})
  ON CONFLICT (job) DO UPDATE
  SET token = excluded.token, tick = excluded.tick, lease_end = excluded.lease_end
  WHERE stored.token = $2 AND stored.lease_end <= ${NOW}
  RETURNING job`;

const EXTEND = `
  UPDATE nestjs_async.locks SET lease_end = ${NOW} + ${millis('$3')}
  WHERE job = $1 AND token = $2 AND lease_end > ${NOW}
  RETURNING job`;

/**
 * Keeps the locks in PostgreSQL or PGlite, and creates its table at boot.
 *
 * @param database a `postgres://` URL, a `pg` Pool or a PGlite instance
 */
export function postgresLockStore(
  database: DatabaseSource,
  options: PostgresLockStoreOptions = {},
): LockStore {
  const source = parseDatabase(database, "postgresLockStore's database");
  const { prefix = '' } = readOptions(options, { prefix: parseText }, 'postgresLockStore');
  return {
    async open() {
      const opened = await openDatabase(source, 'postgresLockStore');
      try {
        await migrate(opened, SCHEMA);
      } catch (error) {
        await opened.close();
        throw error;
      }
      return connectionTo(opened, prefix);
    },
  };
}

/** The SQL that `postgresLockStore` runs at boot, for teams that run their own migrations. */
export function postgresLockStoreSql(): string {
  return migrationSql(SCHEMA);
}

function connectionTo(database: Database, prefix: string): LockConnection {
  const changes = async (text: string, job: string, ...values: number[]): Promise<boolean> =>
    (await database.query(text, [prefix + job, ...values])).rows.length > 0;
  return {
    async read(job) {
      const { rows } = await database.query<Record<keyof LockState, unknown>>(READ, [prefix + job]);
      const { now, token, tick, leaseEnd } = rows[0]!;
      return {
        now: Number(now),
        token: Number(token),
        tick: Number(tick),
        leaseEnd: Number(leaseEnd),
      };
    },
    acquire: (job, { expectedToken, token, tick, lease }) =>
      changes(ACQUIRE, job, expectedToken, token, tick, lease),
    extend: (job, token, lease) => changes(EXTEND, job, token, lease),
    close: () => database.close(),
  };
}
