// What the workflows package needs of durable jobs. It promises nothing, and may change in any
// release.

export { errorFrom, noResult } from './control/job-results.js';
export type { DurableMethod } from './durable-methods.js';
export { withinACentury } from './durable-options.js';
export { DURABLE, WORKFLOW, type DurableMethodDecorator } from './durable.decorator.js';
export { parseLabel } from './method-options.js';
export { revisionOf } from './stored-call.js';
export { postponementOf } from './worker/attempt-runner.js';
export { History, keyOf, methodNameOf, START, undoOf } from './workflows/history.js';
export type { OperationOutcome, OperationRecord, Request } from './workflows/history.js';
export { STEP } from './workflows/seam.js';
export type * from './workflows/seam.js';
export { countsOf } from './workflows/timeline.js';
