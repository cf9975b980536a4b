import { describeDurableBehaviour } from '@nestjs-async/test-support/durable-behaviour';
import { schemaForEachTest } from './support.js';

describeDurableBehaviour(schemaForEachTest());
