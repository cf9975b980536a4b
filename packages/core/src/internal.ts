// What this package's own companions share. It promises nothing, and may change in any release.

export { ASYNC_RUNTIME, passiveApplication } from './async-runtime.js';
export { Batcher, batchesOf, coalesce } from './companion/batcher.js';
export { MAX_BATCH_BYTES, MAX_BATCH_ITEMS } from './companion/batcher.js';
export { defineCompanion, type CompanionModule } from './companion/define-companion.js';
export { halveRefused } from './companion/halve-refused.js';
export { HandlerRegistry } from './companion/handler-registry.js';
export { INEXACT_JOB_NAME, JobCrashedError, JobNotFoundError } from './companion/job-errors.js';
export { Lease, LeaseLostError, type Renewal } from './companion/lease.js';
export { refuseMinifiedName, type NameOrigin } from './companion/minified-names.js';
export { DEFAULT_PAGE_LIMIT, MAX_PAGE_LIMIT, pageOf, parsePageLimit } from './companion/paging.js';
export type { Page } from './companion/paging.js';
export { PollLoop } from './companion/poll-loop.js';
export { retryOutages } from './companion/retry-outages.js';
export { ABORT_GRACE_MILLIS } from './companion/task-starter.js';
export { globalPrefixFor } from './container/global-prefix.js';
export { findSchedulerRegistry, namedCrons } from './container/nest-schedule.js';
export type { SchedulerRegistry } from './container/nest-schedule.js';
export {
  disableNestSchedules,
  enabledLogLevels,
  importsProvider,
} from './container/passive-boot.js';
export { instanceObserver } from './container/proxy-installer.js';
export { inCleanContext } from './context/clean-context.js';
export { EMPTY_CONTEXT } from './context/context-carrier.js';
export { countNames, describeTasks } from './executor/describe-tasks.js';
export { FoldedLog, kindOf } from './log/folded-log.js';
export { logError } from './log/log-error.js';
export { marksOf } from './method/annotation.js';
export { ASYNC, RETRYABLE } from './method/decorators.js';
export { replacementOf } from './method/method-proxy.js';
export { methodBehind } from './method/proxy-registry.js';
export { currentDiverter, divertCalls, type CallDiverter } from './method/call-diverter.js';
export { hasMethods } from './options/has-methods.js';
export { checkPeer, loadPeer, requirePeer } from './options/load-peer.js';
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
export { processWide } from './process-wide.js';
export { distanceTo, parseErrorClasses } from './retry/error-classes.js';
export { isStandIn, packThrown, rebuildThrown, type Thrown } from './retry/error-transfer.js';
export { RETRY_LATER } from './retry/retry-later.js';
export { parseRetryPolicy, type RetryPolicy } from './retry/retry-policy.js';
export { runtimeObservers, type Runtime } from './runtime.js';
export { awaitedByCaller, findCurrentJob, holdsUpJob, runAsTask } from './task/current-task.js';
export { isResolver } from './task/call-promise.js';
export { trackWait, type TrackedWait } from './task/tracked-wait.js';
export { argumentsBehind, keepReceipt, receiptOf } from './task/receipts.js';
export { endsWithin, nextTurn, sleep, startLastingTimer, startTimer } from './time/timers.js';
export { LONGEST_TIMER, type Timer } from './time/timers.js';
