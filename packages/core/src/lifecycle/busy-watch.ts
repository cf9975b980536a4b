import timers from 'node:timers';
import type { Requests } from './requests.js';
import type { Work } from './work.js';

// Taken now: a test's fake timers must neither count these nor run them for ever.
const { setImmediate, setInterval, clearInterval } = timers;

const CHECK_MILLIS = 250;

/**
 * Tells `onChange` as soon as the application has work, and shortly after it has none. While it is
 * busy nothing is observed, so its calls pay nothing for this.
 */
export function watchBusy(
  work: Pick<Work, 'events' | 'pending'>,
  requests: Requests,
  hasWork: () => boolean,
  onChange: (isBusy: boolean) => void,
): void {
  let stopObserving: (() => void) | undefined;

  function awaitWork(): void {
    stopObserving = work.events.observe({
      onEvent: ({ type }) => type === 'submitted' && awaitIdle(),
    });
    work.pending.onBegin = awaitIdle;
    // A turn later, so that a handler which loops synchronously has not counted as work.
    requests.onBegin = () => setImmediate(() => hasWork() && awaitIdle()).unref();
  }

  function awaitIdle(): void {
    if (!stopObserving) return;
    stopObserving();
    stopObserving = work.pending.onBegin = requests.onBegin = undefined;
    onChange(true);
    const timer = setInterval(() => {
      if (hasWork()) return;
      clearInterval(timer);
      onChange(false);
      awaitWork();
    }, CHECK_MILLIS).unref();
  }

  awaitWork();
  if (hasWork()) awaitIdle();
}
