import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { usePostgresEngine } from './store.js';

describeEngineContract(usePostgresEngine().subject);
