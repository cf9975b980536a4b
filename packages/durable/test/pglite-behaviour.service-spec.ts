import { describeDurableBehaviour } from '@nestjs-async/test-support/durable-behaviour';
import { describeLimits } from './limits-suite.js';
import { sharedPGlite } from './support.js';

const database = sharedPGlite();

describeDurableBehaviour(() => ({ database }), { isOnServer: false });
describeLimits(() => ({ database }));
