import type { Page } from 'nestjs-async/internal';
import type {
  ExecutionQuery,
  JobExecution,
  JobResult,
  PageQuery,
  PruneOptions,
  SkippedItem,
  StartedJob,
} from './job-execution.js';

/** Launches, stops and lists batch jobs. Inject it by this class. */
export abstract class JobLauncher {
  /**
   * Runs a job to its end, resuming it if an earlier launch with these parameters did not finish.
   * A failure of the job is a result; only a refused launch rejects.
   *
   * In a durable job it waits for the batch on whichever process runs it, and returns the result of
   * one that has completed already. A shutdown makes it reject, so that the durable job comes back.
   *
   * If a task is cancelled or times out while it awaits this, the batch job is stopped, and this
   * rejects with the reason of the task's signal.
   *
   * @throws JobAlreadyCompletedError, JobAlreadyRunningError, JobNotFoundError
   */
  abstract run(job: string, params?: object): Promise<JobResult>;

  /** Like `run`, but resolves once the launch is recorded. A failure goes to `onUncaughtError`. */
  abstract start(job: string, params?: object): Promise<StartedJob>;

  /** Starts the job of an earlier execution, with the same parameters. */
  abstract restart(executionId: string): Promise<StartedJob>;

  /**
   * Asks an execution on any node to stop after its current chunk, and does not wait for that. One
   * that is waiting to start or to resume will not do so.
   *
   * @returns whether there was anything to stop
   */
  abstract stop(executionId: string): Promise<boolean>;

  /** The names of this application's jobs. */
  abstract jobs(): string[];

  /** The executions of all nodes, newest first. */
  abstract executions(query?: ExecutionQuery): Promise<Page<JobExecution>>;

  abstract execution(executionId: string): Promise<JobExecution | undefined>;

  /** The execution that has gone on from this one after any crashes and restarts, or else itself. */
  abstract latestExecution(executionId: string): Promise<JobExecution | undefined>;

  /** What this execution and the ones that it resumed have skipped, oldest first. */
  abstract skippedItems(executionId: string, query?: PageQuery): Promise<Page<SkippedItem>>;

  /**
   * Deletes the instances that ended long ago, with their executions and skipped items. A launch
   * with the parameters of a deleted instance runs from the start.
   *
   * @returns the number of instances that were deleted
   */
  abstract prune(options: PruneOptions): Promise<number>;
}

declare module 'nestjs-async/extension' {
  interface OfferMap {
    batch: JobLauncher;
  }
}
