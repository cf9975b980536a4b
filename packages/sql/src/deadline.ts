import timers from 'node:timers';
import type { Timer } from 'nestjs-async/internal';

// A database answers in real time, also in a test that moves a fake clock by an hour.
const { setTimeout, clearTimeout } = timers;

export const DEFAULT_TIMEOUT = 5_000;

const STEP = 250;

/**
 * A timer that counts in short steps. While the event loop is blocked an answer cannot be read, so
 * that time is not the database's, and it counts as one step.
 */
export function startDeadline(limit: number, onTime: () => void): Timer {
  let handle: NodeJS.Timeout;
  const wait = (left: number): void => {
    handle = left > STEP ? setTimeout(wait, STEP, left - STEP) : setTimeout(onTime, left);
  };
  wait(limit);
  return { cancel: () => clearTimeout(handle) };
}

/** Settles as `work` does, or rejects with what `onTime` returns. */
export function withDeadline<Result>(
  limit: number,
  work: Promise<Result>,
  onTime: () => Error,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const timer = startDeadline(limit, () => reject(onTime()));
    work.finally(() => timer.cancel()).then(resolve, reject);
  });
}

export function pause(delay: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, delay));
}
