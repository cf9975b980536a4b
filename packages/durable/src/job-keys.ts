import { hash } from 'node:crypto';
import type { TaskMethod } from 'nestjs-async/extension';
import type { JobKeys } from 'nestjs-async/internal/engine';
import { parseKey, type LimitOptions } from './method-options.js';
import type { MethodOptions, OfArguments } from './method-options.js';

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

/** @param givenKey the dedupe key that was given at the call */
export function keysOf(
  method: MethodOptions & { readonly oldestName: string; readonly target: TaskMethod },
  args: readonly unknown[],
  tenant: string | undefined,
  givenKey: string | undefined,
): JobKeys | undefined {
  const { oldestName: name, target } = method;
  const { dedupeKey, debounce, orderKey, concurrencyLimit, rateLimit } = method;
  if (!(givenKey ?? dedupeKey ?? debounce ?? orderKey ?? concurrencyLimit ?? rateLimit)) {
    return undefined;
  }

  const required = (option: string, key: unknown): string =>
    parseKey(key, `The ${option} of ${target.name}`);
  const optional = (option: string, keyOf: OfArguments): string | undefined => {
    const key = keyOf(...args);
    return key === undefined ? undefined : required(option, key);
  };
  const scoped = (...parts: string[]): string =>
    tenant === undefined ? digest(...parts) : digest(...parts, tenant);
  const limitKey = (option: string, limit: LimitOptions): string =>
    `${limit.name ?? name}:${limit.key ? digest(required(option, limit.key(...args))) : ''}`;

  const keys: { -readonly [Name in keyof JobKeys]: JobKeys[Name] } = {};
  const dedupe = givenKey ?? (dedupeKey && optional('dedupeKey', dedupeKey));
  if (dedupe !== undefined) keys.dedupe = scoped(name, dedupe);
  if (debounce) {
    const key = debounce.key ? optional('debounce.key', debounce.key) : '';
    const { maxWait } = debounce;
    if (key !== undefined) keys.debounce = { key: scoped('debounce', name, key), maxWait };
  }
  if (orderKey) {
    const key = required('orderKey', orderKey.key(...args));
    keys.order = scoped('order', orderKey.name ?? name, key);
  }
  if (concurrencyLimit) keys.concurrency = limitKey('concurrencyLimit.key', concurrencyLimit);
  if (rateLimit) keys.rate = limitKey('rateLimit.key', rateLimit);
  return Object.keys(keys).length > 0 ? keys : undefined;
}
