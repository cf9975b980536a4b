// What an engine is made of, and the rules that all engines share. It promises nothing, and may
// change in any release.

export { applyCommands } from './apply-commands.js';
export { UNASKED_START_MILLIS, waitOutUnaskedStarts } from './claim.js';
export type * from './claim.js';
export { isControl } from './command.js';
export type * from './command.js';
export type * from './declaration.js';
export { isStoreFull } from './job-engine.js';
export type * from './job-engine.js';
export {
  dependenciesOf,
  duplicateKeyOf,
  EXPIRY_GRACE_MILLIS,
  isFinished,
  JOB_STATES,
} from './job.js';
export { kindOf, labelsFor, labelsOf, MAX_ATTEMPTS_KEPT, UNFINISHED } from './job.js';
export { TENANT_PREFIX, tenantTagOf } from './job.js';
export type * from './job.js';
export { HEARTBEAT_MILLIS, isAlive, Liveness, type Eviction } from './liveness.js';
export type * from './operator.js';
export type * from './page.js';
export type * from './queue.js';
export type * from './schedule-store.js';
export { settlementOf } from './settlement.js';
export type * from './settlement.js';
export type * from './worker-store.js';
export { CANCEL_SIGNAL, PROMOTE_SIGNAL } from './workflow-store.js';
export type * from './workflow-store.js';
