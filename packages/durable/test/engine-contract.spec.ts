import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll } from '@jest/globals';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { engineOn } from './engine-on.js';

const database = new PGlite();
beforeAll(() => database.waitReady);
afterAll(() => database.close());

describeEngineContract(engineOn(() => database));
