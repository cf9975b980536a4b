import type { Type } from '@nestjs/common';
import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import { functionOf, integerFrom, invalidOption, listOf, mapOf } from 'nestjs-async/internal';
import { parseFlag, parseText, readOptions, type OptionParser } from 'nestjs-async/internal';
import { parseDatabase, type DatabaseSource } from 'nestjs-async/internal/sql';
import { hasPrivateMembers } from './format/storable.js';

export interface QueueOptions {
  /** How many of its jobs each process runs at once. Default 8. */
  concurrency?: Numeric;
}

export interface DurableModuleOptions {
  /** A `postgres://` URL, a `pg` Pool or a PGlite instance. */
  database: DatabaseSource;
  /** If given, it must list every queue that a method names, other than `'default'`. */
  queues?: Record<string, QueueOptions>;
  /** False makes a process that only enqueues. Default true. */
  workers?: boolean | string;
  /** Classes whose instances may be stored, beside those that a method's parameters declare. */
  classes?: readonly Type[];
}

export interface DurableSettings {
  readonly database: DatabaseSource;
  readonly queues: ReadonlyMap<string, { concurrency?: number }> | undefined;
  readonly workers: boolean;
  readonly classes: ReadonlyMap<string, Type>;
}

export const DEFAULT_QUEUE = 'default';

export const parseQueueName: OptionParser<string> = (value, label) => {
  const name = parseText(value, label);
  if (/^[\w./-]{1,100}$/.test(name)) return name;
  throw invalidOption(label, "a name of at most 100 letters, digits, '_', '-', '.' and '/'", value);
};

const parseQueue = mapOf((given, label) =>
  readOptions(given, { concurrency: integerFrom(1) }, label),
);

const parseQueues: OptionParser<DurableSettings['queues']> = (given, label) =>
  new Map(
    Array.from(parseQueue(given, label), ([name, queue]) => [
      parseQueueName(name, `A key of ${label}`),
      queue,
    ]),
  );

const parseClasses: OptionParser<Map<string, Type>> = (given, label) => {
  const classes = new Map<string, Type>();
  for (const type of new Set(listOf(functionOf<Type>())(given, label))) {
    if (classes.has(type.name)) {
      throw new AsyncConfigurationError(
        `${label} has two classes named ${type.name}, and they are stored by name. Rename one.`,
      );
    }
    if (hasPrivateMembers(type)) {
      throw new AsyncConfigurationError(
        `${label} has ${type.name}, whose #private members cannot be restored. Pass plain data.`,
      );
    }
    classes.set(type.name, type);
  }
  return classes;
};

const parsers = {
  database: parseDatabase,
  queues: parseQueues,
  workers: parseFlag,
  classes: parseClasses,
};

export function readSettings(given: Partial<DurableModuleOptions>): DurableSettings {
  const options = readOptions(given, parsers, 'DurableModule');
  const { queues, workers = true, classes = new Map<string, Type>() } = options;
  const database = parseDatabase(options.database, 'DurableModule.database');
  return { database, queues, workers, classes };
}
