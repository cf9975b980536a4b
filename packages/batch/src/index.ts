export { LeaseLostError } from 'nestjs-async/internal';
export type { ErrorDescription } from 'nestjs-async/internal/codec';
export type { Page } from 'nestjs-async/internal';
export type { Queryable } from 'nestjs-async/internal/sql';
export type { BatchModuleOptions } from './batch-options.js';
export { BatchModule } from './batch.module.js';
export type { CsvSource } from './csv/csv-bytes.js';
export { csvReader, type CsvReaderOptions } from './csv/csv-reader.js';
export type { CsvRow } from './csv/csv-rows.js';
export {
  CsvRowError,
  JobAlreadyCompletedError,
  JobAlreadyRunningError,
  JobCrashedError,
  JobNotFoundError,
  SkipLimitExceededError,
  SourceChangedError,
} from './errors.js';
export { BatchJob, type JobDefinition } from './job/batch-job.decorator.js';
export type {
  ExecutionQuery,
  ExecutionStatus,
  JobExecution,
  JobResult,
  PageQuery,
  PruneOptions,
  SkippedItem,
  StartedJob,
  StepCounts,
  StepExecution,
  StoppedBy,
} from './job/job-execution.js';
export { JobLauncher } from './job/job-launcher.js';
export { bulkWriter, type BulkWriterOptions } from './postgres/bulk-writer.js';
export { keysetReader, type KeysetReaderOptions } from './postgres/keyset-reader.js';
export { batchMigrationSql } from './repository/schema.js';
export { actionStep, type ActionStepOptions } from './step/action-step.js';
export type { WriteResult } from './step/chunk-settings.js';
export { chunkStep } from './step/chunk-step.js';
export type { ChunkStepOptions, ItemProcessor, ItemWriter } from './step/chunk-step.js';
export { unreadable } from './step/item-reader.js';
export type { ItemReader, ReadContext, Unreadable } from './step/item-reader.js';
export type { BatchProgress } from './step/progress.js';
export type { SkipOptions } from './step/skip-policy.js';
export type { Step } from './step/step.js';
