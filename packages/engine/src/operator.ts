import type { JobState, StoredJob, StoredJobFilter } from './job.js';
import type { Page, PageRequest } from './page.js';
import type { OutcomeCount, QueueControls, StoredQueue } from './queue.js';
import type { StoredWorker } from './worker-store.js';
import type { Entry } from './workflow-store.js';

export interface DeadLetterGroup {
  readonly queue: string;
  readonly name: string;
  /** The class of the error. */
  readonly error: string;
  readonly count: number;
}

/** The dedupe or debounce key of a dead letter, which it needs to be retried. */
export interface NeededKey {
  readonly id: string;
  readonly key: string;
  /** Higher for a job that was stored later. */
  readonly position: number;
  /** The unfinished jobs that have the key. */
  readonly holders: readonly string[];
}

export interface ListRequest extends PageRequest {
  /** By when they were created. Default `'newest'`. */
  readonly order?: 'newest' | 'oldest';
  readonly withCall?: boolean;
}

/** For `DurableJobs`. The id of a dropped duplicate stands for the job that does its work. */
export interface JobReader {
  get(ids: readonly string[], options?: { withCall?: boolean }): Promise<(StoredJob | undefined)[]>;
  /** A page's position stays valid when its jobs change or go. */
  list(filter: StoredJobFilter, page: ListRequest): Promise<Page<StoredJob>>;
  /** As `list`, with the ids alone. */
  listIds(filter: StoredJobFilter, page: ListRequest): Promise<Page<string>>;
  count(filter: StoredJobFilter): Promise<number>;
  /** The latest to fail first. */
  deadLetters(queue: string | undefined, page: PageRequest): Promise<Page<StoredJob>>;
  /** The largest first, and at most 200. */
  deadLetterGroups(): Promise<DeadLetterGroup[]>;
  /** For those of the jobs that are dead letters with such a key, in any order. */
  neededKeys(ids: readonly string[]): Promise<NeededKey[]>;
  /** Every queue that any process has declared, or that has unfinished jobs, by name. */
  queues(): Promise<StoredQueue[]>;
  /** Those that were declared, in any order, without the cost of counting their jobs. */
  queueNames(): Promise<string[]>;
  /** What heartbeats have reported in the last minutes, of which an hour's are kept. */
  outcomes(minutes: number): Promise<OutcomeCount[]>;
  /** The oldest first. Those that have died and are not evicted yet are among them. */
  workers(): Promise<StoredWorker[]>;

  /**
   * From now on, every process that has subscribed is told when the state or the progress of these
   * jobs changes. Read them after it, since they may have changed before.
   */
  follow(ids: readonly string[]): Promise<void>;
  /**
   * Until the engine is closed. News can be lost: `onChange` gets no id if any job may have changed,
   * and behind a pooler it gets only what this process has done.
   */
  subscribe(onChange: (id?: string) => void): Promise<void>;
}

/**
 * What a job must still be like when an action reaches it. The engine checks that and acts in one
 * step, so a job that has changed since it was picked is left alone. Each field that is given counts.
 */
export interface ActionTerms {
  /** `waiting` and `delayed` count as the same, since time alone turns one into the other. */
  readonly states?: readonly JobState[];
  /** A dead letter that was retried and has died again has finished later. */
  readonly finishedBefore?: number;
  /** It has all of these. A debounced call replaces the tags of a job. */
  readonly tags?: readonly string[];
  /** The id of a dropped duplicate does not stand for the job that does its work. */
  readonly isExact?: boolean;
  /** A suspended workflow that still has this `runAt` and this `Inbox.version` has not woken since. */
  readonly suspension?: { readonly runAt: number; readonly version: number };
}

export interface RetryTerms extends ActionTerms {
  /** For one workflow: changes to its entries, each key once, that are made only if it is retried. */
  readonly entries?: readonly Entry[];
}

/** For `DurableJobs`. Each action takes at most 1,000 ids, and gives how many jobs it has changed. */
export interface JobControls {
  /**
   * Unfinished jobs are `cancelled` at once, and none of them starts after this has resolved. One
   * that is claimed keeps its keys and its places under limits until its claim ends. A workflow
   * with `endsItself` gets `CANCEL_SIGNAL` instead, once, and ends by itself. If `terms.states` names
   * `dead`, a dead workflow that `retry` would take is retried and cancelled in one step.
   */
  cancel(ids: readonly string[], terms?: ActionTerms): Promise<number>;
  /** Makes delayed jobs due now. A suspended workflow also gets `PROMOTE_SIGNAL`. */
  promote(ids: readonly string[], terms?: ActionTerms): Promise<number>;
  /**
   * Makes dead jobs due, from attempt 1, with their history. Their parents count them as unfinished
   * again. One whose dedupe or debounce key another unfinished job holds stays dead.
   * Of several with one such key, the newest is retried.
   */
  retry(ids: readonly string[], terms?: RetryTerms): Promise<number>;
  /** It leaves a job that a worker has claimed, since that may have started unasked. */
  delete(ids: readonly string[], terms?: ActionTerms): Promise<number>;
  /** Changes the controls that are given. No job starts after a pause has resolved. */
  controlQueue(queue: string, change: QueueControls): Promise<void>;
}
