import { AsyncLocalStorage } from 'node:async_hooks';
import { AsyncConfigurationError } from 'nestjs-async';
import type { BackoffOptions, Duration, Numeric } from 'nestjs-async';
import { integerFrom, methodBehind, parseRetryPolicy, processWide } from 'nestjs-async/internal';
import { readOptions } from 'nestjs-async/internal';
import type { DurableMethod } from '../durable-methods.js';
import type { JobKey } from '../durable.decorator.js';
import { parseJobId, parseKey, parsePriority, parseTags } from '../method-options.js';
import type { StoredCall } from '../stored-call.js';

/** Each one replaces the method's own. One that is `undefined` is not given. */
export interface JobOptions {
  /**
   * Any text of up to 200 characters. While a job with this id is kept, the call adds nothing. If
   * that job is another method's, the call fails.
   */
  id?: string;
  delay?: Duration | Date;
  priority?: Numeric;
  tags?: string | readonly string[];
  dedupeKey?: JobKey;
  /** Counts the first attempt. */
  maxAttempts?: Numeric;
  /** A duration alone is a fixed wait. The `delayFrom` of the method's `@Retryable` still holds. */
  backoff?: Duration | Omit<BackoffOptions, 'delayFrom'>;
}

/** `JobOptions`, read and checked. */
export interface CallOptions {
  readonly id?: string;
  readonly delay?: unknown;
  readonly tags?: readonly string[];
  readonly stored?: StoredCall['options'];
}

// No plain variable, because a call from a constructor is stored only once the module is ready.
const calls = processWide('job-options', () => new AsyncLocalStorage<{ options?: JobOptions }>());

const views = processWide('job-option-views', () => new WeakMap<object, [object, JobOptions]>());

/**
 * Gives the `@Durable` calls that are made through the result these options.
 *
 * @example await withJobOptions(this.mail, { id: `welcome-${user.id}`, delay: '1h' }).send(user.id);
 */
export function withJobOptions<Service extends object>(
  service: Service,
  options: JobOptions,
): Service {
  const inner = views.get(service);
  if (inner) return withJobOptions(inner[0] as Service, { ...inner[1], ...options });
  const view = new Proxy(service, {
    get(_, key) {
      const method: unknown = Reflect.get(service, key);
      if (typeof method !== 'function' || key in Object.prototype) return method;
      return (...args: unknown[]): unknown => {
        // A spy or a mock of Jest or Vitest may stand for a @Durable method.
        if (!methodBehind(method)?.storesCalls && !('mock' in method)) {
          throw new AsyncConfigurationError(
            `withJobOptions() cannot call ${service.constructor.name}.${String(key)}, which ` +
              'stores no job. It needs a @Durable method of an injected reference, or of proxyOf(this).',
          );
        }
        return calls.run({ options }, (): unknown => Reflect.apply(method, service, args));
      };
    },
  });
  views.set(view, [service, options]);
  return view;
}

function parseBackoff(backoff: unknown, label: string): JobOptions['backoff'] {
  if ((backoff as BackoffOptions | null)?.delayFrom) {
    throw new AsyncConfigurationError(
      `${label} is stored with the job, so it cannot have delayFrom. Put that in @Retryable.`,
    );
  }
  parseRetryPolicy({ backoff }, label.replace(/\.backoff$/, ''));
  return backoff as JobOptions['backoff'];
}

const parsers = {
  id: parseJobId,
  delay: (delay: unknown) => delay,
  priority: parsePriority,
  tags: parseTags,
  dedupeKey: parseKey,
  maxAttempts: integerFrom(1, { orInfinity: true }),
  backoff: parseBackoff,
};

/** The options of the call that is being stored. They are given out once, and reach no other call. */
export function takeCallOptions({ target, debounce }: DurableMethod): CallOptions | undefined {
  const call = calls.getStore();
  if (call?.options === undefined) return undefined;
  const given = call.options;
  call.options = undefined;
  const label = `${target.name}: withJobOptions`;
  const { id, delay, tags, ...stored } = readOptions(given, parsers, label);
  if (debounce && stored.dedupeKey !== undefined) {
    throw new AsyncConfigurationError(
      `${label} has a dedupeKey, which keeps the first call, but the method's debounce keeps the last.`,
    );
  }
  return { id, delay, tags, stored: Object.keys(stored).length > 0 ? stored : undefined };
}
