import type { BackoffOptions, Duration, RetryOptions } from 'nestjs-async';
import type { TaskMethod } from 'nestjs-async/extension';
import { parseRetryPolicy, RETRYABLE, type RetryPolicy } from 'nestjs-async/internal';

/** What a call has said about its own retries. It is stored, so it has no function. */
export interface CallRetry {
  readonly maxAttempts?: number;
  readonly backoff?: Duration | Omit<BackoffOptions, 'delayFrom'>;
}

/** Without `@Retryable`: about nine minutes in all, which outlasts a deployment of the other side. */
const DEFAULTS: RetryOptions = {
  maxAttempts: 10,
  backoff: { delay: '1s', multiplier: 2, jitter: 0.2 },
};

const asOptions = (backoff: RetryOptions['backoff']): BackoffOptions =>
  typeof backoff === 'object' ? backoff : { delay: backoff };

/** Which errors are retried, and `delayFrom`, stay the method's whatever the call says. */
export function retryPolicyOf(target: TaskMethod, call: CallRetry = {}): RetryPolicy {
  const [own = DEFAULTS] = target.annotations(RETRYABLE);
  const { retryFor, noRetryFor, retryIf } = own;
  const { maxAttempts = own.maxAttempts } = call;
  const backoff =
    call.backoff === undefined
      ? own.backoff
      : { ...asOptions(call.backoff), delayFrom: asOptions(own.backoff).delayFrom };
  const options = { maxAttempts, backoff, retryFor, noRetryFor, retryIf };
  return parseRetryPolicy(options, `${target.name}: @Retryable`);
}
