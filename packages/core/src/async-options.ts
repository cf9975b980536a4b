import { parseExecutorOptions } from './executor/executor-options.js';
import type { ExecutorOptions } from './executor/executor-options.js';
import { functionOf, parseDuration, type Duration } from './options/parsers.js';
import { mapOf } from './options/read-options.js';
import type { TaskInfo } from './task/task-info.js';
import type { UncaughtErrorHandler } from './task/uncaught-errors.js';

export interface AsyncModuleOptions {
  /** By name. `default` always exists. */
  executors?: Record<string, ExecutorOptions>;
  /** Gets each failure that nobody awaits. By default they go to Nest's Logger. */
  onUncaughtError?(this: void, error: unknown, task: TaskInfo): unknown;
  /** How long shutdown waits for requests and tasks. Default 25 s. */
  shutdownTimeout?: Duration;
}

export const asyncOptionParsers = {
  executors: mapOf(parseExecutorOptions),
  onUncaughtError: functionOf<UncaughtErrorHandler>(),
  shutdownTimeout: parseDuration,
};
