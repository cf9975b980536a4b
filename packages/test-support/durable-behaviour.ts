import { describe } from '@jest/globals';
import { describeCalls } from './durable-behaviour/calls.js';
import { describeControl } from './durable-behaviour/control.js';
import { describeHistory } from './durable-behaviour/history.js';
import { describeOperators } from './durable-behaviour/operators.js';
import { describeOrder } from './durable-behaviour/order.js';
import { describeDeadlocks, describeResults } from './durable-behaviour/results.js';
import { starterFor, type StoreOptions } from './durable-behaviour/start.js';
import { describeStoredSchedules } from './durable-behaviour/stored-schedules.js';

/**
 * What the manual promises on any engine, through real applications.
 *
 * @param store gives the options that name the store, which is empty when each test begins
 * @param hasTime false leaves out the tests that wait for seconds of real time
 */
export function describeDurableBehaviour(store: () => StoreOptions, { hasTime = true } = {}) {
  describe('durable jobs', () => {
    const start = starterFor(store);
    describeHistory(start);
    describeCalls(start, store);
    describeResults(start);
    if (hasTime) describeDeadlocks(start);
    describeControl(start);
    describeOperators(start);
    describeOrder(start);
    describeStoredSchedules(start);
  });
}
