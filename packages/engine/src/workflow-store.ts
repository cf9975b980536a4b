import type { ErrorDescription, Payload } from 'nestjs-async/internal/codec';
import type { Transaction } from 'nestjs-async/transactions';
import type { Claim } from './claim.js';
import type { ChildCounts } from './job.js';

/** The keys of the signals that `JobControls` sends. No class has such a name. */
export const CANCEL_SIGNAL = '#cancel';
export const PROMOTE_SIGNAL = '#promote';

/** A piece of a workflow's history. An engine does not look into it. */
export interface Entry {
  /** Writing a key again replaces its data, and keeps its place in the order. */
  readonly key: string;
  /** Well-formed text with no NUL, such as JSON. `null` deletes the entry. */
  readonly data: string | null;
}

export interface Checkpoint {
  readonly claim: Claim;
  readonly entries: readonly Entry[];
}

export interface NewSignal {
  /** What a wait asks for, such as the name of a class. */
  readonly key: string;
  readonly value?: Payload;
  /** A workflow gets at most one signal with this. So sending it again after a failure is safe. */
  readonly dedupe: string;
  /** The tags that it was sent to, only if no workflow had them. They are for the report of that. */
  readonly tags?: readonly string[];
}

export interface StoredSignal extends Omit<NewSignal, 'dedupe' | 'tags'> {
  readonly dedupe?: string;
  /** Higher for each later signal of the workflow, and above 0. */
  readonly position: number;
  /** The `Inbox.age` at which it came. */
  readonly at: number;
}

export interface ChildGroup extends ChildCounts {
  /** Of a child with `wantsOutcome` that has ended. */
  readonly result?: Payload;
  readonly error?: ErrorDescription;
}

/** What has come for a workflow from outside. */
export interface Inbox {
  /**
   * It starts at 0. It grows with each signal, and whenever the last unfinished child of a group
   * ends. That also makes a suspended workflow due.
   */
  readonly version: number;
  /** The workflow's clock: milliseconds since it was stored, with those that a test has skipped. */
  readonly age: number;
  readonly signals: readonly StoredSignal[];
  /** One for each group that was asked for. A group with no child has counts of 0. */
  readonly groups: readonly ChildGroup[];
}

export interface InboxRequest {
  readonly id: string;
  /** Only signals with a higher position are given. */
  readonly after: number;
  readonly groups: readonly string[];
}

/** For the jobs with `isWorkflow`. Entries, signals and counts go when their job does. */
export interface WorkflowStore {
  /**
   * Stores each one's entries together, marks its job as running, and counts its crashes anew. A
   * job that was stored before its method became a workflow is one from then on.
   *
   * @returns for each the workflow's `Inbox.age`, or `undefined` if the claim was lost
   */
  checkpoint(checkpoints: readonly Checkpoint[]): Promise<(number | undefined)[]>;
  /**
   * The same as the last statement of the application's transaction. Unless it gives `'stored'`,
   * that transaction must not commit. Missing if the store cannot take part in one.
   */
  readonly checkpointIn?: (
    transaction: Transaction,
    checkpoint: Checkpoint,
  ) => Promise<'stored' | 'lost' | 'foreign'>;
  /** In the order in which their keys were first written. */
  entries(id: string): Promise<{ key: string; data: string }[]>;
  /** `undefined` for a job that does not exist. */
  inboxes(requests: readonly InboxRequest[]): Promise<(Inbox | undefined)[]>;
  /** The workflows of which one of these jobs is an unfinished child, in any order and with repeats. */
  parentsOf(ids: readonly string[]): Promise<string[]>;
  /**
   * Adds the signal to the inbox of each workflow that is unfinished or dead.
   *
   * @returns how many workflows now have it, with those that got it before they finished
   */
  signal(ids: readonly string[], signal: NewSignal): Promise<number>;
}
