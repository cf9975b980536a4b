import { runtimeOf, type TestApplication } from './test-application.js';

/** From now on this application retries at once. Waits that are under way end too. */
export function skipBackoff(app: TestApplication): void {
  runtimeOf(app, 'skipBackoff').retrier.skipWaits();
}
