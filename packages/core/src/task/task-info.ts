/** What the source of a task knows about it. */
export interface TaskDetails {
  /** Of a stored job. It is the same on every attempt, so it serves as an idempotency key. */
  readonly id?: string;
  /** Of an attempt at a durable job, also if a thread pool is its executor. */
  readonly queue?: string;
  /** Of a scheduled run: the instant that it stands for. */
  readonly scheduledFor?: Date;
  /** Of a run under a cluster lock. It grows with each holder. */
  readonly fencingToken?: number;
}

/** Names a call to `onUncaughtError` and to a rejection policy. */
export interface TaskInfo extends TaskDetails {
  /** `'Mailer.send'` for a method. */
  readonly name: string;
  /** `undefined` if the call ran on no executor, as with `@Retryable` alone. */
  readonly executor: string | undefined;
  /** These may hold secrets. */
  readonly args: readonly unknown[];
}

/** A live view of one task. Its `args` are not enumerable, so logging it does not print them. */
export interface TaskView extends TaskInfo {
  readonly executor: string;
  /** Such as `'notify-3'`, or `'caller'` under `'caller-runs'`. `undefined` while it is queued. */
  readonly worker: string | undefined;
  /** Counts from 1. */
  readonly attempt: number;
  /** Aborts at its timeout, with the task that awaits it, and when shutdown runs out of time. */
  readonly signal: AbortSignal;
}
