// What an engine is made of. It promises nothing, and may change in any release.

export { UNASKED_START_MILLIS, waitOutUnaskedStarts } from './claim.js';
export type * from './claim.js';
export type * from './job-engine.js';
export { isFinished, JOB_STATES, MAX_ATTEMPTS_KEPT } from './job.js';
export type * from './job.js';
export type * from './page.js';
export { PollLoop } from './poll-loop.js';
export type * from './schedule-store.js';
