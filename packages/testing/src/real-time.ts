import timers from 'node:timers';
import { LONGEST_TIMER } from 'nestjs-async/internal';

// Jest fakes only the globals. Vitest and node:test also patch this module, but after it has loaded.
const { setTimeout: realSetTimeout, clearTimeout: realClearTimeout } = timers;

/** Aborts after `limit` milliseconds of real time, whatever a fake clock does. */
export function realDeadline(limit: number): { signal: AbortSignal; cancel(): void } {
  const deadline = new AbortController();
  const timer = realSetTimeout(() => deadline.abort(), Math.min(limit, LONGEST_TIMER));
  return { signal: deadline.signal, cancel: () => realClearTimeout(timer) };
}
