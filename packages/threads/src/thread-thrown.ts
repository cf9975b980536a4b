import type { ErrorClass } from 'nestjs-async';
import { packThrown, rebuildThrown, type Thrown } from 'nestjs-async/internal';
import { cloneablePartOf } from './clone-check.js';
import { ThreadCloneError, ThreadCrashError } from './thread-errors.js';

// Structured clone drops an error's class and fields, so an error crosses as a record of them.

export function packForThread(thrown: unknown, declared?: readonly ErrorClass[]): Thrown {
  return packThrown(thrown, sendablePartOf, declared);
}

export function rebuildFromThread(
  thrown: Thrown,
  declared?: readonly ErrorClass[],
  listed: readonly ErrorClass[] = [],
): unknown {
  return rebuildThrown(thrown, declared, [...listed, ThreadCloneError, ThreadCrashError]);
}

/** Only a real clone finds a native handle, and a reply that cannot be sent would end the thread. */
function sendablePartOf(value: unknown): unknown {
  try {
    const part = cloneablePartOf(value);
    structuredClone(part);
    return part;
  } catch {
    return undefined;
  }
}
