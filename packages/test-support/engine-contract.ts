import { describe } from '@jest/globals';
import { describeClaims } from './engine-contract/claims.js';
import { describeControls } from './engine-contract/controls.js';
import { describeKeys } from './engine-contract/keys.js';
import { describeKinds } from './engine-contract/kinds.js';
import { describeLimits } from './engine-contract/limits.js';
import { describeLookUps } from './engine-contract/look-ups.js';
import { describeSchedules } from './engine-contract/schedules.js';
import { useStore, type EngineUnderTest } from './engine-contract/store.js';
import { describeWorkers } from './engine-contract/workers.js';
import { describeWorkflows } from './engine-contract/workflows.js';

/** What the comments of `JobEngine` promise. Every engine runs this suite. */
export function describeEngineContract(subject: EngineUnderTest) {
  describe('the engine contract', () => {
    const store = useStore(subject);
    describeClaims(store);
    describeWorkers(store);
    describeKinds(store);
    describeKeys(store);
    describeLimits(store);
    describeLookUps(store);
    describeControls(store);
    describeSchedules(store);
    describeWorkflows(store);
  });
}
