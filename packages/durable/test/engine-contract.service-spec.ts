import { afterAll, beforeAll } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { engineOn } from './engine-on.js';

let database;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

describeEngineContract(engineOn(() => database.url));
