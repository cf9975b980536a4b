// Fake timers do not replace these, so advancing a year does not run the check 30 million times.
import { clearInterval, setInterval } from 'node:timers';
import { inCleanContext, startTimer, type Timer } from 'nestjs-async/internal';
import { SECOND } from 'nestjs-async/internal/cron';

/** Calls `ring` at an instant, outside the context of whichever request set the alarm. */
export function setAlarm(due: number, ring: () => void): Timer {
  return inCleanContext(() => startTimer(Math.max(due - Date.now(), 0), ring));
}

/** Timers count elapsed time, so they notice neither a clock that is set nor a machine that sleeps. */
export function watchClock(onJump: () => void): Timer {
  const readOrigin = (): number => Date.now() - performance.now();
  let origin = readOrigin();
  const handle = setInterval(() => {
    if (Math.abs(readOrigin() - origin) < SECOND) return;
    origin = readOrigin();
    onJump();
  }, SECOND).unref();
  return { cancel: () => clearInterval(handle) };
}
