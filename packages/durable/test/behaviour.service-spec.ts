import { describeDurableBehaviour } from '@nestjs-async/test-support/durable-behaviour';
import { describeLimits } from './limits-suite.js';
import { schemaForEachTest } from './support.js';

const store = schemaForEachTest();

describeDurableBehaviour(store);
describeLimits(store);
