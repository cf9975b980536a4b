import { onBothEngines } from './engines.js';
import { childrenSuite } from './suites/children.js';
import { failuresSuite } from './suites/failures.js';
import { replaySuite } from './suites/replay.js';
import { storedSuite } from './suites/stored.js';
import { waitsSuite } from './suites/waits.js';

onBothEngines(replaySuite, waitsSuite, failuresSuite, childrenSuite, storedSuite);
