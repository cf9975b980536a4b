import { setTimeout as sleep } from 'node:timers/promises';
import type { Payload } from 'nestjs-async/internal/codec';

/** One worker's hold on a job. An engine may add fields: it gets the same object back. */
export interface Claim {
  readonly id: string;
  /** Of the `ClaimRequest`. Every write names it, so an ended claim cannot disturb the next. */
  readonly token: number;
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
  /** The store already shows it as running, so the death of its worker counts as a crash. */
  readonly isStarted: boolean;
  /**
   * The worker must ask `start` before it runs the job. It is set for a job that is not `isStarted`
   * and whose last claim has lapsed, since that job may be what kills its workers.
   */
  readonly mustAsk: boolean;
  /** It is a workflow that has stored entries, or has got something in its inbox. */
  readonly hasHistory?: boolean;
}

export interface ClaimRequest {
  readonly queue: string;
  /** A safe integer that no other request of any worker has. */
  readonly token: number;
  readonly limit: number;
  /** The first jobs, up to this many, have a slot and are marked as running. The rest are prefetched. */
  readonly freeSlots: number;
}

/**
 * For how long after it has asked for a claim a worker may start the job without asking `start`.
 * `pause` and `cancel` wait that out, so that no job starts once they have resolved.
 */
export const UNASKED_START_MILLIS = 200;

/** In real time, and a little longer, because a timer can fire a millisecond early. */
export const waitOutUnaskedStarts = (): Promise<void> => sleep(UNASKED_START_MILLIS + 2);

/** A claim as the store has it. */
export interface HeldClaim {
  readonly id: string;
  readonly token: number;
  /** The job was cancelled, or has succeeded elsewhere. It keeps its keys until the claim ends. */
  readonly isFinished?: boolean;
  /** Of a workflow: `Inbox.version`. */
  readonly inboxVersion?: number;
}

/** It also marks the job as running. */
export interface ClaimPatch {
  readonly claim: Claim;
  /** When the job was started, if that was unasked. */
  readonly startedAt?: number;
  /** Whether its worker runs no other job. If that worker dies, the crash is a lone one. */
  readonly isAlone?: boolean;
  readonly progress?: Payload;
}
