import { describe } from '@jest/globals';
import { describeCalls } from './durable-behaviour/calls.js';
import { describeControl } from './durable-behaviour/control.js';
import { describeDeploys } from './durable-behaviour/deploys.js';
import { describeHistory } from './durable-behaviour/history.js';
import { describeOperators } from './durable-behaviour/operators.js';
import { describeOrder } from './durable-behaviour/order.js';
import { describeDeadlocks, describeResults } from './durable-behaviour/results.js';
import { starterFor, type StoreOptions } from './durable-behaviour/start.js';
import {
  describeStoredSchedules,
  describeWrongClock,
} from './durable-behaviour/stored-schedules.js';

/**
 * What the manual promises on any engine, through real applications.
 *
 * @param store gives the options that name the store, which is empty when each test begins
 * @param isOnServer false leaves out a part, so that the run on PGlite stays quick
 */
export function describeDurableBehaviour(store: () => StoreOptions, { isOnServer = true } = {}) {
  describe('durable jobs', () => {
    const start = starterFor(store);
    describeHistory(start);
    describeResults(start);
    describeControl(start);
    describeOrder(start);
    describeStoredSchedules(start);
    if (!isOnServer) return;
    describeCalls(start, store);
    describeOperators(start);
    describeDeploys(start);
    describeDeadlocks(start);
    describeWrongClock(start);
  });
}
