import { hash } from 'node:crypto';
import type { TaskMethod } from 'nestjs-async/extension';
import type { JobKeys } from 'nestjs-async/internal/engine';
import { parseKey, type MethodOptions } from './method-options.js';

/** A key of any length and content then fits an index. Stored jobs have these: never change it. */
export function digest(...parts: string[]): string {
  return hash('sha256', JSON.stringify(parts)).slice(0, 32);
}

/** See `NewJob.setup`. A function counts by its source, and a limit without its numbers. */
export function setupOf(options: MethodOptions, oldestName: string): string {
  const { priority, dedupeKey, debounce, orderKey, concurrencyLimit, rateLimit } = options;
  const parts = [
    priority,
    dedupeKey,
    debounce && [debounce.key, debounce.maxWait],
    ...[orderKey, concurrencyLimit, rateLimit].map((each) => each && [each.key, each.name]),
  ];
  if (parts.every((part) => part === undefined)) return '';
  const withSource = (_: string, part: unknown): unknown =>
    typeof part === 'function' ? part.toString() : part;
  return digest(oldestName, JSON.stringify(parts, withSource)).slice(0, 16);
}

type KeyedMethod = MethodOptions & { readonly oldestName: string; readonly target: TaskMethod };

/** What a job's keys are worked out from. */
export interface KeyedCall {
  readonly args: readonly unknown[];
  readonly tenant?: string;
  readonly options?: { readonly dedupeKey?: string };
}

function scoped({ tenant }: KeyedCall, ...parts: string[]): string {
  return tenant === undefined ? digest(...parts) : digest(...parts, tenant);
}

function textOf({ target }: KeyedMethod, option: string, key: unknown): string {
  return parseKey(key, `The ${option} of ${target.name}`);
}

function limitKeyOf(
  method: KeyedMethod,
  option: 'concurrencyLimit' | 'rateLimit',
  { args }: KeyedCall,
): string | undefined {
  const limit = method[option];
  if (!limit) return undefined;
  const key = limit.key ? digest(textOf(method, `${option}.key`, limit.key(...args))) : '';
  return `${limit.name ?? method.oldestName}:${key}`;
}

/** How each key is worked out. It throws what the option's function throws. */
const KEYS: {
  readonly [Name in keyof Required<JobKeys>]: (
    method: KeyedMethod,
    call: KeyedCall,
  ) => JobKeys[Name];
} = {
  dedupe(method, call) {
    const key = call.options?.dedupeKey ?? method.dedupeKey?.(...call.args);
    if (key === undefined) return undefined;
    return scoped(call, method.oldestName, textOf(method, 'dedupeKey', key));
  },
  debounce(method, call) {
    const { debounce, oldestName } = method;
    if (!debounce) return undefined;
    const given = debounce.key?.(...call.args);
    if (debounce.key && given === undefined) return undefined;
    const key = debounce.key ? textOf(method, 'debounce.key', given) : '';
    return { key: scoped(call, 'debounce', oldestName, key), maxWait: debounce.maxWait };
  },
  order(method, call) {
    const { orderKey, oldestName } = method;
    if (!orderKey) return undefined;
    const key = textOf(method, 'orderKey', orderKey.key(...call.args));
    return scoped(call, 'order', orderKey.name ?? oldestName, key);
  },
  concurrency: (method, call) => limitKeyOf(method, 'concurrencyLimit', call),
  rate: (method, call) => limitKeyOf(method, 'rateLimit', call),
};

const KEY_NAMES = Object.keys(KEYS) as (keyof JobKeys)[];

/** @param onError gives the key to use when its option fails on the call. Without it, that throws */
export function keysOf(
  method: KeyedMethod,
  call: KeyedCall,
  onError?: (error: unknown, name: keyof JobKeys) => JobKeys[keyof JobKeys],
): JobKeys | undefined {
  let keys: Record<string, unknown> | undefined;
  for (const name of KEY_NAMES) {
    let key: unknown;
    try {
      key = KEYS[name](method, call);
    } catch (error) {
      if (!onError) throw error;
      key = onError(error, name);
    }
    if (key !== undefined) (keys ??= {})[name] = key;
  }
  return keys;
}
