export { ThreadCloneError, ThreadCrashError } from './thread-errors.js';
export { isPoolThread, threadPool } from './thread-executor.js';
export type { ThreadPoolOptions, ThreadResourceLimits } from './thread-pool-options.js';
export { transfer } from './transfer.js';
