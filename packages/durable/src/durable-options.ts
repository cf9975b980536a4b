import type { Type } from '@nestjs/common';
import { AsyncConfigurationError, type Duration, type Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, listOf, mapOf, parseDuration } from 'nestjs-async/internal';
import {
  functionOf,
  parseFlag,
  parseText,
  readOptions,
  refuseMinifiedName,
  type OptionParser,
} from 'nestjs-async/internal';
import { storedNameOf, whyNotStorable, type StoredClass } from 'nestjs-async/internal/codec';
import { parseDatabase, parseSchemaName, type DatabaseSource } from 'nestjs-async/internal/sql';
import type { JobEngineFactory } from 'nestjs-async/internal/engine';
import { postgresEngine } from 'nestjs-async/internal/postgres';
import type { Outbox } from './outbox/outbox.js';

export interface QueueOptions {
  /** How many of its jobs each process runs at once. Default 8. */
  concurrency?: Numeric;
  /** Replaces the module's. */
  keepFinished?: Duration;
  /** Replaces the module's. */
  keepDead?: Duration;
}

export interface DurableModuleOptions {
  /** A `postgres://` URL, a `pg` Pool or a PGlite instance. Give this or `engine`. */
  database?: DatabaseSource;
  /** Where the tables are. Two applications on one database need one each. Default `'nestjs_async'`. */
  schema?: string;
  /** Such as `bullmqEngine({ connection })`. */
  engine?: JobEngineFactory;
  /** For transactions on another database: `postgresOutbox(database)` or `mysqlOutbox(pool)`. */
  outbox?: Outbox;
  /** If given, it must list every queue that a method names, other than `'default'`. */
  queues?: Record<string, QueueOptions>;
  /** The queues that this process runs: all (the default), none, or those that are listed. */
  workers?: boolean | string | readonly string[];
  /** How long a completed or cancelled job is kept. Default 24 h. */
  keepFinished?: Duration;
  /** How long a dead letter is kept. Default: until someone retries or deletes it. */
  keepDead?: Duration;
  /**
   * How long a worker may be silent before its jobs run elsewhere, if the store cannot tell whether
   * it is still connected, as behind a pooler. Default 10 s, at least 1 s.
   */
  lease?: Duration;
  /**
   * Read at each call. The tenant scopes the job's dedupe, debounce and order keys, and adds the tag
   * `tenant:<value>`. With `undefined` or `null`, a call from a job has that job's tenant, and any
   * other call has none.
   */
  tenant?: () => unknown;
  /** Classes whose instances may be stored, beside those that a method's parameters declare. */
  classes?: readonly StoredClass[];
}

interface QueueSettings {
  readonly concurrency?: number;
  readonly keepFinished?: number;
  readonly keepDead?: number;
}

export interface DurableSettings {
  readonly engine: JobEngineFactory;
  readonly schema: string;
  readonly outbox: Outbox | undefined;
  readonly queues: ReadonlyMap<string, QueueSettings> | undefined;
  readonly workers: boolean | readonly string[];
  readonly keepFinished: number;
  readonly keepDead: number | undefined;
  /** In milliseconds. */
  readonly lease: number;
  readonly tenant: (() => unknown) | undefined;
  readonly classes: readonly StoredClass[];
}

export const DEFAULT_QUEUE = 'default';

const DAY = 24 * 60 * 60 * 1_000;
const DEFAULT_LEASE = 10_000;
const SHORTEST_LEASE = 1_000;

export function keepFinishedOf(settings: DurableSettings, queue: string): number {
  return settings.queues?.get(queue)?.keepFinished ?? settings.keepFinished;
}

export function keepDeadOf(settings: DurableSettings, queue: string): number | undefined {
  return settings.queues?.get(queue)?.keepDead ?? settings.keepDead;
}

/** Any store can hold a time that is this far off. */
export const withinACentury = (duration: number): number => Math.min(duration, 36_500 * DAY);

export const parseQueueName: OptionParser<string> = (value, label) => {
  const name = parseText(value, label);
  if (/^[\w./-]{1,100}$/.test(name)) return name;
  throw invalidOption(label, "a name of at most 100 letters, digits, '_', '-', '.' and '/'", value);
};

const parseKeep: OptionParser<number> = (value, label) =>
  withinACentury(parseDuration(value, label));

const parseLease: OptionParser<number> = (value, label) => {
  const lease = Math.ceil(parseKeep(value, label));
  if (lease >= SHORTEST_LEASE) return lease;
  throw invalidOption(label, "at least '1s'", value);
};

const queueParsers = { concurrency: integerFrom(1), keepFinished: parseKeep, keepDead: parseKeep };

const parseQueue = mapOf((given, label) => readOptions(given, queueParsers, label));

const parseQueues: OptionParser<DurableSettings['queues']> = (given, label) =>
  new Map(
    Array.from(parseQueue(given, label), ([name, queue]) => [
      parseQueueName(name, `A key of ${label}`),
      queue,
    ]),
  );

/** From the environment, a list comes as text with commas. */
const parseWorkers: OptionParser<DurableSettings['workers']> = (value, label) => {
  const isText = typeof value === 'string' && !/^\s*(true|false|)\s*$/i.test(value);
  if (!isText && !Array.isArray(value)) return parseFlag(value, label);
  return listOf(parseQueueName)(isText ? value.split(',') : value, label);
};

const parseClasses: OptionParser<StoredClass[]> = (given, label) => {
  const classes = new Map<string, StoredClass>();
  for (const entry of new Set([given].flat() as StoredClass[])) {
    const problem =
      whyNotStorable(entry) ??
      (classes.has(storedNameOf(entry)) &&
        `has two classes named ${storedNameOf(entry)}, and they are stored by name. Rename one.`);
    if (problem) throw new AsyncConfigurationError(`${label} ${problem}`);
    const { type, name } = typeof entry === 'function' ? { type: entry, name: undefined } : entry;
    refuseMinifiedName('class', type.name, {
      type: type as Type,
      isPinned: name !== undefined || storedNameOf(type) !== type.name,
      pinWith: `{ type, name, encode, decode } in ${label}`,
    });
    classes.set(storedNameOf(entry), entry);
  }
  return [...classes.values()];
};

function madeBy<Value>(makers: string): OptionParser<Value> {
  return (value, label) => {
    if (typeof (value as { open?: unknown } | null)?.open === 'function') return value as Value;
    throw invalidOption(label, `the result of ${makers}`, value);
  };
}

const parsers = {
  database: parseDatabase,
  schema: parseSchemaName,
  engine: madeBy<JobEngineFactory>('bullmqEngine()'),
  outbox: madeBy<Outbox>('postgresOutbox() or mysqlOutbox()'),
  queues: parseQueues,
  workers: parseWorkers,
  keepFinished: parseKeep,
  keepDead: parseKeep,
  lease: parseLease,
  tenant: functionOf<() => unknown>(),
  classes: parseClasses,
};

export function readSettings(given: DurableModuleOptions): DurableSettings {
  const options = readOptions(given, parsers, 'DurableModule');
  const { outbox, queues, workers = true, keepFinished = DAY, classes = [] } = options;
  const { keepDead, lease = DEFAULT_LEASE, tenant } = options;
  if (options.engine && options.database) {
    throw new AsyncConfigurationError(
      'DurableModule has both database and engine. Keep one. To store jobs of that engine in ' +
        "the database's transactions, add outbox: postgresOutbox(database).",
    );
  }
  const schema = parseSchemaName(options.schema, 'DurableModule.schema');
  const engine =
    options.engine ??
    postgresEngine(parseDatabase(options.database, 'DurableModule.database'), schema);
  return {
    engine,
    schema,
    outbox,
    queues,
    workers,
    keepFinished,
    keepDead,
    lease,
    tenant,
    classes,
  };
}
