import type { Numeric } from 'nestjs-async';

/** They add up across restarts, and `read` is the sum of the other three. */
export interface StepCounts {
  readonly read: number;
  readonly written: number;
  readonly filtered: number;
  readonly skipped: number;
}

export interface JobResult {
  readonly status: 'completed' | 'failed' | 'stopped';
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

/** An execution whose lease has lapsed is `'failed'`. */
export type ExecutionStatus = 'running' | JobResult['status'];

export interface StepExecution extends StepCounts {
  readonly name: string;
  readonly status: 'pending' | ExecutionStatus;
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
  readonly startedAt: Date;
  readonly endedAt?: Date;
  /** The message of what failed it. */
  readonly error?: string;
  readonly steps: readonly StepExecution[];
}

export type SkipPhase = 'read' | 'process' | 'write';

export interface SkippedItem {
  readonly executionId: string;
  readonly step: string;
  readonly phase: SkipPhase;
  /** For an error that the reader threw, the last position before it, if there is one. */
  readonly position: unknown;
  readonly error: { readonly name: string; readonly message: string };
  readonly skippedAt: Date;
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
