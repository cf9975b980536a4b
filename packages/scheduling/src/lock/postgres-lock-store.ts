import { Batcher, nextTurn, parseText, readOptions } from 'nestjs-async/internal';
import { DEFAULT_SCHEMA_NAME } from 'nestjs-async/internal/sql';
import { isOutage, migrate, migrationSql, openDatabase } from 'nestjs-async/internal/sql';
import { parseDatabase, parseSchemaName, quoteIdentifier } from 'nestjs-async/internal/sql';
import type { Database, DatabaseSource, Schema } from 'nestjs-async/internal/sql';
import type { LockChange, LockConnection, LockState, LockStore } from './lock-store.js';

export interface PostgresLockStoreOptions {
  /** Where the table is, to keep apart applications that share a database. Default `'nestjs_async'`. */
  schema?: string;
  /** Put before each job's name. Default: none. */
  prefix?: string;
}

const SCHEMA: Schema = {
  component: 'locks',
  anyEncoding: true,
  migrations: [
    (schema) => `CREATE TABLE ${schema}.locks (
  job text PRIMARY KEY,
  token bigint NOT NULL,
  tick timestamptz NOT NULL,
  lease_end timestamptz NOT NULL
);`,
    (schema) => `ALTER TABLE ${schema}.locks
  ADD COLUMN holder text,
  ADD COLUMN trigger text,
  ADD COLUMN paused boolean NOT NULL DEFAULT false;`,
  ],
};

// Unlike now(), this does not stand still while a statement waits for a row.
const NOW = "date_trunc('milliseconds', clock_timestamp())";
const millis = (value: string): string => `${value} * interval '1 millisecond'`;
const epoch = (time: string): string =>
  `round(coalesce(extract(epoch FROM ${time}) * 1000, 0))::float8`;

// These three statements serve many schedules at once, with an array for each field. The two that write
// lock their rows in the order of the names, so that two nodes cannot deadlock.

const readSql = (table: string): string => `
  SELECT ${epoch(NOW)} AS now, coalesce(token, 0)::float8 AS token, ${epoch('tick')} AS tick,
         ${epoch('lease_end')} AS "leaseEnd", trigger, coalesce(paused, false) AS paused
  FROM unnest($1::text[]) WITH ORDINALITY AS asked (job, place) LEFT JOIN ${table} USING (job)
  ORDER BY place`;

// Of two nodes that race, the second waits for the row, and then finds another token in it.
const acquireSql = (table: string): string => `
  INSERT INTO ${table} AS stored (job, token, tick, lease_end, holder, trigger)
  SELECT job, token, timestamptz 'epoch' + ${millis('tick')}, ${NOW} + ${millis('lease')}, holder, trigger
  FROM unnest($1::text[], $2::bigint[], $3::float8[], $4::float8[], $5::text[], $6::text[])
    AS asked (job, token, tick, lease, holder, trigger)
  ORDER BY job
  ON CONFLICT (job) DO UPDATE
  SET token = excluded.token, tick = excluded.tick, lease_end = excluded.lease_end,
      holder = excluded.holder, trigger = coalesce(excluded.trigger, stored.trigger)
  WHERE (stored.token = ($7::bigint[])[array_position($1::text[], stored.job)] AND stored.lease_end <= ${NOW})
     OR (stored.token = excluded.token AND stored.holder = excluded.holder)
  RETURNING array_position($1::text[], job) AS place`;

const extendSql = (table: string): string => `
  WITH held AS (
    SELECT job, lease, place::int
    FROM unnest($1::text[], $2::bigint[], $3::float8[]) WITH ORDINALITY AS asked (job, token, lease, place)
    JOIN ${table} AS stored USING (job, token)
    WHERE lease = 0 OR lease_end > ${NOW}
    ORDER BY job FOR UPDATE OF stored
  )
  UPDATE ${table} AS stored
  SET lease_end = CASE WHEN lease = 0 THEN least(lease_end, ${NOW}) ELSE ${NOW} + ${millis('lease')} END,
      holder = CASE WHEN lease > 0 THEN holder END
  FROM held WHERE stored.job = held.job
  RETURNING place`;

const pauseSql = (table: string): string => `
  INSERT INTO ${table} (job, token, tick, lease_end, paused) VALUES ($1, 0, 'epoch', 'epoch', $2)
  ON CONFLICT (job) DO UPDATE SET paused = excluded.paused`;

const optionParsers = { schema: parseSchemaName, prefix: parseText };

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
  const given = readOptions(options, optionParsers, 'postgresLockStore');
  const { prefix = '', schema = DEFAULT_SCHEMA_NAME } = given;
  return {
    async open() {
      const opened = await openDatabase(source, 'postgresLockStore');
      try {
        await migrate(opened, SCHEMA, schema);
      } catch (error) {
        await opened.close();
        throw error;
      }
      return connectionTo(opened, `${quoteIdentifier(schema)}.locks`, prefix);
    },
  };
}

/** The SQL that `postgresLockStore` runs at boot, for teams that run their own migrations. */
export function postgresLockStoreSql(options: PostgresLockStoreOptions = {}): string {
  return migrationSql(SCHEMA, readOptions(options, optionParsers, 'postgresLockStoreSql').schema);
}

/** Sends the requests that arrive together as one, so a thousand ticks cost a few round trips. */
function batcherOf<Request extends { job: string }, Answer>(
  write: (requests: readonly Request[]) => Promise<Answer[]>,
): Batcher<Request, Answer> {
  // With two writes at once, a connection that has gone silent does not hold up every request.
  return new Batcher({
    write,
    isOutage,
    gather: nextTurn,
    keyOf: ({ job }) => job,
    concurrency: 2,
  });
}

function connectionTo(database: Database, table: string, prefix: string): LockConnection {
  const reads = batcherOf(async (requests) => {
    const names = requests.map(({ job }) => job);
    const { rows } = await database.query<LockState>(readSql(table), [names]);
    return rows.map((row) => ({ ...row, trigger: row.trigger ?? undefined }));
  });

  /** @param fields those of a request, in the order of the statement's parameters */
  const writer = <Request extends { job: string }>(
    text: string,
    fields: (keyof Request)[],
  ): Batcher<Request, boolean> =>
    batcherOf(async (requests) => {
      const values = fields.map((field) => requests.map((request) => request[field] ?? null));
      const { rows } = await database.query<{ place: number }>(text, values);
      const written = new Set(rows.map(({ place }) => place));
      return requests.map((_, index) => written.has(index + 1));
    });
  const acquires = writer<LockChange & { job: string }>(acquireSql(table), [
    'job',
    'token',
    'tick',
    'lease',
    'holder',
    'trigger',
    'expectedToken',
  ]);
  const extensions = writer<{ job: string; token: number; lease: number }>(extendSql(table), [
    'job',
    'token',
    'lease',
  ]);

  return {
    read: (job) => reads.add({ job: prefix + job }),
    acquire: (job, change) => acquires.add({ ...change, job: prefix + job }),
    extend: (job, token, lease) => extensions.add({ job: prefix + job, token, lease }),
    setPaused: async (job, paused) =>
      void (await database.query(pauseSql(table), [prefix + job, paused])),
    close: () => database.close(),
  };
}
