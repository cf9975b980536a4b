export { DurableJobs } from './durable-jobs.js';
export type { DeadLetter, DeadLetterPage, DeadLetterQuery, QueueCounts } from './durable-jobs.js';
export { Durable, type DurableOptions } from './durable.decorator.js';
