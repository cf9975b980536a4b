import type { ErrorDescription, Payload } from 'nestjs-async/internal/codec';
import type { Claim } from './claim.js';
import type { StoredAttempt, SuspendReason } from './job.js';

export interface Suspension {
  readonly reason: SuspendReason;
  /** The `Inbox.age` at which the job is due again. Default: only when its inbox changes. */
  readonly until?: number;
  /** The `Inbox.version` that the workflow has seen. If the inbox has a later one, it is due at once. */
  readonly seen: number;
}

/** How a claim has ended, as a worker sees it. */
export type Outcome =
  | { readonly type: 'completed' }
  /** The next attempt is due after `delay`. */
  | { readonly type: 'retry'; readonly delay: number }
  /** The same attempt is due after `delay`. If the job has run, its whole rate key waits as long. */
  | { readonly type: 'snooze'; readonly delay: number }
  /** It goes back to its place in the queue, with nothing spent. */
  | { readonly type: 'requeue' }
  | { readonly type: 'dead' }
  /** A workflow that was cancelled has run its undos. */
  | { readonly type: 'cancelled' }
  | ({ readonly type: 'suspend' } & Suspension);

/** What an attempt has left behind. */
export interface AttemptRecord {
  readonly progress?: Payload;
  readonly result?: Payload;
  /** For the history, if the job was started. */
  readonly attempt?: StoredAttempt;
  /** Replaces the job's error. With `completed` and `suspend`, none means that it has none. */
  readonly error?: ErrorDescription;
  /** `@Recover` has run. */
  readonly recovered?: boolean;
}

/**
 * Ends a claim, as an engine stores it. A job that has finished meanwhile stays as it is: it only
 * gains the attempt, and frees its keys.
 */
export interface Settlement extends AttemptRecord {
  readonly claim: Pick<Claim, 'id' | 'token'>;
  /**
   * `completed` counts even if the claim was lost, unless the job has been completed or cancelled.
   * It never counts for a later job with the same id.
   */
  readonly state: 'waiting' | 'completed' | 'dead' | 'cancelled';
  /**
   * Of a completed or cancelled job: for how many milliseconds it is kept. With 0 its call and
   * progress go at once, and its result too unless the job is watched.
   */
  readonly keep?: number;
  /** Of a waiting job: it is due after this long. With neither this nor `suspension`, it keeps its place. */
  readonly delay?: number;
  readonly suspension?: Suspension;
  readonly spendsAttempt?: boolean;
  readonly resetsCrashes?: boolean;
  /** No job with its rate key is claimed until `delay` has passed. */
  readonly holdsRate?: boolean;
  /** If it is debounced and a later call is waiting, it is cancelled. A workflow never is. */
  readonly givesWay?: boolean;
}

/** What each outcome changes. It is the same for every engine. */
export function settlementOf(
  claim: Settlement['claim'],
  outcome: Outcome,
  { progress, result, attempt, error, recovered }: AttemptRecord,
  keepFinished: number,
): Settlement {
  const { type } = outcome;
  if (type === 'completed' || type === 'cancelled' || type === 'dead') {
    const keep = type === 'dead' ? undefined : keepFinished;
    const kept = type === 'completed' ? result : undefined;
    return { claim, state: type, keep, progress, result: kept, attempt, error, recovered };
  }
  const waiting = { claim, state: 'waiting', progress, attempt, error } as const;
  switch (outcome.type) {
    case 'retry': {
      const { delay } = outcome;
      return { ...waiting, delay, spendsAttempt: true, resetsCrashes: true, givesWay: true };
    }
    case 'snooze': {
      const hasRun = attempt !== undefined;
      const holdsRate = attempt?.outcome === 'postponed';
      const { delay } = outcome;
      return { ...waiting, delay, resetsCrashes: hasRun, holdsRate, givesWay: hasRun };
    }
    case 'suspend': {
      const { reason, until, seen } = outcome;
      return { ...waiting, suspension: { reason, until, seen }, resetsCrashes: true };
    }
    default:
      return waiting;
  }
}
