import type { Duration } from 'nestjs-async';
import type { ErrorDescription } from 'nestjs-async/internal/codec';
import type { ChildCounts, SuspendReason } from 'nestjs-async/internal/engine';

/**
 * - `running`: an attempt is under way, or starts as soon as a worker has the workflow.
 * - `waiting`: see `waitingFor`.
 * - `completed`: it has a result. A wait that has timed out has `undefined`.
 * - `refused`: the body got an error from it.
 * - `failed`: it has made the workflow a dead letter.
 * - `abandoned`: it has lost a race, or the workflow has ended without it.
 * - `undone`: its undo has completed.
 */
export type StepState =
  'running' | 'waiting' | 'completed' | 'refused' | 'failed' | 'abandoned' | 'undone';

export interface StepFailure {
  readonly attempt: number;
  readonly startedAt: Date;
  readonly finishedAt: Date;
  readonly error: ErrorDescription;
}

/** How far a step, or its undo, has come. */
export interface StepProgress {
  readonly state: StepState;
  /** How many have ended. A wait makes none. */
  readonly attempts: number;
  /** The last 20 attempts that failed, the oldest first. */
  readonly failures: readonly StepFailure[];
  readonly startedAt: Date;
  readonly finishedAt?: Date;
  /** The latest. It goes when an attempt succeeds. */
  readonly error?: ErrorDescription;
  readonly waitingFor?: SuspendReason;
  /** When the sleep, the timeout or the backoff ends. */
  readonly until?: Date;
}

/** One thing that the body of a workflow has asked for. */
export interface WorkflowStep extends StepProgress {
  /** Such as `'Payments.charge#1'`, `'sleep#1'`, `'waitFor#1'` or `'join#1'`. */
  readonly name: string;
  /** A `job` is a plain `@Durable` call, and a `child` one in `resultOf`. */
  readonly kind: 'step' | 'job' | 'child' | 'join' | 'sleep' | 'signal';
  /** Once the undo has begun. */
  readonly undo?: StepProgress;
  /** Of a wait for a signal: the names of the classes that it takes. */
  readonly signals?: readonly string[];
  /** Of a wait for a signal that has ended without one. */
  readonly isTimedOut?: boolean;
  /** Of a `job` or a `child`. */
  readonly jobId?: string;
  /** Of a join. */
  readonly children?: ChildCounts;
  /** Of a join: what `list` and `count` take as `join`. A `retry` from this step or an earlier one changes it. */
  readonly join?: string;
  /** Only `withValues`. Missing if they were over 4 kB and the step has no undo. */
  readonly args?: readonly unknown[];
  /** Only `withValues`: what the step or the child has returned, or the signal. */
  readonly result?: unknown;
}

export interface StepsOptions {
  /** Adds `args` and `result`, which may hold secrets, if this process knows their classes. */
  withValues?: boolean;
}

export interface RetryJobOptions {
  /** The `name` of a step of a dead workflow. It runs again, and so does all that came after its end. */
  from?: string;
  /** As in a filter. It leaves a dead letter that was retried and has died again since it was shown. */
  finishedBefore?: Date | Duration;
}

export interface PromoteJobOptions {
  /**
   * The `name` of a workflow's sleep. Nothing is done unless this is the wait that would end. With
   * `false`, only a delay or a backoff is ended.
   */
  sleep?: string | false;
}

/** The id of a workflow, or a tag, or a list of tags of which a workflow must have all. */
export type SignalTarget = string | { readonly tag: string | readonly string[] };

export interface SignalOptions {
  /** A workflow gets only the first signal with this key. */
  dedupeKey?: string | number | bigint;
}
