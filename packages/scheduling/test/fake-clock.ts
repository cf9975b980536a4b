import { afterEach, beforeEach, jest } from '@jest/globals';
import { stopApplications } from './support.js';

export const START = Date.parse('2030-01-01T00:00:00Z');

/** Milliseconds since the test began. */
export const elapsed = () => Date.now() - START;

/** Also lets a run that is due at the very end start. */
export async function advance(millis: number) {
  await jest.advanceTimersByTimeAsync(millis);
  await jest.advanceTimersByTimeAsync(0);
}

/** Call it in a `describe`, so that the clock is real again when the applications close. */
export function useFakeClock() {
  beforeEach(() => void jest.useFakeTimers({ now: START, doNotFake: ['nextTick'] }));
  afterEach(async () => {
    // A run that waits on the fake clock would hold up the shutdown.
    void stopApplications();
    await advance(60_000);
    jest.useRealTimers();
  });
}
