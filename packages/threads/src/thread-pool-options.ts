import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { AsyncConfigurationError } from 'nestjs-async';
import type { ErrorClass, ExecutorOptions, Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, parseErrorClasses, readOptions } from 'nestjs-async/internal';
import type { OptionParser } from 'nestjs-async/internal';

/** In megabytes, for each thread. They are those of Node's `Worker`. */
export interface ThreadResourceLimits {
  maxOldGenerationSizeMb?: Numeric;
  maxYoungGenerationSizeMb?: Numeric;
  codeRangeSizeMb?: Numeric;
  stackSizeMb?: Numeric;
}

type QueueOptions = Pick<ExecutorOptions, 'queueCapacity' | 'rejectionPolicy' | 'timeout'>;

export interface ThreadPoolOptions extends QueueOptions {
  /** The path or `file:` URL of a compiled file whose default export is a Nest module. */
  entry: string | URL;
  /** Default: one less than the available cores, at least 1 and at most 8. */
  threads?: Numeric;
  /** Error classes for which `instanceof` should hold, beside those of `retryFor` and `@Recover`. */
  errors?: readonly ErrorClass[];
  /** Default: Node's. */
  resourceLimits?: ThreadResourceLimits;
}

export interface ThreadPoolSettings {
  /** An absolute path. */
  readonly entry: string;
  readonly threads: number;
  readonly errors: readonly ErrorClass[];
  readonly resourceLimits: Partial<Record<keyof ThreadResourceLimits, number>> | undefined;
  readonly queue: QueueOptions;
}

/** Each thread holds a Nest application, and a container often sees every core of its host. */
const MAX_DEFAULT_THREADS = 8;

const parseEntry: OptionParser<string> = (value, label) => {
  const text = typeof value === 'string' ? value.trim() : (value as URL | null)?.href;
  if (text?.startsWith('file:')) return fileURLToPath(text);
  if (text && typeof value === 'string') return resolve(text);
  throw invalidOption(label, 'the path or file: URL of the file that exports the module', value);
};

const megabytes = integerFrom(1);
const limitParsers = {
  maxOldGenerationSizeMb: megabytes,
  maxYoungGenerationSizeMb: megabytes,
  codeRangeSizeMb: megabytes,
  stackSizeMb: megabytes,
};

const leftToCore =
  <Name extends keyof QueueOptions>(): OptionParser<QueueOptions[Name]> =>
  (value) =>
    value as QueueOptions[Name];

const parsers = {
  entry: parseEntry,
  threads: integerFrom(1),
  errors: parseErrorClasses,
  resourceLimits: (value: unknown, label: string) => readOptions(value, limitParsers, label),
  queueCapacity: leftToCore<'queueCapacity'>(),
  rejectionPolicy: leftToCore<'rejectionPolicy'>(),
  timeout: leftToCore<'timeout'>(),
};

export function parseThreadPoolOptions(given: ThreadPoolOptions): ThreadPoolSettings {
  const options = readOptions(given, parsers, 'threadPool');
  const { entry, threads = defaultThreads(), errors = [], resourceLimits, ...queue } = options;
  if (entry !== undefined) return { entry, threads, errors, resourceLimits, queue };
  throw new AsyncConfigurationError(
    'threadPool needs an entry: the file whose default export is the module that threads boot.',
  );
}

/** One core is left to the event loop. */
function defaultThreads(): number {
  return Math.min(Math.max(availableParallelism() - 1, 1), MAX_DEFAULT_THREADS);
}
