// The seams that companions plug into. An application needs none of this.

export { ASYNC_RUNTIME, AsyncRuntime, runtimeProvider } from './async-runtime.js';
export { inCleanContext } from './context/clean-context.js';
export { EMPTY_CONTEXT } from './context/context-carrier.js';
export type {
  ContextDestination,
  ContextPropagator,
  ContextSnapshot,
  PortableContext,
} from './context/context-carrier.js';
export type {
  BackendTask,
  ExecutorBackend,
  ExecutorBackendFactory,
} from './executor/executor-options.js';
export type { PoolExecutor, TaskOptions } from './executor/pool-executor.js';
export type { LifecycleParticipant } from './lifecycle/lifecycle.js';
export { annotate, type Annotation } from './method/annotation.js';
export { ASYNC, type DeferrableMethodDecorator } from './method/decorators.js';
export type { DiscoveredProvider } from './method/discovery.js';
export type { MethodInterceptor, MethodTaskOptions } from './method/method-dispatcher.js';
export { unwrap } from './method/method-proxy.js';
export type { TaskMethod } from './method/task-method.js';
export { loadPeer } from './options/load-peer.js';
export {
  functionOf,
  integerFrom,
  invalidOption,
  listOf,
  oneOf,
  parseDuration,
  parseFlag,
  parseNumber,
  parsePositiveDuration,
  parseText,
  quoted,
  type OptionParser,
} from './options/parsers.js';
export { mapOf, readOptions } from './options/read-options.js';
export { processWide, threadRole } from './process-wide.js';
export { causeChain, distanceTo, parseErrorClasses } from './retry/error-classes.js';
export { parseRetryPolicy, type RetryPolicy } from './retry/retry-policy.js';
export { awaitedByCaller, runAsTask } from './task/current-task.js';
export { logError, messageOf } from './task/uncaught-errors.js';
export { endsWithin, nextTurn, sleep, startTimer, type Timer } from './time/timers.js';
