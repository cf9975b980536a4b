import { AsyncConfigurationError } from '../options/configuration-error.js';
import { functionOf, integerFrom, oneOf, parseDuration } from '../options/parsers.js';
import { parseFlag, parsePositiveDuration } from '../options/parsers.js';
import type { Duration, Numeric, OptionParser } from '../options/parsers.js';
import { readOptions } from '../options/read-options.js';
import type { TaskInfo } from '../task/task-info.js';
import type { ExecutorLimits, ExecutorStats } from './task-executor.js';

export type RejectionPolicyName = 'abort' | 'caller-runs' | 'wait' | 'discard' | 'discard-oldest';

/** Picks the policy for one task; no answer means `'abort'`. If it throws, the call rejects. */
export type RejectionHandler = (task: TaskInfo, stats: ExecutorStats) => RejectionPolicyName | void;

export interface ExecutorOptions {
  /** How many tasks run at once: sets `corePoolSize` and `maxPoolSize` both. Default 32. */
  concurrency?: Numeric;
  /** Workers that are created before any task is queued. */
  corePoolSize?: Numeric;
  /** Workers beyond the core are created only while the queue is full. */
  maxPoolSize?: Numeric;
  /** Default 100,000. `0` queues nothing, and `Infinity` has no bound. */
  queueCapacity?: Numeric;
  /** How long a worker beyond the core may idle. Default 60 s. */
  keepAlive?: Duration;
  /** Lets core workers retire too. Default false. */
  allowCoreTimeout?: boolean | string;
  /** What happens when workers and queue are full. Default `'abort'`. */
  rejectionPolicy?: RejectionPolicyName | (string & {}) | RejectionHandler;
  /** Counted from a task's start, over all its attempts. Default none. */
  timeout?: Duration;
  /** Set by `threadPool()`. */
  backend?: (executor: string, runtime: never) => object;
}

export interface ExecutorSettings extends ExecutorLimits {
  readonly keepAlive: number;
  readonly allowCoreTimeout: boolean;
  readonly rejectionPolicy: RejectionPolicyName | RejectionHandler;
  readonly timeout?: number;
  readonly backend?: ExecutorOptions['backend'];
}

const DEFAULT_CONCURRENCY = 32;

const parsePolicyName = oneOf<RejectionPolicyName>([
  'abort',
  'caller-runs',
  'wait',
  'discard',
  'discard-oldest',
]);

const parsers = {
  concurrency: integerFrom(1, { orInfinity: true }),
  corePoolSize: integerFrom(0),
  maxPoolSize: integerFrom(1, { orInfinity: true }),
  queueCapacity: integerFrom(0, { orInfinity: true }),
  keepAlive: parseDuration,
  allowCoreTimeout: parseFlag,
  rejectionPolicy: (value: unknown, label: string) =>
    typeof value === 'function' ? (value as RejectionHandler) : parsePolicyName(value, label),
  timeout: parsePositiveDuration,
  backend: functionOf<ExecutorOptions['backend']>(),
};

export const parseExecutorOptions: OptionParser<ExecutorSettings> = (given, label) => {
  const refuse = (problem: string): never => {
    throw new AsyncConfigurationError(`${label} ${problem}`);
  };
  const { concurrency, ...options } = readOptions(given, parsers, label);
  if (concurrency !== undefined && ('corePoolSize' in options || 'maxPoolSize' in options)) {
    refuse('has both concurrency and a pool size. Keep concurrency, or the pool sizes.');
  }
  const core =
    concurrency ??
    options.corePoolSize ??
    Math.min(DEFAULT_CONCURRENCY, options.maxPoolSize ?? Infinity);
  const settings: ExecutorSettings = {
    corePoolSize: core,
    maxPoolSize: Math.max(core, 1),
    queueCapacity: 100_000,
    keepAlive: 60_000,
    allowCoreTimeout: false,
    rejectionPolicy: 'abort',
    ...options,
    // An endless core would create a new worker for every task. This reuses and retires them.
    ...(core === Infinity && { corePoolSize: 0, queueCapacity: 0 }),
  };

  const { corePoolSize, maxPoolSize, queueCapacity } = settings;
  if (maxPoolSize < corePoolSize) {
    refuse(`has maxPoolSize ${maxPoolSize} below corePoolSize ${corePoolSize}. Raise maxPoolSize.`);
  }
  if (queueCapacity === Infinity && maxPoolSize > Math.max(corePoolSize, 1)) {
    refuse(
      `can never reach maxPoolSize ${maxPoolSize}: the pool grows only when its queue is full, ` +
        'and queueCapacity is Infinity. Bound the queue, or use concurrency.',
    );
  }
  if (settings.backend && settings.rejectionPolicy === 'caller-runs') {
    refuse("cannot use 'caller-runs', which would block the event loop. Use 'wait' or 'abort'.");
  }
  return settings;
};

/** The policy for a task that finds the executor full. It throws what the user's function throws. */
export function choosePolicy(
  { rejectionPolicy, backend }: ExecutorSettings,
  task: TaskInfo,
  stats: ExecutorStats,
): RejectionPolicyName {
  if (typeof rejectionPolicy === 'string') return rejectionPolicy;
  const label = `The answer of the rejectionPolicy of '${task.executor}'`;
  const policy = parsePolicyName(rejectionPolicy(task, stats) ?? 'abort', label);
  return policy === 'caller-runs' && backend ? 'abort' : policy;
}
