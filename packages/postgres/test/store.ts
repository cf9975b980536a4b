import { afterAll, beforeAll } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';
import type { EngineUnderTest } from '@nestjs-async/test-support/engine-contract/store';
import { postgresEngine } from 'nestjs-async/internal/postgres';
import pg from 'pg';

/** A PostgreSQL database for one file, with the engine as the contract's helpers take it. */
export function usePostgresEngine() {
  let database;
  let observer: pg.Pool;
  let engines = 0;
  beforeAll(async () => {
    database = await createDatabase();
    observer = new pg.Pool({ connectionString: database.url, max: 3 }).on('error', () => {});
  });
  afterAll(() => observer.end().then(database.drop));

  // Engines with one URL would share their connections, which processes do not.
  const nextUrl = () => `${database.url}?application_name=engine-${engines++}`;
  const subject: EngineUnderTest = {
    open: (context) => postgresEngine(nextUrl(), 'nestjs_async').open(context),
    hasKeyedLimits: true,
  };
  return {
    subject,
    connect: () => observer.connect(),
    rows: async (text: string, values?: unknown[]) => (await observer.query(text, values)).rows,
  };
}
