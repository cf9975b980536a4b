import type { Annotation, AsyncRuntime, DiscoveredProvider } from 'nestjs-async/extension';
import type { TaskMethod } from 'nestjs-async/extension';
import type { CallDiverter, RetryPolicy } from 'nestjs-async/internal';
import type { StoredClass, ValueCodec, ValueCodecs } from 'nestjs-async/internal/codec';
import type { Checkpoint, Claim, Inbox, InboxRequest } from 'nestjs-async/internal/engine';
import type { JobEngine, NewJob, Suspension } from 'nestjs-async/internal/engine';
import type { DurableMethod } from '../durable-methods.js';
import type { History } from './history.js';

// How durable jobs and the workflows package meet. Workflows have no module, and this package does
// not import them, so their decorators carry the function that sets them up.

export interface WorkflowMark {
  readonly createRunner: (host: WorkflowHost) => WorkflowRunner;
}

/** It names no module, since a step is a plain call outside a workflow. */
export const STEP: Annotation<WorkflowMark & { readonly options: unknown }> = {
  name: '@Step',
  isDivertible: true,
};

/** A `@Durable` call that has been read, and is not stored yet. */
export interface PreparedJob {
  readonly method: DurableMethod;
  readonly job: NewJob;
  /** Stores it as `job` would be, with these changes. Gives the id of the job that does its work. */
  store(change: Pick<NewJob, 'id' | 'parent'>): Promise<string>;
}

/** What durable jobs give to workflows. There is one for each application. */
export interface WorkflowHost {
  readonly runtime: AsyncRuntime;
  readonly engine: JobEngine;
  readonly codecs: ValueCodecs;
  readonly classes: readonly StoredClass[];
  /** These three outlast an outage, and reject only at shutdown or if the store refuses. */
  checkpoint(checkpoint: Checkpoint): Promise<number | undefined>;
  inbox(request: InboxRequest): Promise<Inbox | undefined>;
  persistently<Result>(work: () => Promise<Result>): Promise<Result>;
  /** It must be called synchronously, in the context of the call. */
  prepare(method: TaskMethod, args: readonly unknown[]): PreparedJob;
  /** Waits until what transactions have committed to an outbox is in the engine. */
  flush(): Promise<void>;
  /** Repeats for one workflow method are folded. */
  warn(workflow: string, message: string): void;
}

/** The call of a workflow's method. */
export interface WorkflowCall {
  readonly id: string;
  readonly method: DurableMethod;
  readonly instance: object;
  /** Gives a fresh copy, since a body may change its arguments. */
  readonly readArgs: () => readonly unknown[];
}

/** A workflow that this process has claimed. */
export interface ClaimedWorkflow extends WorkflowCall {
  readonly claim: Claim;
  /** The job's own policy, which serves for steps that have none. */
  readonly retry: RetryPolicy;
  /** Aborts when the claim is lost, and when shutdown runs out of time. */
  readonly signal: AbortSignal;
  /** For tests: it finds a body that is not deterministic before production does. */
  readonly replaysEachTurn: boolean;
  /** The listener gets the `Inbox.version` whenever a heartbeat tells it. */
  watchInbox(listener: (version: number) => void): void;
}

/** How a claim on a workflow ends. */
export type WorkflowEnding =
  | { readonly type: 'completed'; readonly result: unknown }
  | { readonly type: 'suspend'; readonly suspension: Suspension; readonly error?: unknown }
  | { readonly type: 'requeue' | 'cancelled' }
  /** After a refusal the undos have run, and `@Recover` may take the error. */
  | { readonly type: 'dead' | 'refused'; readonly error: unknown };

/** What the workflows package gives to durable jobs. */
export interface WorkflowRunner {
  /** It throws if the step is wired wrongly. */
  addStep(method: TaskMethod, provider: DiscoveredProvider): void;
  addWorkflow(method: DurableMethod): void;
  /** Of the step with this name, if this process has it. */
  codecOf(step: string): ValueCodec | undefined;
  /** In the workflow's task. It resolves only when every step that it has started has ended. */
  run(workflow: ClaimedWorkflow): Promise<WorkflowEnding>;
  /** Replays the history with no effect, and gives the error if the code does not fit it. */
  check(call: WorkflowCall, history: History): Promise<Error | undefined>;
}

/** The diverter of a body or of a join, which `resultOf` asks. */
export interface WorkflowDiverter extends CallDiverter {
  resultOf(call: unknown, options: unknown): Promise<unknown>;
}
