import { PGlite } from '@electric-sql/pglite';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import type { ModuleMetadata } from '@nestjs/common';
import type { AsyncModuleOptions } from 'nestjs-async';
import { DurableJobs, DurableModule, type DurableModuleOptions } from 'nestjs-async/durable';
import { boot } from '@nestjs-async/test-support';

export async function bootDurable(
  options: DurableModuleOptions,
  metadata: ModuleMetadata,
  asyncOptions: AsyncModuleOptions = {},
) {
  const imports = [DurableModule.forRoot(options), ...(metadata.imports ?? [])];
  const booted = await boot({ ...metadata, imports }, asyncOptions);
  return { ...booted, jobs: booted.app.get(DurableJobs) };
}

/** One database for a file, with no job left in it between tests. */
export function sharedPGlite() {
  const database = new PGlite();
  beforeAll(() => database.waitReady);
  afterEach(() =>
    database
      .exec('DELETE FROM nestjs_async.job; DELETE FROM nestjs_async.durable_dead_letters')
      .then(undefined, (error) => (error.code === '42P01' ? undefined : Promise.reject(error))),
  );
  afterAll(() => database.close());
  return database;
}

export async function storedJobs(database) {
  const { rows } = await database.query(
    `SELECT state, data, extract(epoch FROM start_after - now())::float8 AS "secondsLeft"
       FROM nestjs_async.job ORDER BY created_on`,
  );
  return rows;
}
