import type { AsyncLocalStorage } from 'node:async_hooks';
import { AsyncConfigurationError } from 'nestjs-async';
import { listOf, parseFlag, parseText, readOptions } from 'nestjs-async/internal';
import type { ContextPropagator } from 'nestjs-async/extension';
import type { OptionParser } from 'nestjs-async/internal';

export interface AlsPropagatorOptions {
  /** Identifies the value in a worker thread and in stored jobs. Keep it the same across releases. */
  name?: string;
  /** What `@Durable` jobs store: some keys of an object or a Map, or `true` for the whole value. */
  persist?: boolean | readonly string[];
  /** `false` keeps a value that cannot be cloned, such as a logger, from worker threads. */
  threads?: boolean;
}

const parsePersist: OptionParser<boolean | string[]> = (value, label) =>
  Array.isArray(value) ? listOf(parseText)(value, label) : parseFlag(value, label);

const parsers = { name: parseText, persist: parsePersist, threads: parseFlag };

/** Carries a storage's value by reference. Without options it is the same as listing the storage. */
export function alsPropagator<Value>(
  storage: AsyncLocalStorage<Value>,
  options: AlsPropagatorOptions = {},
): ContextPropagator<Value> {
  const { name, persist = false, threads = true } = readOptions(options, parsers, 'alsPropagator');
  if (persist && name === undefined) {
    throw new AsyncConfigurationError(
      "alsPropagator has 'persist' but no 'name'. Give it one: stored jobs find their context by it.",
    );
  }
  return {
    name,
    isLocal: !threads,
    capture: () => storage.getStore(),
    restore(value, run) {
      // The context is the task's own, so there is nothing to put back, and `run` costs more.
      storage.enterWith(value);
      return run();
    },
    serialize(value, destination) {
      if (destination === 'thread') return threads ? value : undefined;
      if (typeof persist === 'boolean') return persist ? value : undefined;
      return pick(value, persist);
    },
  };
}

function pick(value: unknown, keys: readonly string[]): unknown {
  if (value instanceof Map) {
    return new Map(keys.filter((key) => value.has(key)).map((key) => [key, value.get(key)]));
  }
  if (typeof value !== 'object' || value === null) return undefined;
  const fields = value as Record<string, unknown>;
  return Object.fromEntries(keys.filter((key) => key in fields).map((key) => [key, fields[key]]));
}
