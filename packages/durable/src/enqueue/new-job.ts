import { createHash, randomUUID } from 'node:crypto';
import { types } from 'node:util';
import type { PortableContext } from 'nestjs-async/extension';
import { invalidOption, parseDuration } from 'nestjs-async/internal';
import type { DurableMethod } from '../durable-methods.js';
import { withinACentury } from '../durable-options.js';
import type { JobKeys, NewJob } from 'nestjs-async/internal/engine';
import {
  parsePriority,
  parseTags,
  type LimitOptions,
  type OfArguments,
} from '../method-options.js';

type Args = readonly unknown[];

/** A version 7 UUID. It begins with the time, so new jobs lie together in an index of any size. */
export function jobId(time: number = Date.now(), random: string = randomUUID()): string {
  const hex = Math.floor(time).toString(16).padStart(12, '0');
  return `${hex.slice(0, 8)}-${hex.slice(8)}-7${random.slice(15)}`;
}

/** A key of any length and content then fits an index. Stored jobs have these: never change it. */
export function digest(...parts: string[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 32);
}

export const sizeOf = (job: NewJob): number => job.call.payload.length;

/** Reads all that a job needs from the arguments, at the moment of the call. */
export function describeCall(
  method: DurableMethod,
  args: Args,
  context: PortableContext,
): Omit<NewJob, 'id'> {
  const { queue, name, priority, tags, target } = method;
  const isFunction = typeof priority === 'function';
  return {
    queue,
    name,
    call: method.codec.encode({ args: [...args], context }),
    priority: isFunction
      ? parsePriority(priority(...args), `The priority of ${target.name}`)
      : priority,
    tags:
      typeof tags === 'function' ? parseTags(tags(...args), `The tags of ${target.name}`) : tags,
    keys: keysOf(method, args),
    ...timingOf(method, args),
  };
}

function timingOf(method: DurableMethod, args: Args): Pick<NewJob, 'delay' | 'runAt'> | undefined {
  const { delay = method.debounce?.wait, target } = method;
  if (delay === undefined) return undefined;
  const given = typeof delay === 'function' ? delay(...args) : delay;
  if (types.isDate(given) && !Number.isNaN(given.getTime())) {
    const now = Date.now();
    return { runAt: Math.max(now + withinACentury(given.getTime() - now), 0) };
  }
  return {
    delay: withinACentury(parseDuration(given, `The delay of ${target.name}, if it is no Date,`)),
  };
}

function keysOf(method: DurableMethod, args: Args): JobKeys | undefined {
  const { name, target, dedupeKey, debounce, orderKey, concurrencyLimit, rateLimit } = method;
  if (!(dedupeKey ?? debounce ?? orderKey ?? concurrencyLimit ?? rateLimit)) return undefined;

  const read = (option: string, keyOf: OfArguments): string => {
    const key = keyOf(...args);
    // A missing field must not give every call the same key.
    const isKey =
      typeof key === 'string' ? key !== '' : typeof key === 'bigint' || Number.isFinite(key);
    if (isKey) return String(key);
    throw invalidOption(`The ${option} of ${target.name}`, 'text or a number', key);
  };
  const limitKey = (option: string, limit: LimitOptions | undefined): string | undefined =>
    limit && `${limit.name ?? name}:${limit.key ? digest(read(option, limit.key)) : ''}`;

  return {
    dedupe: dedupeKey && digest(name, read('dedupeKey', dedupeKey)),
    debounce: debounce && {
      key: digest('debounce', name, debounce.key ? read('debounce.key', debounce.key) : ''),
      maxWait: debounce.maxWait,
    },
    order: orderKey && digest('order', orderKey.name ?? name, read('orderKey', orderKey.key)),
    concurrency: limitKey('concurrencyLimit.key', concurrencyLimit),
    rate: limitKey('rateLimit.key', rateLimit),
  };
}
