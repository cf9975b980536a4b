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
 * - `delayed`: waiting for its delay, its backoff or its debounce to end, or a suspended workflow.
 * - `running`: a worker has started an attempt.
 * - `completed`: the method, or its `@Recover`, has returned.
 * - `dead`: it has failed for good, and is kept until someone retries or deletes it.
 * - `cancelled`: someone has cancelled it.
 */
export type JobState = (typeof JOB_STATES)[number];

export const UNFINISHED: JobState[] = ['waiting', 'delayed', 'running'];

export function isFinished(state: JobState): boolean {
  return state === 'completed' || state === 'dead' || state === 'cancelled';
}

/** What a suspended workflow waits for. */
export type SuspendReason = 'sleep' | 'signal' | 'children' | 'retry';

/**
 * What a waiting job, or a suspended workflow, waits for. An engine never gives `'no-worker'`,
 * which is worked out above it.
 */
export type WaitReason =
  'worker' | 'no-worker' | 'resume' | 'order' | 'concurrency' | 'rate' | SuspendReason;

/** A job keeps its latest attempts, up to this many. */
export const MAX_ATTEMPTS_KEPT = 20;

/** An expired job is hidden at once, but `get` gives it this much longer to those who waited. */
export const EXPIRY_GRACE_MILLIS = 3_000;

/** Each key is an opaque digest of the user's key and of the method or the limit that it is for. */
export interface JobKeys {
  /**
   * While an unfinished job has this key, no other job is stored with it. After a cancel, the next
   * job of the key is stored, and starts once the cancelled one has ended its claim or its undos.
   */
  readonly dedupe?: string;
  /**
   * The job of this key that has not been claimed takes over the new call's payload, tags, priority
   * and delay, but is due at most `maxWait` after it was first stored. If that job has made an
   * attempt and is no workflow, it is cancelled instead. A new job starts only when the earlier ones
   * of its key have finished.
   */
  readonly debounce?: { readonly key: string; readonly maxWait?: number };
  readonly order?: string;
  /** `<the limit's name>:<digest>`, where the digest is empty for a limit with no key. */
  readonly concurrency?: string;
  /** Likewise. */
  readonly rate?: string;
}

/** What the jobs have in common that a process can either all run, or none of. */
export interface JobKind {
  readonly queue: string;
  readonly name: string;
  /** Those of the job's payload. */
  readonly classes: readonly string[];
  /** See `NewJob.setup`. */
  readonly setup: string;
}

export interface NewJob {
  /** Up to 200 characters. Adding a job whose id is already known changes nothing. */
  readonly id: string;
  /** The caller chose the id, so it may be in use. It is free again once its job has expired. */
  readonly isChosenId?: boolean;
  readonly queue: string;
  readonly name: string;
  /**
   * A digest of the method's options from which the keys and the priority were worked out. When a
   * release changes them, it tells the jobs that need a `Revision`. Default `''`: no such options.
   */
  readonly setup?: string;
  /** The arguments, the context, and whatever else only the method's side reads. */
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
  readonly caller?: string;
  readonly parent?: ParentLink;
  /** The tick of a schedule that it stands for. */
  readonly scheduledFor?: number;
  /** Its caller has been given `id` already. If it is a duplicate, `id` must lead to the other job. */
  readonly isAnnounced?: boolean;
  /** As if `JobReader.follow` had been called for the job that does its work. */
  readonly isWatched?: boolean;
  /** A job must store it in order to end. So a store that is full takes it, up to a small reserve. */
  readonly usesReserve?: boolean;
  /** It has entries and an inbox, and can be suspended. See `WorkflowStore`. */
  readonly isWorkflow?: boolean;
}

/**
 * Makes a job the child of a workflow. The write that ends the child, by any route, records that in
 * its group. If the call is a duplicate, the job that does its work is the child. A parent never
 * gets the same `NewJob.id` twice, even after that child has expired.
 */
export interface ParentLink {
  readonly id: string;
  /** The children that the parent awaits together. */
  readonly group: string;
  /** The child's result or error is kept for the parent, whatever `keepFinished` is. */
  readonly wantsOutcome?: boolean;
  /** A job that has taken the call's chosen id becomes the child only if it has one of these names. */
  readonly formerNames?: readonly string[];
}

export interface ChildCounts {
  readonly total: number;
  /** It leaves out those that `@Recover` completed. */
  readonly completed: number;
  readonly recovered: number;
  readonly dead: number;
  /** With those that were deleted before they had finished. */
  readonly cancelled: number;
}

export interface StoredAttempt {
  /** Its number. A run that was interrupted or that crashed shares it with the next. */
  readonly attempt: number;
  readonly outcome: 'completed' | 'failed' | 'postponed' | 'interrupted' | 'crashed' | 'cancelled';
  readonly startedAt: number;
  readonly finishedAt: number;
  /** Missing in what an earlier format has stored. */
  readonly worker?: string;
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
  /** A debounce comes without its `maxWait`. */
  readonly keys?: JobKeys;
  /** Those of its payload. An engine need give them only for a waiting job that has any. */
  readonly classes?: readonly string[];
  /** Only if it was asked for. Missing once the job has expired. */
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
  /** For a workflow that is suspended with no deadline, this is a century away. */
  readonly runAt: number;
  /** Of the attempt that is running. */
  readonly startedAt?: number;
  /** Of the attempt that is running. */
  readonly worker?: string;
  readonly finishedAt?: number;
  /** It is past `keepFinished`, and has not been removed yet. Only `get` gives such a job. */
  readonly isExpired?: boolean;
  /**
   * It has finished while a worker had it, as after a cancel, and that claim has yet to end. Until then
   * it cannot be deleted, and it does not expire: its id must not run twice at once.
   */
  readonly isStopping?: boolean;
  readonly isWorkflow?: boolean;
  /** A workflow that is claimed or has entries, and so may have steps to undo. */
  readonly endsItself?: boolean;
  /** A workflow that has got `CANCEL_SIGNAL`. */
  readonly isCancelling?: boolean;
  readonly parent?: string;
  /** Of all its groups. Missing if it has no child. */
  readonly children?: ChildCounts;
}

/** Each field that is given must match. */
export interface StoredJobFilter {
  readonly queue?: string;
  /** One, or any of a list that is not empty and has no repeats. */
  readonly name?: string | readonly string[];
  readonly states: readonly JobState[];
  /** One, or all of a list that is not empty. */
  readonly tag?: string | readonly string[];
  /** Created at or after. */
  readonly since?: number;
  /** Created before. */
  readonly until?: number;
  readonly finishedBefore?: number;
  /** The `name` of its `error`. */
  readonly error?: string;
  readonly parent?: string;
  /** Only with `parent`. See `ParentLink`. */
  readonly group?: string;
}

export function kindOf({ queue, name, call, setup = '' }: Omit<NewJob, 'id'>): JobKind {
  return { queue, name, classes: call.classes ?? [], setup };
}

export const TENANT_PREFIX = 'tenant:';

export function tenantTagOf(tags: readonly string[] = []): string | undefined {
  return tags.findLast((tag) => tag.startsWith(TENANT_PREFIX));
}

/** The key by which a later call is dropped for the job, or merged into it. */
export function duplicateKeyOf({ keys }: { readonly keys?: JobKeys }): string | undefined {
  return keys?.dedupe ?? keys?.debounce?.key;
}

/** The keys, and the id, by which it matters to the job which calls came before it. */
export function dependenciesOf({ id, isChosenId, keys }: NewJob): string[] {
  if (!keys) return isChosenId ? [id] : [];
  const all = [isChosenId ? id : undefined, keys.dedupe, keys.debounce?.key, keys.order];
  return all.filter((key) => key !== undefined);
}

/** What a filter can find a new job by. */
export function labelsOf({ queue, name, tags = [], parent }: NewJob): string[] {
  return parent ? [...tags, name, queue, parent.id] : [...tags, name, queue];
}

/**
 * Adding a job changes what the filter matches only if `labelsOf` that job has one of these.
 * `undefined` if any job can.
 */
export function labelsFor(filter: StoredJobFilter): string[] | undefined {
  const { states, tag, parent, name, queue } = filter;
  // A debounced call can cancel the job that it replaces.
  const isChanged = (state: JobState): boolean =>
    ['waiting', 'delayed', 'cancelled'].includes(state);
  if (!states.some(isChanged)) return [];
  // A job that matches has every tag, so it is enough to look for one. The last is often the rarest.
  const narrowest = [tag].flat().at(-1) ?? parent ?? name ?? queue;
  return narrowest === undefined ? undefined : [narrowest].flat();
}
