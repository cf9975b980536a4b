import { EMPTY_CONTEXT } from '../context/context-carrier.js';
import { Tally } from '../lifecycle/pending-work.js';
import type { ContextSnapshot } from '../seams/contexts.js';
import type { BackendTask } from '../seams/executors.js';
import type { Timer } from '../time/timers.js';
import { CallPromise, type Call, type WaitKind } from './call-promise.js';
import { taskScopes, type TaskJob, type TaskScope } from './current-task.js';
import { LiveView } from './live-view.js';
import type { TaskDetails, TaskInfo, TaskView } from './task-info.js';
import type { UncaughtErrors } from './uncaught-errors.js';

/**
 * A task moves through these in order, and may skip any but the last two.
 *
 * - `new`: no executor has placed it yet.
 * - `waiting`: the queue is full, and it waits for room.
 * - `queued`: it waits for a worker.
 * - `assigned`: it has a worker, and waits for its turn on the event loop.
 * - `running`: its body has begun.
 * - `settled`: the call has its outcome. The body of an aborted task may still be running.
 * - `ended`: its body has returned or will never run, and its worker is free.
 */
export type TaskState = 'new' | 'waiting' | 'queued' | 'assigned' | 'running' | 'settled' | 'ended';

/** What a task does. All calls to one method share one definition. */
export interface TaskDefinition {
  readonly name: string;
  readonly executor: string;
  readonly timeout: number | undefined;
  readonly errors: UncaughtErrors;
  readonly waits: {
    add(waiter: Task, awaited: Task, kind: WaitKind): void;
    waitersFor(task: Task): Task[];
  };
  readonly stops: { passOn(owner: Task, reason: unknown): void };
  readonly run: (task: Task) => unknown;
}

/** What `submit` or a companion can add to a task. */
export interface TaskExtras {
  readonly details?: TaskDetails;
  readonly job?: TaskJob;
  /** Replaces the context that would be captured at the call. */
  readonly context?: ContextSnapshot;
  /** The number of the first attempt, if earlier ones were made elsewhere. */
  readonly attempt?: number;
  /** Aborts the task and rejects the call with the signal's reason. */
  readonly signal?: AbortSignal;
  readonly onEnd?: () => void;
  /** The body has returned after the task was aborted, and none of its calls was stopped. */
  readonly onLateResult?: (result: unknown) => void;
}

/** A slot on the event loop, not a thread. */
export interface Worker {
  readonly name: string;
}

/** The worker of a task under `'caller-runs'`, which is admitted only when it ends. */
export const CALLER: Worker = { name: 'caller' };

/** What most tasks never need. It is one field, because a smaller backlog is cheaper to collect. */
interface Lazy {
  extras?: TaskExtras;
  attempt?: number;
  view?: TaskView;
  timer?: Timer;
  controller?: AbortController;
  onAbort?: (reason: unknown) => void;
  aborted?: { reason: unknown };
  refused?: { error: unknown };
  onAdmission?: (() => void)[];
  reported?: unknown[];
  owner?: Task;
  /** Set if it was stopped with its owner. Its call then rejects only when it has ended. */
  heldBack?: { error?: unknown };
  /** The calls that were stopped with it and have not ended. */
  stoppedCalls?: Tally;
}

/**
 * One call. Once an executor has taken it, that executor alone moves it from state to state. Its
 * body may only say which attempt it is on, and listen for an abort.
 */
export class Task implements Call, TaskScope, BackendTask {
  readonly promise = new CallPromise<unknown>(this);
  /** The links of the `LinkedList` that holds it. */
  previous: Task | undefined;
  next: Task | undefined;

  #state: TaskState = 'new';
  #context = EMPTY_CONTEXT;
  #turn = 0;
  #worker: Worker | undefined;
  #lazy: Lazy | undefined;

  constructor(
    readonly definition: TaskDefinition,
    readonly target: object | undefined,
    readonly args: readonly unknown[],
    extras?: TaskExtras,
  ) {
    if (extras) this.#lazy = { extras, attempt: extras.attempt };
  }

  get name(): string {
    return this.definition.name;
  }

  get executor(): string {
    return this.definition.executor;
  }

  get state(): TaskState {
    return this.#state;
  }

  get needsWorker(): boolean {
    return this.#state === 'queued' || this.#state === 'waiting';
  }

  get isSettled(): boolean {
    return this.#state === 'settled' || this.#state === 'ended';
  }

  /** Whether those who await it cannot go on yet. */
  get blocksWaiters(): boolean {
    return this.#lazy?.heldBack ? this.#state !== 'ended' : !this.isSettled;
  }

  /** The task that made this call, for as long as nobody else has waited for it. */
  get owner(): Task | undefined {
    return this.#lazy?.owner;
  }

  get hasStoppedCalls(): boolean {
    return this.#lazy?.stoppedCalls !== undefined;
  }

  /** Resolves when the calls that were stopped with it have ended. `undefined` if none was. */
  get stoppedCallsEnded(): Promise<void> | undefined {
    return this.#lazy?.stoppedCalls?.zero();
  }

  get awaitsAdmission(): boolean {
    if (this.#worker === CALLER) return this.#state !== 'ended';
    return this.#state === 'new' || this.#state === 'waiting';
  }

  get context(): ContextSnapshot {
    return this.#context;
  }

  /** The turn of the event loop in which it was submitted. */
  get turn(): number {
    return this.#turn;
  }

  get worker(): Worker | undefined {
    return this.#worker;
  }

  get workerName(): string | undefined {
    return this.#worker?.name;
  }

  get extras(): TaskExtras | undefined {
    return this.#lazy?.extras;
  }

  get details(): TaskDetails | undefined {
    return this.extras?.details;
  }

  get job(): TaskJob | undefined {
    return this.extras?.job;
  }

  get attempt(): number {
    return this.#lazy?.attempt ?? 1;
  }

  get signal(): AbortSignal {
    const lazy = (this.#lazy ??= {});
    lazy.controller ??= new AbortController();
    if (lazy.aborted) lazy.controller.abort(lazy.aborted.reason);
    return lazy.controller.signal;
  }

  get isSignalRead(): boolean {
    return this.#lazy?.controller !== undefined;
  }

  get info(): TaskInfo {
    return { name: this.name, executor: this.executor, args: this.args, ...this.details };
  }

  get view(): TaskView {
    return ((this.#lazy ??= {}).view ??= new LiveView(this));
  }

  get blocks(): Task {
    return this;
  }

  get stopsWith(): Task {
    return this;
  }

  get knowsOfStop(): boolean {
    const lazy = this.#lazy;
    return lazy?.aborted !== undefined && (this.isSignalRead || lazy.stoppedCalls !== undefined);
  }

  set onAbort(listener: ((reason: unknown) => void) | undefined) {
    (this.#lazy ??= {}).onAbort = listener;
  }

  /**
   * Lets a stop of the calling task reach this one. A caller that already knows of its stop is
   * cleaning up, in a `catch` or a `finally`, so that call is left to run.
   */
  belongToCaller(): void {
    const caller = taskScopes.getStore()?.stopsWith;
    if (caller instanceof Task && !caller.knowsOfStop) (this.#lazy ??= {}).owner = caller;
  }

  /** Comes right before it is cancelled. Its owner will not end before it has. */
  stopWithOwner(): void {
    this.#lazy!.heldBack = {};
    (this.owner!.#lazy!.stoppedCalls ??= new Tally()).add();
    this.promise.markHandled();
  }

  submit(context: ContextSnapshot, turn: number): void {
    this.#context = context;
    this.#turn = turn;
  }

  waitForRoom(): void {
    this.#moveTo('waiting');
  }

  enqueue(): void {
    this.#moveTo('queued');
  }

  assign(worker: Worker): void {
    this.#worker = worker;
    this.#moveTo('assigned');
  }

  start(): void {
    this.#state = 'running';
  }

  /** The timer is cancelled when the task settles. */
  limitBy(timer: Timer): void {
    (this.#lazy ??= {}).timer = timer;
  }

  beginAttempt(attempt: number): void {
    if (attempt !== this.attempt) (this.#lazy ??= {}).attempt = attempt;
  }

  succeed(result: unknown): void {
    this.#state = 'settled';
    this.#lazy?.timer?.cancel();
    this.promise.succeed(result);
  }

  fail(error: unknown): void {
    if (this.#state === 'new' || this.#state === 'waiting') (this.#lazy ??= {}).refused = { error };
    this.#moveTo('settled');
    this.#lazy?.timer?.cancel();
    if (this.#lazy?.heldBack) this.#lazy.heldBack.error = error;
    else this.promise.fail(error);
  }

  /** Tells the body of a task that has failed to stop. */
  abort(reason: unknown): void {
    const lazy = (this.#lazy ??= {});
    lazy.aborted = { reason };
    this.definition.stops.passOn(this, reason);
    lazy.controller?.abort(reason);
    lazy.onAbort?.(reason);
  }

  end(): void {
    this.#moveTo('ended');
    const lazy = this.#lazy;
    if (!lazy) return;
    if (lazy.heldBack) {
      this.promise.fail(lazy.heldBack.error);
      lazy.owner!.#lazy!.stoppedCalls!.remove();
    }
    // Otherwise a task that keeps calling itself would hold on to all its forerunners.
    lazy.owner = undefined;
    lazy.extras?.onEnd?.();
  }

  async admission(): Promise<void> {
    const lazy = (this.#lazy ??= {});
    if (this.awaitsAdmission) {
      await new Promise<void>((resolve) => (lazy.onAdmission ??= []).push(resolve));
    }
    if (lazy.refused) throw lazy.refused.error;
  }

  onWait(kind: WaitKind): void {
    if (this.isSettled || (kind === 'admission' && !this.awaitsAdmission)) return;
    const waiter = taskScopes.getStore()?.blocks;
    if (this.#lazy?.owner && this.#lazy.owner !== waiter) this.#lazy.owner = undefined;
    if (!(waiter instanceof Task)) return;
    this.definition.waits.add(waiter, this, kind);
    const aborted = waiter.#lazy?.aborted;
    if (aborted && this.owner) this.definition.stops.passOn(waiter, aborted.reason);
  }

  blockedJobs(): TaskJob[] {
    const jobs: TaskJob[] = [];
    const reached = new Set<Task>([this]);
    for (const task of reached) {
      if (task.job) jobs.push(task.job);
      else if (task.blocksWaiters) {
        for (const waiter of task.definition.waits.waitersFor(task)) reached.add(waiter);
      }
    }
    return jobs.filter(({ hasEnded }) => !hasEnded);
  }

  checkLater(check: () => void): void {
    this.definition.errors.checkLater(this.name, check);
  }

  report(error: unknown): void {
    const reported = ((this.#lazy ??= {}).reported ??= []);
    if (reported.includes(error)) return;
    reported.push(error);
    this.definition.errors.report(error, this.info, this.#context);
  }

  #moveTo(state: TaskState): void {
    this.#state = state;
    const listeners = this.#lazy?.onAdmission;
    if (listeners && !this.awaitsAdmission) listeners.splice(0).forEach((listener) => listener());
  }
}
