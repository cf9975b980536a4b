// What this package's own companions share. It promises nothing, and may change in any release.

export { ASYNC_RUNTIME, runtimeProvider } from './async-runtime.js';
export { defineCompanion } from './companion/define-companion.js';
export { HandlerRegistry } from './companion/handler-registry.js';
export { Lease, LeaseLostError, type Renewal } from './companion/lease.js';
export { inCleanContext } from './context/clean-context.js';
export { EMPTY_CONTEXT } from './context/context-carrier.js';
export type { PoolExecutor, TaskOptions } from './executor/pool-executor.js';
export { ASYNC, type DeferrableMethodDecorator } from './method/decorators.js';
export type { MethodTaskOptions } from './method/method-dispatcher.js';
export { unwrap } from './method/method-proxy.js';
export { checkPeer, installedVersion, loadPeer } from './options/load-peer.js';
export { PEERS } from './options/peers.js';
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
