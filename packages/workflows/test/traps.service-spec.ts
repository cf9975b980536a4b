import { onBothEngines } from './engines.js';
import { childrenSuite } from './suites/children.js';
import { failuresSuite } from './suites/failures.js';
import { mistakesSuite } from './suites/mistakes.js';
import { racesSuite } from './suites/races.js';
import { replaySuite } from './suites/replay.js';
import { spiesSuite } from './suites/spies.js';
import { storedSuite } from './suites/stored.js';
import { waitsSuite } from './suites/waits.js';
import { wakeUpsSuite } from './suites/wake-ups.js';

onBothEngines(
  replaySuite,
  waitsSuite,
  racesSuite,
  wakeUpsSuite,
  failuresSuite,
  childrenSuite,
  storedSuite,
  mistakesSuite,
  spiesSuite,
);
