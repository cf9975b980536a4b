import type { ContextSnapshot } from '../seams/contexts.js';
import { EMPTY_CONTEXT } from '../context/context-carrier.js';
import type { TaskList } from '../executor/task-list.js';
import type { Worker } from '../executor/worker-pool.js';
import type { Timer } from '../time/timers.js';
import { CallPromise, type Call } from './call-promise.js';
import { taskScopes, type TaskScope } from './current-task.js';
import { LiveView } from './live-view.js';
import type { TaskDetails, TaskInfo, TaskView } from './task-info.js';
import type { UncaughtErrors } from './uncaught-errors.js';

/** What a task does. All calls to one method share one job. */
export interface Job {
  readonly name: string;
  readonly executor: string;
  readonly timeout: number | undefined;
  readonly errors: UncaughtErrors;
  run(task: Task): unknown;
}

/** What a companion can add to a task that it starts. */
export interface TaskExtras {
  readonly details?: TaskDetails;
  /** Replaces the context that would be captured at the call. */
  readonly context?: ContextSnapshot;
  /** The number of the first attempt, if earlier ones were made elsewhere. */
  readonly attempt?: number;
  /** Aborts the task and rejects the call with the signal's reason. */
  readonly signal?: AbortSignal;
  /** Runs when the task has really ended or was dropped. A timeout rejects the call sooner. */
  readonly onEnd?: () => void;
}

/** The executor that has the task. */
export interface TaskHost {
  /** `waiter` cannot go on until `task` has got further. */
  unblock(task: Task, waiter: Task): void;
}

interface Deferred {
  readonly promise: Promise<void>;
  readonly resolve: () => void;
  readonly reject: (refusal: unknown) => void;
}

/** The state of one call. Its executor moves it along. */
export class Task implements Call, TaskScope {
  readonly promise = new CallPromise<unknown>(this);
  context: ContextSnapshot = EMPTY_CONTEXT;
  attempt: number;
  host: TaskHost | undefined;
  worker: Worker | undefined;
  timer: Timer | undefined;
  onAbort: ((reason: unknown) => void) | undefined;
  hasStarted = false;
  isSettled = false;
  /** The turn of the event loop in which it was submitted. */
  turn = 0;

  list: TaskList | undefined;
  previous: Task | undefined;
  next: Task | undefined;

  /** The task that waits for this one, if any does. */
  waiter: Task | undefined;

  #admission: 'pending' | 'admitted' | Deferred | { refusal: unknown } = 'pending';
  /** What most tasks never need shares one field: a backlog's size is the cost of collecting it. */
  #seldom: { controller?: AbortController; view?: TaskView; reported?: Set<unknown> } | undefined;

  constructor(
    readonly job: Job,
    readonly target: object | undefined,
    readonly args: readonly unknown[],
    readonly extras: TaskExtras | undefined,
  ) {
    this.attempt = extras?.attempt ?? 1;
  }

  get info(): TaskInfo {
    const { name, executor } = this.job;
    return { name, executor, args: this.args, ...this.extras?.details };
  }

  get view(): TaskView {
    return ((this.#seldom ??= {}).view ??= new LiveView(this));
  }

  get blocks(): Task {
    return this;
  }

  get controller(): AbortController {
    return ((this.#seldom ??= {}).controller ??= new AbortController());
  }

  admit(): void {
    const admission = this.#admission;
    this.#admission = 'admitted';
    if (typeof admission === 'object' && 'resolve' in admission) admission.resolve();
  }

  /** Has no effect on a task that was admitted. */
  refuse(refusal: unknown): void {
    const admission = this.#admission;
    if (admission === 'admitted') return;
    this.#admission = { refusal };
    if (typeof admission === 'object' && 'reject' in admission) admission.reject(refusal);
  }

  admission(): Promise<void> {
    if (this.#admission === 'admitted') return Promise.resolve();
    if (this.#admission === 'pending') this.#admission = defer();
    if ('refusal' in this.#admission) return Promise.reject(this.#admission.refusal);
    const { promise } = this.#admission;
    this.onAwait();
    return promise;
  }

  onAwait(): void {
    if (this.isSettled) return;
    const waiter = taskScopes.getStore()?.blocks;
    if (waiter instanceof Task) this.host?.unblock(this, waiter);
  }

  onRejection(error: unknown, isSeen: () => boolean): void {
    this.job.errors.afterCallerHadTime(this.job.name, () => {
      if (!isSeen()) this.report(error);
    });
  }

  /** Several promises can be chained to one call; an error is reported once for all of them. */
  report(error: unknown): void {
    const reported = ((this.#seldom ??= {}).reported ??= new Set());
    if (reported.has(error)) return;
    reported.add(error);
    this.job.errors.report(error, this.info, this.context);
  }
}

function defer(): Deferred {
  let resolve!: Deferred['resolve'];
  let reject!: Deferred['reject'];
  const promise = new Promise<void>((...resolvers) => ([resolve, reject] = resolvers));
  return { promise, resolve, reject };
}
