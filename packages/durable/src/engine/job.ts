import type { ErrorDescription, Payload } from 'nestjs-async/internal/codec';

// A job as an engine sees it. Everything here is plain JSON, and times are epoch milliseconds.

export const JOB_STATES = [
  'waiting',
  'delayed',
  'running',
  'completed',
  'dead',
  'cancelled',
] as const;

/**
 * - `waiting`: due, and waiting for a worker, or for its turn under a limit.
 * - `delayed`: waiting for its delay, its backoff or its debounce to end.
 * - `running`: a worker has started an attempt.
 * - `completed`: the method, or its `@Recover`, has returned.
 * - `dead`: it has failed for good, and is kept until someone retries or deletes it.
 * - `cancelled`: someone has cancelled it.
 */
export type JobState = (typeof JOB_STATES)[number];

export function isFinished(state: JobState): boolean {
  return state === 'completed' || state === 'dead' || state === 'cancelled';
}

/** What a waiting job waits for. */
export type WaitReason = 'worker' | 'resume' | 'order' | 'concurrency' | 'rate';

/** A job keeps its latest attempts, up to this many. */
export const MAX_ATTEMPTS_KEPT = 20;

/** Each key is an opaque digest of the user's key and of the method or the limit that it is for. */
export interface JobKeys {
  /** While an unfinished job has this key, no other job is stored with it. */
  readonly dedupe?: string;
  /**
   * The job of this key that has not started yet takes over the new call's payload, tags, priority
   * and delay, but is due at most `maxWait` after it was first stored. If there is none, the new
   * job is stored, and starts only when the earlier ones of its key have finished.
   */
  readonly debounce?: { readonly key: string; readonly maxWait?: number };
  readonly order?: string;
  /** `<the limit's name>:<digest>`, where the digest is empty for a limit with no key. */
  readonly concurrency?: string;
  /** Likewise. */
  readonly rate?: string;
}

export interface NewJob {
  /** A UUID. Adding a job whose id is already known changes nothing. */
  readonly id: string;
  readonly queue: string;
  readonly name: string;
  /** The arguments and the context. */
  readonly call: Payload;
  /** Higher goes first. A whole number within ±1,000,000. Default 0. */
  readonly priority?: number;
  readonly tags?: readonly string[];
  /** It is due this long after it is stored, by the engine's clock. */
  readonly delay?: number;
  /** It is due at this instant. A job has this or `delay`, or neither. */
  readonly runAt?: number;
  readonly keys?: JobKeys;
  /** The job that made the call. If that one holds the dedupe key, it passes the key on. */
  readonly parent?: string;
  /** The tick of a stored schedule that it stands for. */
  readonly scheduledFor?: number;
  /** Its caller has been given `id` already. If it is a duplicate, `id` must lead to the other job. */
  readonly isAnnounced?: boolean;
}

export interface StoredAttempt {
  /** Its number. A run that was interrupted or that crashed shares it with the next. */
  readonly attempt: number;
  readonly outcome: 'completed' | 'failed' | 'postponed' | 'interrupted' | 'crashed' | 'cancelled';
  readonly startedAt: number;
  readonly finishedAt: number;
  readonly error?: ErrorDescription;
}

export interface StoredJob {
  readonly id: string;
  readonly queue: string;
  readonly name: string;
  readonly state: JobState;
  readonly waitingFor?: WaitReason;
  readonly priority: number;
  readonly tags: readonly string[];
  /** Missing once the job has expired. */
  readonly call?: Payload;
  readonly progress?: Payload;
  readonly result?: Payload;
  /** The number of the attempt that is running or comes next, or else of the last. */
  readonly attempt: number;
  /** Those that have ended, the oldest first. */
  readonly attempts: readonly StoredAttempt[];
  /** The latest. It goes when the job completes, unless `@Recover` has completed it. */
  readonly error?: ErrorDescription;
  /** Whether `@Recover` has run. */
  readonly recovered: boolean;
  readonly createdAt: number;
  readonly runAt: number;
  /** Of the attempt that is running. */
  readonly startedAt?: number;
  readonly finishedAt?: number;
  /** It is past `keepFinished`, and has not been removed yet. Only `get` gives such a job. */
  readonly isExpired?: boolean;
}

/** Each field that is given must match. */
export interface StoredJobFilter {
  readonly queue?: string;
  readonly name?: string;
  readonly states: readonly JobState[];
  readonly tag?: string;
  /** Created at or after. */
  readonly since?: number;
  /** Created before. */
  readonly until?: number;
  /** The `name` of its `error`. */
  readonly error?: string;
}

/** Whether it matters to the job which calls came before it. */
export function dependsOnEarlierCalls({ keys }: NewJob): boolean {
  return (keys?.dedupe ?? keys?.debounce ?? keys?.order) !== undefined;
}
