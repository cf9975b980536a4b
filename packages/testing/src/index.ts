export { replayWorkflows, type UnfitWorkflow } from './replay-workflows.js';
export { runAsJob, type JobRun, type RunAsJobOptions } from './run-as-job.js';
export { clearDurableJobs, runDurableJobs, settled } from './settled.js';
export type { RunDurableJobsOptions, SettledOptions } from './settled.js';
export { skipBackoff } from './skip-backoff.js';
export type { TestApplication } from './test-application.js';
