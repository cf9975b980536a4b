export { DurableJobs } from './durable-jobs.js';
export type { DeadLetter, DeadLetterPage, DeadLetterQuery, QueueCounts } from './durable-jobs.js';
export type { DurableModuleOptions, QueueOptions } from './durable-options.js';
export { Durable, type DurableOptions } from './durable.decorator.js';
export { DurableModule } from './durable.module.js';
export { ForeignTransactionError, JobCrashedError, UnstorableArgumentError } from './errors.js';
