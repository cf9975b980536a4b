import type { Duration, Numeric } from 'nestjs-async';
import type { ErrorDescription } from 'nestjs-async/internal/codec';

/** They add up across restarts, and `read` is the sum of the others. */
export interface StepCounts {
  readonly read: number;
  readonly written: number;
  readonly filtered: number;
  readonly skipped: number;
  /** What the writer has left out, as for `onConflict: 'ignore'`. Absent if there is none. */
  readonly ignored?: number;
}

/** After a shutdown the job resumes by itself. After a user's stop it does not. */
export type StoppedBy = 'user' | 'shutdown';

export interface JobResult {
  readonly status: 'completed' | 'failed' | 'stopped';
  readonly stoppedBy?: StoppedBy;
  /** Every step that this execution or an earlier one has reached. */
  readonly steps: readonly (StepCounts & { readonly name: string })[];
  readonly executionId: string;
  /** What failed it. */
  readonly error?: unknown;
}

export interface StartedJob {
  readonly executionId: string;
  /** Never rejects. */
  readonly result: Promise<JobResult>;
}

/**
 * `'waiting'` is a launch by a process with `workers: false` that no worker has taken yet. An
 * execution whose lease has lapsed is `'failed'`.
 */
export type ExecutionStatus = 'waiting' | 'running' | JobResult['status'];

export interface StepExecution extends StepCounts {
  readonly name: string;
  readonly status: 'pending' | 'running' | JobResult['status'];
  /** Known if the reader can count. */
  readonly total?: number;
  readonly itemsPerSecond?: number;
  /** Known while the step runs, if the total is. */
  readonly millisLeft?: number;
}

/** One launch of a job, as the repository has it. */
export interface JobExecution {
  readonly id: string;
  readonly job: string;
  /** These may hold secrets, and bigints, which `JSON.stringify` refuses. */
  readonly params: Record<string, unknown>;
  readonly status: ExecutionStatus;
  /** It was asked to stop, and has not reached the end of its chunk. */
  readonly isStopping: boolean;
  /** It failed or stopped, and is the latest launch with its parameters. */
  readonly isRestartable: boolean;
  readonly stoppedBy?: StoppedBy;
  /** A shutdown or a crash interrupted it, and a process that has the job will take it up. */
  readonly willResume: boolean;
  /** The id of the execution that went on from this one. */
  readonly resumedBy?: string;
  readonly startedAt: Date;
  readonly endedAt?: Date;
  /** The message of what failed it. */
  readonly error?: string;
  /** The same error with its class, stack and causes. */
  readonly errorDetails?: ErrorDescription;
  readonly steps: readonly StepExecution[];
}

export type SkipPhase = 'read' | 'process' | 'write';

export interface SkippedItem {
  readonly executionId: string;
  readonly step: string;
  readonly phase: SkipPhase;
  readonly position: unknown;
  /** With its class and causes, but no stack. */
  readonly error: ErrorDescription;
  /** What the reader gave, if the step has `skip.keepItem`. */
  readonly item?: unknown;
  readonly skippedAt: Date;
  /**
   * Its chunk passed the skip limit, and was not committed. It is not counted in `skipped`, and the
   * next execution reads it again.
   */
  readonly isUncommitted?: true;
}

export interface PageQuery {
  /** Default 50, at most 1,000. */
  limit?: Numeric;
  /** The `next` of the page before. */
  after?: string;
}

export interface ExecutionQuery extends PageQuery {
  job?: string;
  status?: ExecutionStatus;
}

export interface PruneOptions {
  /** How long ago an instance's last execution must have ended. */
  olderThan: Duration;
  /** Default: every job. */
  job?: string;
}
