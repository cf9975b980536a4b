import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll } from '@jest/globals';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { postgresEngine } from 'nestjs-async/internal/postgres';

const database = new PGlite();
beforeAll(() => database.waitReady);
afterAll(() => database.close());

describeEngineContract({
  open: (context) => postgresEngine(database, 'nestjs_async').open(context),
  hasKeyedLimits: true,
  sharesConnection: true,
});
