import timers from 'node:timers';

// Taken now, because some fake timers replace them in this module too.
const { setImmediate: realSetImmediate, setTimeout: realSetTimeout } = timers;
const { clearTimeout: realClearTimeout } = timers;

// Unless it says otherwise, a function here uses the global timers, which fake timers replace.

/** Node fires a timer that is longer than this after one millisecond. */
export const LONGEST_TIMER = 2 ** 31 - 1;

export interface Timer {
  cancel(): void;
}

/** `setTimeout` for a delay of any length. A `background` timer does not keep the process alive. */
export function startTimer(
  delay: number,
  onTime: () => void,
  { background = false }: { background?: boolean } = {},
): Timer {
  let handle: NodeJS.Timeout;
  const arm = (remaining: number): void => {
    handle =
      remaining > LONGEST_TIMER
        ? setTimeout(arm, LONGEST_TIMER, remaining - LONGEST_TIMER)
        : setTimeout(onTime, remaining);
    if (background) handle.unref();
  };
  arm(delay);
  return { cancel: () => clearTimeout(handle) };
}

/**
 * For a loop that must go on. Under fake timers it fires when either clock gets there, because a
 * test that restores the real ones drops every fake timer.
 */
export function startLastingTimer(
  delay: number,
  onTime: () => void,
  options?: { background?: boolean },
): Timer {
  const fire = (): void => (cancel(), onTime());
  const timer = startTimer(delay, fire, options);
  const needsReal = setTimeout !== realSetTimeout && delay <= LONGEST_TIMER;
  const real = needsReal ? realSetTimeout(fire, delay).unref() : undefined;
  const cancel = (): void => (timer.cancel(), realClearTimeout(real));
  return { cancel };
}

/** Resolves after `delay`, or rejects with the signal's reason as soon as it aborts. */
export function sleep(delay: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const onAbort = (): void => {
      timer.cancel();
      reject(signal?.reason as Error);
    };
    const timer = startTimer(delay, () => {
      signal?.removeEventListener('abort', onAbort);
      resolve();
    });
    signal?.addEventListener('abort', onAbort, { once: true });
  });
}

/** Whether `work` ended within `limit` milliseconds. It goes on either way. */
export async function endsWithin(limit: number, work: Promise<unknown>): Promise<boolean> {
  let timer: Timer | undefined;
  const timeIsUp = new Promise<boolean>((resolve) => {
    timer = startTimer(limit, () => resolve(false));
  });
  try {
    return await Promise.race([work.then(() => true), timeIsUp]);
  } finally {
    timer?.cancel();
  }
}

/**
 * Runs `callback` on a later turn of the event loop. Under fake timers it runs when the clock is
 * advanced or the real loop turns, so a test that just awaits a call does not hang.
 */
export function onNextTurn(callback: () => void): void {
  let isDue = true;
  const runOnce = (): void => {
    if (!isDue) return;
    isDue = false;
    callback();
  };
  realSetImmediate(runOnce);
  if (setImmediate !== realSetImmediate) setImmediate(runOnce);
}

export function nextTurn(): Promise<void> {
  return new Promise((resolve) => onNextTurn(resolve));
}
