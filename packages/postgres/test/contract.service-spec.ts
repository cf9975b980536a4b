import { afterAll, beforeAll } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { postgresEngine } from 'nestjs-async/internal/postgres';

let database;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

describeEngineContract({
  open: (context) => postgresEngine(database.url, 'nestjs_async').open(context),
  hasKeyedLimits: true,
});
