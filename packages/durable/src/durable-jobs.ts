import type { Duration, Numeric } from 'nestjs-async';
import type { ErrorDescription } from 'nestjs-async/internal/codec';
import type { ChildCounts, DeadLetterGroup, JobState, Page } from 'nestjs-async/internal/engine';
import type { StoredAttempt, WaitReason } from 'nestjs-async/internal/engine';
import type { Observable } from 'rxjs';
import type { RetryJobOptions, SignalOptions, SignalTarget } from './workflows/workflow-step.js';
import type { PromoteJobOptions, StepsOptions, WorkflowStep } from './workflows/workflow-step.js';

declare module 'nestjs-async' {
  interface TaskEventMap {
    /** A durable job has failed for good, and is kept until someone retries or deletes it. */
    'durable.dead-letter': { queue: string; name: string; id: string; error: unknown };
    /** The jobs in all slots of a queue were waiting for jobs that could get none. */
    'durable.deadlock': { queue: string };
  }
}

export interface JobAttempt {
  /** Its number. A run that crashed, or was interrupted or postponed, shares it with the next. */
  readonly attempt: number;
  readonly outcome: StoredAttempt['outcome'] | 'running';
  readonly startedAt: Date;
  readonly finishedAt: Date | undefined;
  /** The `id` of the worker that ran it. */
  readonly worker: string | undefined;
  readonly error: ErrorDescription | undefined;
}

export interface JobRecord {
  /** What `currentTask().id` is on every attempt. */
  readonly id: string;
  /** Such as `'Payments.charge'`. */
  readonly name: string;
  readonly queue: string;
  readonly state: JobState;
  /** Set while the state is `'waiting'`, and for a workflow that is suspended. */
  readonly waitingFor: WaitReason | undefined;
  readonly priority: number;
  readonly tags: readonly string[];
  /** Only from `list` with `withArguments`, and only if this process has their classes. */
  readonly args?: unknown[];
  readonly progress: unknown;
  readonly result: unknown;
  /** The latest failure. A job that has completed has one only if `@Recover` completed it. */
  readonly error: ErrorDescription | undefined;
  /** Whether `@Recover` has run. */
  readonly recovered: boolean;
  /** The latest 20, the oldest first. */
  readonly attempts: readonly JobAttempt[];
  /** Whether it has `steps`. */
  readonly isWorkflow: boolean;
  /** The id of the workflow that awaits it. */
  readonly parent: string | undefined;
  /** Of a workflow that has any. */
  readonly children: ChildCounts | undefined;
  readonly createdAt: Date;
  /** When it is due, or last became so. */
  readonly runAt: Date;
  readonly finishedAt: Date | undefined;
}

/** Each field that is given must match. */
export interface JobFilter {
  /** At most 1,000. With `state`, an action leaves those that have changed since they were shown. */
  readonly ids?: readonly string[];
  readonly queue?: string;
  /** It also matches the former names that this process knows for the method. */
  readonly name?: string;
  readonly state?: JobState | readonly JobState[];
  /** One tag, or a list of which a job must have all. */
  readonly tag?: string | readonly string[];
  /** Created at or after this time, or within this duration before now. */
  readonly since?: Date | Duration;
  /** Created before this time, or longer ago than this duration. */
  readonly until?: Date | Duration;
  /** Finished before this time, or longer ago than this duration. */
  readonly finishedBefore?: Date | Duration;
  /** The id of a workflow, for its children. */
  readonly parent?: string;
  /** The class of the latest error, or its name. */
  readonly error?: string | (abstract new (...args: never[]) => object);
}

export interface PageQuery {
  /** Default 50, at most 1,000. */
  readonly limit?: Numeric;
  /** The `next` of the page before. */
  readonly after?: string;
}

export interface JobQuery extends JobFilter, PageQuery {
  /** With `parent`, and without `ids`: the `join` of one of its steps, for that join's children. */
  readonly join?: string;
  /** By when they were created. Default `'newest'`. */
  readonly order?: 'newest' | 'oldest';
  /** Gives each record its `args`, which may be large and may hold secrets. */
  readonly withArguments?: boolean;
}

export interface PauseOptions {
  /** For this process only, and until it ends. */
  readonly local?: boolean;
}

/** A process that claims jobs. */
export interface WorkerRecord {
  readonly id: string;
  readonly host: string;
  readonly pid: number;
  readonly startedAt: Date;
  readonly lastSeenAt: Date;
  /** Without those that it has paused for itself. */
  readonly queues: readonly string[];
  /** How many jobs it is running. */
  readonly running: number;
}

export interface FinishedOptions {
  /** Default none. */
  readonly timeout?: Duration;
  readonly signal?: AbortSignal;
}

/** The jobs of one queue, over all processes. */
export interface QueueCounts {
  readonly queue: string;
  /** Due, and waiting for a worker or for their turn under a limit. */
  readonly ready: number;
  /** Waiting for their delay or their backoff to end. */
  readonly delayed: number;
  readonly active: number;
  readonly deadLetters: number;
}

/** The ready jobs of a queue by what holds them. Each counts for the first of these that applies. */
export interface Backlog {
  readonly pause: number;
  /**
   * No live worker has the method and serves the queue. While there is no worker at all, a stored
   * schedule that is due counts too.
   */
  readonly noWorker: number;
  /** An order key, a debounce key or a limit. */
  readonly limit: number;
  /** They lack only a free slot, so more workers would start them. */
  readonly slot: number;
}

/** Activity figures, which can miss a killed worker's last two seconds. `count` is exact. */
export interface OutcomeCounts {
  /** It leaves out the jobs that `@Recover` completed. */
  readonly completed: number;
  readonly recovered: number;
  /** It counts attempts. */
  readonly retried: number;
  readonly dead: number;
}

export interface MethodOutcomes extends OutcomeCounts {
  readonly queue: string;
  readonly name: string;
}

export interface QueueStats extends QueueCounts {
  readonly isPaused: boolean;
  /** What `setConcurrency` has set, if it has. */
  readonly concurrency: number | undefined;
  /** For how many milliseconds the oldest ready job has been due. 0 if none is ready. */
  readonly oldestWaiting: number;
  readonly backlog: Backlog;
  readonly lastHour: OutcomeCounts;
}

export interface DurableHealth {
  /** The store answers, and this process's workers are moving. */
  readonly ok: boolean;
  readonly isReachable: boolean;
  /** False if a queue is stalled. True in a process with no workers. */
  readonly isMoving: boolean;
  /**
   * This process cannot claim their jobs, each slot has a job that has ignored its abort, or they
   * were deadlocked in the last 30 s.
   */
  readonly stalledQueues: readonly string[];
  /** Jobs that are due, and that no worker in the cluster can run. They do not change `ok`. */
  readonly unservedJobs: readonly { readonly queue: string; readonly name: string }[];
  /** Committed jobs that are not in their queue yet. `undefined` if that cannot be read. */
  readonly outboxBacklog: number | undefined;
  /** Why the store is not reachable. */
  readonly error: string | undefined;
}

export interface DeadLetter {
  /** What `currentTask().id` was, and will be again after a retry. */
  readonly id: string;
  readonly queue: string;
  /** The job's name, such as `'Payments.charge'`. */
  readonly name: string;
  readonly attempts: number;
  readonly failedAt: Date;
  readonly error: ErrorDescription;
}

export interface DeadLetterQuery extends PageQuery {
  /** Default: every queue. */
  readonly queue?: string;
}

export type DeadLetterPage = Page<DeadLetter>;

/**
 * Finds, follows and controls the stored jobs of every process. Inject it by this class.
 *
 * In a transaction, `cancel`, `promote`, `retry`, `delete` and their bulk forms happen if and only if
 * it commits. Each answers with what it would have done at the time of the call.
 */
export abstract class DurableJobs {
  /** False in a process that only enqueues. */
  abstract readonly hasWorkers: boolean;

  /** `undefined` if there is no such job, or it is no longer kept. */
  abstract get(id: string): Promise<JobRecord | undefined>;

  abstract list(query?: JobQuery): Promise<Page<JobRecord>>;

  abstract count(filter?: JobFilter & Pick<JobQuery, 'join'>): Promise<number>;

  /**
   * Waits until the job is completed, dead or cancelled. It rejects with `JobNotFoundError` if
   * there is no such job, and with a `TimeoutError` or the signal's reason if the wait is cut short.
   * It rejects at once if it is awaited in a transaction that stores or changes the job.
   */
  abstract finished(id: string, options?: FinishedOptions): Promise<JobRecord>;

  /**
   * The job as it is now, and after each change of its state or its progress. It completes when the
   * job has finished, and fails with `JobNotFoundError` if there is no such job.
   */
  abstract watch(id: string): Observable<JobRecord>;

  /** A job's arguments, which may hold secrets. `undefined` if there is no such job. */
  abstract argumentsOf(id: string): Promise<unknown[] | undefined>;

  /**
   * A waiting job never runs, and a running one is aborted. A workflow runs its undos, also if it is
   * dead. False for any other job that has finished, and if a newer job has a dead workflow's key.
   */
  abstract cancel(id: string): Promise<boolean>;

  /** Makes a delayed job due now. False if it is not delayed. */
  abstract promote(id: string, options?: PromoteJobOptions): Promise<boolean>;

  /**
   * Puts a dead letter back in its queue, with all its attempts. False if there is no such one, or
   * if a newer job holds its dedupe or debounce key.
   */
  abstract retry(id: string, options?: RetryJobOptions): Promise<boolean>;

  /**
   * Sends an instance of one of the module's `classes` to a workflow, or to each that has the tag,
   * and gives how many those are. With none it rejects with `JobNotFoundError`. In a transaction the
   * signal is sent if that commits, and a missing receiver is reported to `onUncaughtError`.
   */
  abstract signal(to: SignalTarget, signal: object, options?: SignalOptions): Promise<number>;

  /** The steps, jobs and waits of a workflow, in the order in which it has asked for them. */
  abstract steps(id: string, options?: StepsOptions): Promise<WorkflowStep[]>;

  /** Deletes a job and its history. False if there is no such one, or its body is still running. */
  abstract delete(id: string): Promise<boolean>;

  /** Retries the dead letters that match, and gives their number. */
  abstract retryAll(filter?: JobFilter): Promise<number>;

  /** Promotes the delayed jobs that match, and gives their number. */
  abstract promoteAll(filter?: JobFilter): Promise<number>;

  /**
   * Cancels the unfinished jobs that match, and gives their number. It takes dead workflows only if
   * `state` names `'dead'`. It refuses an empty filter.
   */
  abstract cancelAll(filter: JobFilter): Promise<number>;

  /** Deletes the jobs that match and are not running. It refuses an empty filter. */
  abstract deleteAll(filter: JobFilter): Promise<number>;

  /** No process starts a job of the queue until `resume`. Running jobs go on. */
  abstract pause(queue: string, options?: PauseOptions): Promise<void>;

  /** A local pause and a pause of the cluster are each ended by their own `resume`. */
  abstract resume(queue: string, options?: PauseOptions): Promise<void>;

  /** Sets the slots of every process, also after a restart. `null` gives the configured ones back. */
  abstract setConcurrency(queue: string, concurrency: Numeric | null): Promise<void>;

  /** Every queue that any process has. Very large counts can be a few seconds old. */
  abstract queues(): Promise<QueueCounts[]>;

  /** As `queues`, with each queue's controls, its oldest job and its last hour. */
  abstract queueStats(): Promise<QueueStats[]>;

  /** How each method's attempts have ended in the last `minutes`: by default 60, which is the most. */
  abstract outcomes(query?: { readonly minutes?: Numeric }): Promise<MethodOutcomes[]>;

  /** The processes that claim jobs and are alive, the oldest first. */
  abstract workers(): Promise<WorkerRecord[]>;

  /** The latest to fail first. */
  abstract deadLetters(query?: DeadLetterQuery): Promise<DeadLetterPage>;

  /** The dead letters by method and error class, the largest group first. */
  abstract deadLetterGroups(): Promise<DeadLetterGroup[]>;

  /** Answers within 2 s, and never rejects. */
  abstract health(): Promise<DurableHealth>;

  /**
   * Runs every job that is due, and those that they enqueue, and waits for them, even under
   * `workers: false`.
   *
   * @returns how many attempts ended meanwhile
   */
  abstract runDue(): Promise<number>;
}
