import type { Duration } from 'nestjs-async';
import {
  invalidOption,
  mapOf,
  parseDuration,
  parseFlag,
  parsePositiveDuration,
  parseText,
  readOptions,
  type OptionParser,
} from 'nestjs-async/internal';
import { parseCron, parseZone, DAY } from 'nestjs-async/internal/cron';
import type { LockStore } from './lock/lock-store.js';

/** Give one of `cron`, `fixedDelay` and `fixedRate`, or `initialDelay` alone for a single run. */
export interface TriggerOptions {
  /** Six fields as in Spring, five as in a crontab, a macro such as `'@daily'`, or `'-'` for never. */
  cron?: string;
  /** Of `cron`, such as `'Asia/Seoul'`. Default: the module's `zone`. */
  zone?: string;
  /** From the end of one run to the start of the next. */
  fixedDelay?: Duration;
  /** From start to start, on a grid that begins with the first run. */
  fixedRate?: Duration;
  /** From boot to the first run. Default 0. */
  initialDelay?: Duration;
}

export interface JobOptions extends TriggerOptions {
  /** With `false`, the job starts paused. */
  enabled?: boolean | string;
  /** Lets a run start while the last one is still going. Default `false`. */
  overlap?: boolean | string;
  /** With `false`, it runs on every node. Default: whether the module has a `lockStore`. */
  lock?: boolean | string;
  /** At boot, runs the latest `cron` tick that no node has run. Default `false`. */
  catchUp?: boolean | string;
  /** Default: the one that the method's `@Async` names, or else `'scheduler'`. */
  executor?: string;
  /** Default: that of the method's `@Async`, or else the executor's. */
  timeout?: Duration;
}

export interface SchedulingModuleOptions {
  /** With `false`, no timer is armed. `runNow` still works. */
  enabled?: boolean | string;
  /** For cron jobs that name none. Default: the zone of the process. */
  zone?: string;
  /** Options by job name. They replace those in the code. */
  jobs?: Record<string, JobOptions>;
  /** Makes every job run once per cluster. */
  lockStore?: LockStore;
  /** How long a lock outlives a holder that has died. A live one renews it. Default `'20s'`. */
  lease?: Duration;
}

const LONGEST_SPAN = 100 * 365 * DAY;

/** Whole milliseconds that can be added to a date. */
function span(parse: OptionParser<number>): OptionParser<number> {
  return (value, label) => {
    const millis = parse(value, label);
    if (millis > LONGEST_SPAN) throw invalidOption(label, 'at most 100 years', value);
    return Math.ceil(millis);
  };
}

const parseLockStore: OptionParser<LockStore> = (value, label) => {
  if (typeof (value as Partial<LockStore> | null)?.open === 'function') return value as LockStore;
  throw invalidOption(label, 'postgresLockStore(database) or redisLockStore(client)', value);
};

export const triggerOptionParsers = {
  cron: parseCron,
  zone: parseZone,
  fixedDelay: span(parsePositiveDuration),
  fixedRate: span(parsePositiveDuration),
  initialDelay: span(parseDuration),
};

export const scheduleOptionParsers = {
  ...triggerOptionParsers,
  enabled: parseFlag,
  overlap: parseFlag,
  lock: parseFlag,
  catchUp: parseFlag,
  executor: parseText,
  timeout: parsePositiveDuration,
};

const moduleOptionParsers = {
  enabled: parseFlag,
  zone: parseZone,
  // Each is read with its schedule, so that an error can name the method.
  jobs: mapOf((options) => options),
  lockStore: parseLockStore,
  lease: span(parsePositiveDuration),
};

export type ModuleSettings = ReturnType<typeof readOptions<typeof moduleOptionParsers>>;

export function readModuleOptions(given: SchedulingModuleOptions): ModuleSettings {
  return readOptions(given, moduleOptionParsers, 'SchedulingModule');
}
