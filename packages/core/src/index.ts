export type { AsyncModuleOptions } from './async-options.js';
export { AsyncModule } from './async.module.js';
export type { TaskEvent, TaskEventMap, TaskObserver } from './events/task-event.js';
export { TaskEvents } from './events/task-events.js';
export type {
  ExecutorOptions,
  RejectionHandler,
  RejectionPolicyName,
} from './executor/executor-options.js';
export { getExecutorToken, InjectExecutor } from './executor/executor-token.js';
export { TaskExecutor } from './executor/task-executor.js';
export type { ExecutorLimits, ExecutorStats, SubmitOptions } from './executor/task-executor.js';
export { Async, Recover, Retryable } from './method/decorators.js';
export type { AsyncOptions, RetryableOptions } from './method/decorators.js';
export { proxyOf } from './method/proxy-registry.js';
export { AsyncConfigurationError } from './options/configuration-error.js';
export type { Duration, Numeric } from './options/parsers.js';
export { parseRetryAfter, type BackoffOptions } from './retry/backoff.js';
export type { ErrorClass } from './retry/error-classes.js';
export type { RetryOptions } from './retry/retry-policy.js';
export { accepted } from './task/accepted.js';
export { currentTask } from './task/current-task.js';
export { TaskAbandonedError, TaskDeadlockError } from './task/task-errors.js';
export { TaskRejectedError, TaskTimeoutError } from './task/task-errors.js';
export type { TaskDetails, TaskInfo, TaskView } from './task/task-info.js';
export type { UncaughtErrorHandler } from './task/uncaught-errors.js';
