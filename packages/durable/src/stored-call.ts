import { types } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import type { PortableContext } from 'nestjs-async/extension';
import { parseDuration, type RetryPolicy } from 'nestjs-async/internal';
import type { Payload } from 'nestjs-async/internal/codec';
import { TENANT_PREFIX, type NewJob, type Revision } from 'nestjs-async/internal/engine';
import type { DurableMethod } from './durable-methods.js';
import { withinACentury } from './durable-options.js';
import { withTenant } from './enqueue/calling-job.js';
import { keysOf } from './job-keys.js';
import { retryPolicyOf, type CallRetry } from './job-retry.js';
import { parsePriority, parseTags } from './method-options.js';

/**
 * What a job's `call` holds. It says what was called, and not how the method was set up, so a later
 * release can work out the job's keys and priority again. These names are stored: never change them.
 */
export type StoredCall = {
  readonly args: unknown[];
  readonly context: PortableContext;
  tenant?: string;
  /** What `withJobOptions` has given. */
  options?: CallRetry & { readonly priority?: number; readonly dedupeKey?: string };
};

/** A job that is still being put together. */
export type JobDraft = { -readonly [Name in keyof NewJob]: NewJob[Name] };

/** A delay that is this close to `Date.now()` was meant as a time, and not as over 50 years. */
const NEAR_NOW_MILLIS = 5 * 365 * 24 * 60 * 60 * 1_000;

export const tenantTag = (tenant: string): string => TENANT_PREFIX + tenant;

/** It throws what a class's own `decode` throws. */
export function readCall(
  method: DurableMethod,
  payload: Payload,
): { args: unknown[]; context: PortableContext; retry: RetryPolicy } {
  const { args, context, tenant, options } = method.codec.decode(payload) as StoredCall;
  const hasOwnRetry = (options?.maxAttempts ?? options?.backoff) !== undefined;
  const retry = hasOwnRetry ? retryPolicyOf(method.target, options) : method.retry;
  return { args, context: withTenant(context, tenant), retry };
}

/**
 * The job for a call, by the options that the method has today.
 *
 * @param given what `withJobOptions` has given, and is needed only now
 */
export function jobOf(
  method: DurableMethod,
  id: string,
  call: StoredCall,
  payload: Payload,
  given?: { readonly delay?: unknown; readonly tags?: readonly string[] },
): JobDraft {
  const { queue, name, setup, target, delay } = method;
  const { args, tenant } = call;
  const keys = keysOf(method, call);
  const priority = priorityOf(method, call);
  const own = given?.tags ?? tagsOf(method, args);
  // The tenant's comes last, where `tenantTagOf` looks for it.
  const tag = tenant === undefined ? undefined : tenantTag(tenant);
  const tags = tag ? [...new Set(own?.filter((each) => each !== tag)), tag] : own;
  const job: JobDraft = { id, queue, name, setup, call: payload, priority, tags, keys };
  if (method.isWorkflow) job.isWorkflow = true;

  const usual = keys?.debounce ? method.debounce!.wait : delay;
  const due = given?.delay ?? (typeof usual === 'function' ? usual(...args) : usual);
  if (types.isDate(due) && !Number.isNaN(due.getTime())) {
    const now = Date.now();
    job.runAt = Math.max(now + withinACentury(due.getTime() - now), 0);
  } else if (due !== undefined) {
    const label = `The delay of ${target.name}, if it is no Date,`;
    const millis = parseDuration(due, label);
    if (Math.abs(millis - Date.now()) < NEAR_NOW_MILLIS) {
      throw new AsyncConfigurationError(
        `The delay of ${target.name} is ${millis} ms, which looks like a time and not a duration. ` +
          'To run the job at that time, give a Date: new Date(time).',
      );
    }
    job.delay = withinACentury(millis);
  }
  return job;
}

/**
 * What today's code makes of a waiting job. Where an option fails on the old arguments, the job keeps
 * what it has for that option. If a class's `decode` fails, it keeps all.
 */
export function revisionOf(
  method: DurableMethod,
  { id, call: payload }: { id: string; call: Payload },
  kept: Pick<Revision, 'keys' | 'priority'> = {},
): { revision: Omit<Revision, 'name'>; errors: unknown[] } {
  const { queue, setup } = method;
  const errors: unknown[] = [];
  let { keys, priority } = kept;
  try {
    inStoredCall(method, payload, (call) => {
      keys = keysOf(method, call, (error, name) => (errors.push(error), kept.keys?.[name]));
      priority = priorityOf(method, call);
    });
  } catch (error) {
    errors.push(error);
  }
  return { revision: { id, queue, setup, priority, keys }, errors };
}

/** Runs `read` in the call's context, which the functions among the method's options may use. */
export function inStoredCall<Result>(
  { codec, contexts }: DurableMethod,
  payload: Payload,
  read: (call: StoredCall) => Result,
): Result {
  const call = codec.decode(payload) as StoredCall;
  return contexts.run(contexts.deserialize(call.context), () => read(call));
}

function priorityOf({ priority, target }: DurableMethod, call: StoredCall): number | undefined {
  if (call.options?.priority !== undefined) return call.options.priority;
  if (typeof priority !== 'function') return priority;
  const value = priority(...call.args);
  return value === undefined ? undefined : parsePriority(value, `The priority of ${target.name}`);
}

function tagsOf({ tags, target }: DurableMethod, args: unknown[]): string[] | undefined {
  if (typeof tags !== 'function') return tags;
  const value = tags(...args);
  return value === undefined ? undefined : parseTags(value, `The tags of ${target.name}`);
}
