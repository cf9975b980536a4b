import { setTimeout as sleep } from 'node:timers/promises';
import type { ErrorDescription, Payload } from 'nestjs-async/internal/codec';
import type { StoredAttempt } from './job.js';

/** One worker's hold on a job. An engine may add fields: it gets the same object back. */
export interface Claim {
  readonly id: string;
  readonly queue: string;
  readonly name: string;
  readonly call: Payload;
  readonly priority: number;
  readonly attempt: number;
  /** How often its worker has died while this attempt was running. */
  readonly crashes: number;
  /** How many of those times it was the only job that the worker was running. */
  readonly loneCrashes: number;
  readonly scheduledFor?: number;
  /**
   * Whether the worker must ask `start` before it runs the job. If not, it may run the job without
   * asking for `UNASKED_START_MILLIS`. Set it for a job with an order, debounce or limit key, for
   * one whose last claim has lapsed, and for one whose queue is paused.
   */
  readonly mustAsk: boolean;
}

/**
 * For how long after it has asked for a claim a worker may start the job unasked. `pause` and
 * `cancel` wait that out, so that no job starts once they have resolved.
 */
export const UNASKED_START_MILLIS = 200;

/** In real time, and a little longer, because a timer can fire a millisecond early. */
export const waitOutUnaskedStarts = (): Promise<void> => sleep(UNASKED_START_MILLIS + 2);

/** `'finished'`: the claim is renewed, but the job was cancelled, or has succeeded elsewhere. */
export type ClaimStatus = 'held' | 'finished' | 'lost';

export interface ClaimPatch {
  /** The job was started unasked at this time, and is still running. */
  readonly startedAt?: number;
  /** Whether its worker runs no other job. If that worker dies, the crash is a lone one. */
  readonly isAlone?: boolean;
  readonly progress?: Payload;
}

export type Outcome =
  /** It counts even if the claim was lost, unless the job has been completed or cancelled. */
  | { readonly type: 'completed' }
  /** The next attempt is due after `delay`, and crashes are counted anew. */
  | { readonly type: 'retry'; readonly delay: number }
  /**
   * The same attempt is due after `delay`. The job's whole rate key is held for as long. If the
   * job has run, crashes are counted anew.
   */
  | { readonly type: 'snooze'; readonly delay: number }
  /** It goes back to its place in the queue, with nothing spent. */
  | { readonly type: 'requeue' }
  | { readonly type: 'dead' };

/** Ends a claim. A job that was cancelled meanwhile stays so, and only frees its keys. */
export interface Settlement {
  readonly claim: Claim;
  readonly outcome: Outcome;
  readonly progress?: Payload;
  readonly result?: Payload;
  /** For the history, if the job was started. */
  readonly attempt?: StoredAttempt;
  /** Replaces the job's error. With `completed`, none means that it has none. */
  readonly error?: ErrorDescription;
  /** `@Recover` has run. */
  readonly recovered?: boolean;
}
