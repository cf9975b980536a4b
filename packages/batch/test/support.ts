import { afterAll, beforeEach } from '@jest/globals';
import type { ModuleMetadata } from '@nestjs/common';
import { TaskEvents, type AsyncModuleOptions, type TaskEvent } from 'nestjs-async';
import { BatchJob, BatchModule, chunkStep, JobLauncher } from 'nestjs-async/batch';
import type {
  BatchModuleOptions,
  ChunkStepOptions,
  ItemReader,
  Queryable,
  Step,
} from 'nestjs-async/batch';
import pg from 'pg';
import { boot, createDatabase, latch, until } from '@nestjs-async/test-support';

export class BadRow extends Error {}
export class Flaky extends Error {}

export const range = (from: number, to: number) =>
  Array.from({ length: Math.max(to - from + 1, 0) }, (_, index) => from + index);

export function numbersTo(last: number): ItemReader<number, number> {
  return {
    async *read(after = 0) {
      yield* await Promise.resolve(range(after + 1, last));
    },
    positionOf: (item) => item,
  };
}

export const insert = (items: number[], tx: Queryable) =>
  tx.query('INSERT INTO output SELECT unnest($1::int[])', [items]);

/** Copies 1 to 10 into the table `output`, three at a time. */
export function copyStep(options: Partial<ChunkStepOptions<number, number, number>> = {}) {
  return chunkStep({
    name: 'copy',
    chunkSize: 3,
    reader: numbersTo(10),
    writer: insert,
    ...options,
  });
}

/** A step that waits in its processor, by default in the middle of the second chunk. */
export function heldStep(at = 5) {
  const [reached, gate] = [latch(), latch()];
  const step = copyStep({
    processor: (item) => (item === at ? (reached.open(), gate.opened.then(() => item)) : item),
  });
  return { step, reached: reached.opened, release: gate.open };
}

/** The table has no key, so that a repeat shows as one. */
export function resetSql() {
  return `DROP SCHEMA IF EXISTS nestjs_async CASCADE; DROP SCHEMA public CASCADE;
          CREATE SCHEMA public; CREATE TABLE output (id int)`;
}

/** A PostgreSQL database for one file of tests, which each of them finds reset. */
export async function useDatabase() {
  const { url, drop } = await createDatabase();
  const pool = new pg.Pool({ connectionString: url, max: 3 }).on('error', () => {});
  beforeEach(() => pool.query(resetSql()));
  afterAll(() => pool.end().then(drop));
  return { database: url, pool };
}

export async function outputOf(database: Queryable) {
  const { rows } = await database.query<{ id: number }>('SELECT id FROM output ORDER BY id');
  return rows.map(({ id }) => id);
}

export const completion = (launcher: JobLauncher, count = 1) =>
  until(async () => (await launcher.executions({ status: 'completed' })).items.length >= count);

/** Boots an application with one job, named 'job'. */
export async function bootJob(
  options: BatchModuleOptions,
  steps: (params: Record<string, unknown>) => Step[],
  metadata: ModuleMetadata = {},
  asyncOptions: AsyncModuleOptions = {},
) {
  @BatchJob('job')
  class Job {
    steps = steps;
  }
  const imports = [BatchModule.forRoot(options), ...(metadata.imports ?? [])];
  const providers = [Job, ...(metadata.providers ?? [])];
  const booted = await boot({ imports, providers }, asyncOptions);
  const events: TaskEvent[] = [];
  booted.app.get(TaskEvents).observe({ onEvent: (event) => events.push(event) });
  return { ...booted, events, launcher: booted.app.get(JobLauncher) };
}
