export { runDurableJobs, settled, type SettledOptions } from './settled.js';
export { skipBackoff } from './skip-backoff.js';
export type { TestApplication } from './test-application.js';
