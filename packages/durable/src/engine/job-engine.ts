import type { Transaction } from 'nestjs-async/transactions';
import type { Claim, ClaimPatch, ClaimStatus, Settlement } from './claim.js';
import type { JobState, NewJob, StoredJob, StoredJobFilter } from './job.js';
import type { Page, PageRequest } from './page.js';
import type { ScheduleStore } from './schedule-store.js';

/** What `DurableModule.forRoot({ engine })` takes. */
export interface JobEngineFactory {
  open(context: EngineContext): Promise<JobEngine>;
}

export interface EngineContext {
  /** For how many milliseconds a completed or cancelled job of the queue is kept. */
  keepFinished(queue: string): number;
  /** For a failure of the engine's own background work. It is logged, and repeats are folded. */
  onTrouble(error: unknown): void;
  /** For a job that a transaction has committed, and that cannot be put in its queue. */
  onStuckJob(job: NewJob, error: unknown): void;
}

/** A `@Durable` method of this process. */
export interface MethodDeclaration {
  /** `Class.method`, for errors. */
  readonly owner: string;
  readonly name: string;
  readonly queue: string;
  readonly hasOrderKey: boolean;
  readonly concurrencyLimit?: { name: string; max: number; hasKey: boolean };
  readonly rateLimit?: { name: string; max: number; per: number; hasKey: boolean };
}

/** What holds for a queue in the whole cluster, and across restarts. */
export interface QueueControls {
  readonly isPaused?: boolean;
  /** Replaces the configured slots of each process. `null` gives them back. */
  readonly concurrency?: number | null;
}

/** The workers of this process, as an engine sees them. */
export interface Watcher {
  /** The queues that they serve. A lazy module can add one later. */
  queues(): readonly string[];
  /** Whether this process has the method, and the classes of the job's payload. */
  canRun(name: string, classes: readonly string[]): boolean;
  /** Jobs may be due. An engine says so again for as long as they are, at least once a second. */
  onJobs(queue: string): void;
  /** Due jobs are waiting that `canRun` has refused. */
  onUnknownJobs(queue: string, name: string): void;
  /** Called before `watch` resolves, and within a second of a change. Repeats do no harm. */
  onControls(queue: string, controls: QueueControls): void;
  /** Someone has cancelled a job that is claimed. It may be left out: `renew` tells the same. */
  onCancelled(): void;
  onSchedulesDue(): void;
}

export interface StoredQueue {
  readonly queue: string;
  readonly waiting: number;
  readonly delayed: number;
  readonly running: number;
  readonly dead: number;
  /** For how many milliseconds the oldest waiting job has been due. 0 if none waits. */
  readonly oldestWaiting: number;
  readonly controls: QueueControls;
  /** Outcomes that were stored in about the last hour, whatever `keepFinished` is. */
  readonly lastHour: Readonly<Record<'completed' | 'recovered' | 'retried' | 'dead', number>>;
}

export interface DeadLetterGroup {
  readonly queue: string;
  readonly name: string;
  /** The class of the error. */
  readonly error: string;
  readonly count: number;
}

/**
 * Stores jobs, and hands them out. Backoff, `@Recover`, context and the codec stay above it. Every
 * method ends in bounded time, and may be called again after a failure.
 */
export interface JobEngine {
  /** A claim that has not been renewed for this many milliseconds is a dead worker's. */
  readonly leaseDuration: number;
  readonly schedules: ScheduleStore;

  /** At boot, and for a lazy module. Throws `AsyncConfigurationError` for a limit that it lacks. */
  declare(queues: readonly string[], methods: readonly MethodDeclaration[]): Promise<void>;
  close(): Promise<void>;
  /** Whether trying again can help: the store is down, silent or busy. */
  isOutage(error: unknown): boolean;
  /** Rejects if the store does not answer. Gives the committed jobs that are not in a queue yet. */
  ping(): Promise<{ backlog: number }>;

  /** Whether `addIn` can write in this transaction. Asking does the transaction no harm. */
  joins(transaction: Transaction): Promise<boolean>;
  /** The jobs exist if the transaction commits. It takes no lock that anyone else needs. */
  addIn(transaction: Transaction, jobs: readonly NewJob[]): Promise<void>;
  /** In their order. Gives for each the id of the job that does its work. */
  add(jobs: readonly NewJob[]): Promise<string[]>;

  /**
   * Until `unwatch`, tells the watcher of due work, frees the claims of dead workers, and removes
   * expired jobs. Freeing a claim counts a crash, and records it, only if the job had started.
   */
  watch(watcher: Watcher): Promise<void>;
  unwatch(): Promise<void>;
  /** Does now, with no timer, whatever makes due jobs ready to be claimed, and tells of controls. */
  catchUp(): Promise<void>;
  /**
   * Due jobs that `canRun` accepts: by priority, and then in the order in which they became due.
   * Fewer than `limit` means that there are no more for now.
   */
  claim(queue: string, limit: number): Promise<Claim[]>;
  /** Marks the jobs as running. False for one that is lost, cancelled, paused or held by a limit. */
  start(claims: readonly Claim[]): Promise<boolean[]>;
  renew(claims: readonly Claim[]): Promise<ClaimStatus[]>;
  /** Does nothing if the claim was lost. */
  save(claim: Claim, patch: ClaimPatch): Promise<void>;
  /** Gives for each whether its outcome now decides the job's state. */
  settle(settlements: readonly Settlement[]): Promise<boolean[]>;

  /** The id of a dropped duplicate gives the job that does its work, here and below. */
  get(ids: readonly string[]): Promise<(StoredJob | undefined)[]>;
  /** The newest first. A page's position stays valid when its jobs change or go. */
  list(filter: StoredJobFilter, page: PageRequest): Promise<Page<StoredJob>>;
  /** As `list`, with the ids alone. */
  listIds(filter: StoredJobFilter, page: PageRequest): Promise<Page<string>>;
  count(filter: StoredJobFilter): Promise<number>;
  /** The latest to fail first. */
  deadLetters(queue: string | undefined, page: PageRequest): Promise<Page<StoredJob>>;
  /** The largest first, and at most 200. */
  deadLetterGroups(): Promise<DeadLetterGroup[]>;
  /** Every queue that any process has declared, by name. */
  queues(): Promise<StoredQueue[]>;
  /** The same queues, in any order, without the cost of counting their jobs. */
  queueNames(): Promise<string[]>;

  /**
   * Unfinished jobs are `cancelled` at once, and none of them starts after this has resolved. One
   * that is running keeps its order key and its places under limits until its claim ends.
   */
  cancel(ids: readonly string[]): Promise<number>;
  /** Makes delayed jobs due now. */
  promote(ids: readonly string[]): Promise<number>;
  /**
   * Makes dead jobs due, from attempt 1, with their history. One whose dedupe or debounce key
   * another unfinished job holds stays dead.
   */
  retry(ids: readonly string[]): Promise<number>;
  /**
   * Deletes the jobs that are in one of `states`, where `waiting` and `delayed` count as the same.
   * It leaves an unfinished job that a worker has claimed, since that may have started unasked.
   */
  delete(ids: readonly string[], states?: readonly JobState[]): Promise<number>;
  /** Changes the controls that are given. No job starts after a pause has resolved. */
  control(queue: string, change: QueueControls): Promise<void>;

  /**
   * Brings the times of unfinished jobs, schedules and limits closer, until the next of them is due
   * or `limit` milliseconds have passed. Gives the time that has passed. History stays as it is.
   */
  fastForward(limit: number): Promise<number>;
  /** Deletes every job, schedule and control. */
  clear(): Promise<void>;
}
