import { afterAll, beforeAll } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { postgresEngine } from 'nestjs-async/internal/postgres';

let database;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

// Engines with one URL would share their connections, which processes do not.
let engines = 0;
const nextUrl = () => `${database.url}?application_name=engine-${engines++}`;

describeEngineContract({
  open: (context) => postgresEngine(nextUrl(), 'nestjs_async').open(context),
  hasKeyedLimits: true,
});
