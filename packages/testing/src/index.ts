export { replayWorkflows, type UnfitWorkflow } from './replay-workflows.js';
export { clearDurableJobs, runDurableJobs, settled } from './settled.js';
export type { RunDurableJobsOptions, SettledOptions } from './settled.js';
export { skipBackoff } from './skip-backoff.js';
export type { TestApplication } from './test-application.js';
