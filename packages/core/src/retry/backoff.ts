import { AsyncConfigurationError } from '../options/configuration-error.js';
import { functionOf, numberFrom, parseDuration, parseFlag } from '../options/parsers.js';
import type { Duration, Numeric, OptionParser } from '../options/parsers.js';
import { readOptions } from '../options/read-options.js';
import { callbackLog } from '../log/callback-log.js';

export interface BackoffOptions {
  /** The wait after the first failure. Default 1 s. */
  delay?: Duration;
  /** Each wait is this many times the one before. Default 1. */
  multiplier?: Numeric;
  /** No wait is longer. Default none. */
  maxDelay?: Duration;
  /** Moves each wait at random, by up to this fraction (0 to 1, `true` is 0.5) or this duration. */
  jitter?: Duration | boolean;
  /** A wait that the error asks for, such as a Retry-After. `undefined` keeps the usual one. */
  delayFrom?(this: void, error: unknown): Duration | undefined;
}

/** The wait in milliseconds after `attempt` has failed with `error`. */
export type Backoff = (attempt: number, error: unknown) => number;

/** How far a wait may move, given its length. */
const parseJitter: OptionParser<(wait: number) => number> = (value, label) => {
  if (/^\s*(true|false)\s*$/i.test(String(value))) {
    return parseJitter(parseFlag(value, label) ? 0.5 : 0, label);
  }
  const amount = parseDuration(value, label);
  const isFraction = Number(value) <= 1;
  return (wait) => (isFraction ? wait * amount : amount);
};

const parsers = {
  delay: parseDuration,
  multiplier: numberFrom(1),
  maxDelay: parseDuration,
  jitter: parseJitter,
  delayFrom: functionOf<NonNullable<BackoffOptions['delayFrom']>>(),
};

/** A mistake in the user's callback must cost neither the retries nor the original error. */
export function consult<Answer>(label: string, fallback: Answer, ask: () => Answer): Answer {
  try {
    return ask();
  } catch (error) {
    callbackLog.error(label, `${label} failed, and is ignored for this attempt`, error);
    return fallback;
  }
}

/** A time that has passed, as in `resetAt - Date.now()`, asks for no wait. */
function waitAskedBy(answer: Duration | null | undefined): number | undefined {
  if (answer === undefined || answer === null || Number.isNaN(answer)) return undefined;
  return parseDuration(typeof answer === 'number' ? Math.max(answer, 0) : answer, 'Its result');
}

export const parseBackoff: OptionParser<Backoff> = (given, label) => {
  const options = readOptions(typeof given === 'object' ? given : { delay: given }, parsers, label);
  const { multiplier = 1, maxDelay = Number.MAX_SAFE_INTEGER, jitter, delayFrom } = options;
  const { delay = Math.min(1_000, maxDelay) } = options;
  if (maxDelay < delay) {
    throw new AsyncConfigurationError(`${label} has a maxDelay below its delay. Raise maxDelay.`);
  }
  return (attempt, error) => {
    const asked = consult(`${label}.delayFrom`, undefined, () => waitAskedBy(delayFrom?.(error)));
    if (asked !== undefined) return Math.min(asked, maxDelay);
    const wait = Math.min(delay && delay * multiplier ** (attempt - 1), maxDelay);
    const spread = jitter?.(wait) ?? 0;
    // Narrowing the range, not the result, keeps waits at the cap spread out.
    const shortest = Math.max(wait - spread, 0);
    const longest = Math.min(wait + spread, maxDelay);
    return Math.round(shortest + Math.random() * (longest - shortest));
  };
};

/** The milliseconds that a Retry-After header asks for, in seconds or as a date. */
export function parseRetryAfter(header: string | number | null | undefined): number | undefined {
  const text = String(header ?? '').trim();
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * 1_000;
  const date = /^[a-z]{3}/i.test(text) ? Date.parse(text) : NaN;
  return Number.isNaN(date) ? undefined : Math.max(date - Date.now(), 0);
}
