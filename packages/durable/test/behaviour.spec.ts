import { describeDurableBehaviour } from '@nestjs-async/test-support/durable-behaviour';
import { sharedPGlite } from './support.js';

const database = sharedPGlite();

describeDurableBehaviour(() => ({ database }));
