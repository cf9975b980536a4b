import type { DurableJobs } from 'nestjs-async/durable';
import { MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import { runtimeOf, type TestApplication } from './test-application.js';

const SKIPPING = 'testing:skip-backoff';

/** From now on this application retries at once. Waits that are under way end too. */
export function skipBackoff(app: TestApplication): void {
  const runtime = runtimeOf(app, 'skipBackoff');
  const state = runtime.shared(SKIPPING, () => ({ isOn: false }));
  if (state.isOn) return;
  state.isOn = true;

  const { retrier } = runtime;
  const decide = retrier.delayAfter.bind(retrier);
  retrier.delayAfter = (failed) => (decide(failed) === undefined ? undefined : 0);
  // A microtask later, in case this is called from the 'retrying' event of a wait about to begin.
  void Promise.resolve().then(() => retrier.waits.forEach((wait) => wait.end()));
}

/** Whether `skipBackoff` was called for this application. */
export function skipsBackoff(app: TestApplication): boolean {
  return runtimeOf(app, 'skipBackoff').shared(SKIPPING, () => ({ isOn: false })).isOn;
}

/** For the jobs that failed before `skipBackoff`, or in another application. */
export async function endJobBackoffs(jobs: DurableJobs): Promise<void> {
  let after: string | undefined;
  do {
    const page = await jobs.list({ state: 'delayed', limit: MAX_PAGE_LIMIT, after });
    for (const { id, attempts, waitingFor } of page.items) {
      // Only a workflow that is suspended has a reason, and its sleeps are left alone.
      const isBackoff = waitingFor ? waitingFor === 'retry' : attempts.at(-1)?.outcome === 'failed';
      if (isBackoff) await jobs.promote(id);
    }
    after = page.next;
  } while (after !== undefined);
}
