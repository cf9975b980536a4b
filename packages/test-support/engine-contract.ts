import { describe } from '@jest/globals';
import { describeClaims } from './engine-contract/claims.js';
import { describeControls } from './engine-contract/controls.js';
import { describeKeys } from './engine-contract/keys.js';
import { describeLeases } from './engine-contract/leases.js';
import { describeLookUps } from './engine-contract/look-ups.js';
import { describeSchedules } from './engine-contract/schedules.js';
import { useStore, type EngineUnderTest } from './engine-contract/store.js';

/** What the comments of `JobEngine` promise. Every engine runs this suite. */
export function describeEngineContract(subject: EngineUnderTest) {
  describe('the engine contract', () => {
    const store = useStore(subject);
    describeClaims(store);
    describeLeases(store);
    describeKeys(store, subject.hasKeyedLimits);
    describeLookUps(store);
    describeControls(store);
    describeSchedules(store);
  });
}
