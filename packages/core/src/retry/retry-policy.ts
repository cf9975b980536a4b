import { causeChain } from 'nestjs-async/internal/codec';
import { functionOf, integerFrom } from '../options/parsers.js';
import type { Duration, Numeric, OptionParser } from '../options/parsers.js';
import { readOptions } from '../options/read-options.js';
import { consult, parseBackoff, type BackoffOptions } from './backoff.js';
import { distanceTo, parseErrorClasses, type ErrorClass } from './error-classes.js';

export interface RetryOptions {
  /** Counts the first call. Default 3. */
  maxAttempts?: Numeric;
  /** Only these errors are retried, also as another error's `cause`. Default all. */
  retryFor?: readonly ErrorClass[];
  /** These are never retried, also as another error's `cause`. */
  noRetryFor?: readonly ErrorClass[];
  /** Must agree as well. `attempt` is the one that has failed. */
  retryIf?(this: void, error: unknown, attempt: number): boolean;
  /** A duration alone is a fixed wait. Default 1 s. */
  backoff?: Duration | BackoffOptions;
}

/** A pure decision, so attempts can be made in memory or from a stored job alike. */
export interface RetryPolicy {
  readonly maxAttempts: number;
  /** The wait in milliseconds before the next attempt, or `undefined` to give up. */
  delayAfter(attempt: number, error: unknown): number | undefined;
}

const parsers = {
  maxAttempts: integerFrom(1, { orInfinity: true }),
  retryFor: parseErrorClasses,
  noRetryFor: parseErrorClasses,
  retryIf: functionOf<NonNullable<RetryOptions['retryIf']>>(),
  backoff: parseBackoff,
};

export const parseRetryPolicy: OptionParser<RetryPolicy> = (given, label) => {
  const options = readOptions(given, parsers, label);
  const { maxAttempts = 3, retryFor = [], noRetryFor = [], retryIf } = options;
  const { backoff = parseBackoff({}, label) } = options;

  // If both lists match one error, the nearer class decides.
  const isExcluded = (error: unknown): boolean => {
    const distance = distanceTo(noRetryFor, error);
    return distance < Infinity && distance <= distanceTo(retryFor, error);
  };
  const isIncluded = (error: unknown): boolean =>
    retryFor.length === 0 || distanceTo(retryFor, error) < Infinity;

  return {
    maxAttempts,
    delayAfter(attempt, error) {
      const chain = causeChain(error);
      if (attempt >= maxAttempts || chain.some(isExcluded) || !chain.some(isIncluded)) {
        return undefined;
      }
      const agrees = consult(`${label}.retryIf`, true, () => !retryIf || retryIf(error, attempt));
      return agrees ? backoff(attempt, error) : undefined;
    },
  };
};
