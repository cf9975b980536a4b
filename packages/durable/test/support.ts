import { PGlite } from '@electric-sql/pglite';
import { afterAll, afterEach, beforeAll, beforeEach } from '@jest/globals';
import type { ModuleMetadata } from '@nestjs/common';
import { boot, createDatabase } from '@nestjs-async/test-support';
import type { AsyncModuleOptions } from 'nestjs-async';
import { DurableJobs, DurableModule, type DurableModuleOptions } from 'nestjs-async/durable';

export async function bootDurable(
  options: DurableModuleOptions,
  metadata: ModuleMetadata,
  asyncOptions: AsyncModuleOptions = {},
) {
  const imports = [DurableModule.forRoot(options), ...(metadata.imports ?? [])];
  const booted = await boot({ ...metadata, imports }, asyncOptions);
  return { ...booted, jobs: booted.app.get(DurableJobs) };
}

const EMPTY_TABLES = `DO $$ DECLARE name text; BEGIN
  FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'nestjs_async' AND tablename LIKE 'durable%'
  LOOP EXECUTE format('DELETE FROM nestjs_async.%I', name); END LOOP;
END $$`;

/** One database for a file, with no job left in it between tests. */
export function sharedPGlite() {
  const database = new PGlite();
  beforeAll(() => database.waitReady);
  afterEach(() => database.exec(EMPTY_TABLES));
  afterAll(() => database.close());
  return database;
}

/** One PostgreSQL database for a file, and a new schema in it for each test. */
export function schemaForEachTest() {
  let database;
  let tests = 0;
  beforeAll(async () => void (database = await createDatabase()));
  beforeEach(() => void tests++);
  afterAll(() => database.drop());
  return () => ({ database: database.url as string, schema: `test_${tests}` });
}

/** The rows of the jobs that have not finished, the oldest first. */
export async function storedJobs(database) {
  const { rows } = await database.query(
    `SELECT *, extract(epoch FROM run_at - now())::float8 AS "secondsLeft",
            CASE WHEN started_at IS NULL THEN 'waiting' ELSE 'running' END AS state
       FROM nestjs_async.durable_jobs WHERE stage <> 'stopping' ORDER BY seq`,
  );
  return rows;
}
