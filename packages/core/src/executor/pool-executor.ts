import { Logger } from '@nestjs/common';
import type { ContextCarrier } from '../context/context-carrier.js';
import type { TaskEvents } from '../events/task-events.js';
import type { FoldedLog } from '../log/folded-log.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';
import { Tally } from '../lifecycle/pending-work.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { parsePositiveDuration } from '../options/parsers.js';
import type { Executor, ExecutorBackend } from '../seams/executors.js';
import { taskScopes } from '../task/current-task.js';
import { TaskAbandonedError, TaskRejectedError } from '../task/task-errors.js';
import type { TaskView } from '../task/task-info.js';
import { Task, type TaskExtras, type TaskHost } from '../task/task.js';
import { AbortWatch } from './abort-watch.js';
import { parsePolicyName } from './executor-options.js';
import type { ExecutorSettings, RejectionPolicyName } from './executor-options.js';
import { TaskExecutor } from './task-executor.js';
import type { ExecutorLimits, ExecutorStats, SubmitOptions } from './task-executor.js';
import { TaskList } from './task-list.js';
import { TaskRunner } from './task-runner.js';
import { TurnGate } from './turn-gate.js';
import { WorkerLoans } from './worker-loans.js';
import { WorkerPool, type Worker } from './worker-pool.js';

export interface ExecutorServices {
  contexts: ContextCarrier;
  events: TaskEvents;
  errors: UncaughtErrors;
  log: FoldedLog;
}

export interface TaskOptions extends SubmitOptions, TaskExtras {
  /** Shown to `onUncaughtError` and to observers. */
  readonly args?: readonly unknown[];
}

export interface OldExecutor extends Executor {
  submit<Result>(work: () => Result | PromiseLike<Result>, options?: TaskOptions): Promise<Result>;
}

/** Stands in for a worker under `'caller-runs'`. It has no load, so it is never lent or rested. */
const CALLER: Worker = Object.freeze({ name: 'caller', load: 0 });

const logger = new Logger('TaskExecutor');

/** Admits tasks as the JDK's ThreadPoolExecutor does: core, then queue, then max, then reject. */
export class PoolExecutor extends TaskExecutor implements TaskHost {
  readonly #runtime: ExecutorServices;
  #settings: ExecutorSettings;
  readonly #workers: WorkerPool;
  readonly #runner: TaskRunner;
  readonly #queue = new TaskList();
  /** Tasks that wait for room under the `'wait'` policy. */
  readonly #overflow = new TaskList();
  readonly #unfinished = new Tally();
  readonly #aborts = new AbortWatch((task, reason) => this.cancel(task, reason));
  readonly #gate = new TurnGate((task) => this.#runner.start(task));
  readonly #loans = new WorkerLoans(
    (task) => this.#isInLine(task),
    (task, worker) => {
      this.#leaveList(task);
      this.#assign(task, worker);
    },
  );

  constructor(
    readonly name: string,
    settings: ExecutorSettings,
    readonly backend: ExecutorBackend | undefined,
    runtime: ExecutorServices,
  ) {
    super();
    const { timeout } = settings;
    this.#runtime = runtime;
    this.#settings = settings;
    this.#workers = new WorkerPool(name, settings);
    this.#runner = new TaskRunner(runtime.contexts, runtime.events, timeout, (task) =>
      this.#end(task),
    );
  }

  get limits(): ExecutorLimits {
    const { corePoolSize, maxPoolSize, queueCapacity } = this.#settings;
    return { corePoolSize, maxPoolSize, queueCapacity };
  }

  get isIdle(): boolean {
    return this.#unfinished.count === 0;
  }

  get hasBackend(): boolean {
    return this.#settings.backend !== undefined;
  }

  submit<Result>(
    work: () => Result | PromiseLike<Result>,
    options: TaskOptions = {},
  ): Promise<Result> {
    this.checkTakesFunctions();
    const name = options.name ?? (work.name || 'anonymous');
    const timeout =
      options.timeout === undefined
        ? undefined
        : parsePositiveDuration(options.timeout, `${name}: timeout`);
    const { errors } = this.#runtime;
    const job = { name, timeout, errors, executor: this.name, run: () => work() };
    const task = new Task(job, undefined, options.args ?? [], options);
    this.execute(task);
    return task.promise as Promise<Result>;
  }

  checkTakesFunctions(): void {
    if (!this.hasBackend) return;
    throw new AsyncConfigurationError(
      `Executor '${this.name}' runs in other threads, where a function cannot be sent. ` +
        `Put @Async('${this.name}') on a provider's method.`,
    );
  }

  resize(concurrency: number): void {
    this.#settings = { ...this.#settings, corePoolSize: concurrency, maxPoolSize: concurrency };
    this.#workers.resize(this.#settings);
    while (this.#queue.size + this.#overflow.size > 0) {
      const worker = this.#workers.hireWithin(concurrency);
      if (!worker) return;
      this.#serveNext(worker);
    }
  }

  execute(task: Task): void {
    const { contexts, events } = this.#runtime;
    task.host = this;
    this.#unfinished.add();
    this.#gate.noteSubmission(task);
    if (events.isObserved) events.publish({ type: 'submitted', task: task.view });
    try {
      task.context = task.extras?.context ?? contexts.capture();
      if (task.extras?.signal) this.#aborts.add(task, task.extras.signal);
    } catch (error) {
      return this.cancel(task, error);
    }
    if (!this.#place(task)) this.#applyPolicy(task);
  }

  unblock(task: Task, waiter: Task): void {
    this.#loans.noteWait(task, waiter);
  }

  idle(): Promise<void> {
    const caller = taskScopes.getStore()?.blocks;
    if (!(caller instanceof Task) || caller.host !== this) return this.#unfinished.zero();
    const problem = `${caller.job.name} runs on '${this.name}', so it would wait for itself in idle()`;
    return Promise.reject(new Error(`${problem}. Await the calls that it has made instead.`));
  }

  stats(): ExecutorStats {
    const { completed, failed, rejected } = this.#runner;
    const { size: poolSize, busy: active } = this.#workers;
    return { poolSize, active, queued: this.#queue.size, completed, failed, rejected };
  }

  /** The tasks that have a worker. */
  activeTasks(): TaskView[] {
    return this.#tasksIn(this.#runner.running, this.#gate.held).map((task) => task.view);
  }

  /** Aborts every unfinished task, and reports each whether or not its call is awaited. */
  abandon(occasion: string): void {
    const lists = [this.#overflow, this.#queue, this.#gate.held, this.#runner.running];
    for (const task of this.#tasksIn(...lists)) {
      if (task.isSettled) continue;
      const error = new TaskAbandonedError(task.job.name, task.hasStarted, occasion);
      this.cancel(task, error);
      task.report(error);
    }
  }

  #place(task: Task): boolean {
    const { corePoolSize, maxPoolSize, queueCapacity } = this.#settings;
    const hasRoom = this.#queue.size < queueCapacity;
    // A pool with no core still needs one worker to serve its queue.
    const worker =
      this.#workers.hireWithin(corePoolSize) ??
      this.#workers.takeIdle() ??
      this.#workers.hireWithin(hasRoom ? 1 : maxPoolSize);
    if (worker) this.#assign(task, worker);
    else if (hasRoom) this.#enqueue(task);
    return worker !== undefined || hasRoom;
  }

  #enqueue(task: Task): void {
    task.admit();
    this.#queue.push(task);
  }

  #assign(task: Task, worker: Worker): void {
    task.admit();
    task.worker = worker;
    worker.load++;
    this.#gate.pass(task);
  }

  #applyPolicy(task: Task): void {
    let policy: RejectionPolicyName;
    try {
      policy = this.#choosePolicy(task);
    } catch (error) {
      return this.#reject(task, error);
    }
    if (policy === 'abort') {
      const { poolSize, queued } = this.stats();
      const reason = `it is full, with ${poolSize} running and ${queued} queued`;
      this.#reject(task, new TaskRejectedError(task.job.name, this.name, reason));
    } else if (policy === 'wait') {
      this.#overflow.push(task);
    } else if (policy === 'caller-runs') {
      task.worker = CALLER;
      this.#runner.start(task);
    } else {
      const oldest = policy === 'discard-oldest' ? this.#queue.shift() : undefined;
      if (oldest) this.#enqueue(task);
      this.#discard(oldest ?? task, policy);
    }
  }

  #choosePolicy(task: Task): RejectionPolicyName {
    const { rejectionPolicy } = this.#settings;
    if (typeof rejectionPolicy === 'string') return rejectionPolicy;
    const answer = rejectionPolicy(task.info, this.stats()) ?? 'abort';
    const policy = parsePolicyName(answer, `The answer of the rejectionPolicy of '${this.name}'`);
    return policy === 'caller-runs' && this.hasBackend ? 'abort' : policy;
  }

  #discard(task: Task, policy: RejectionPolicyName): void {
    const reason = `it is full, and its policy is '${policy}'`;
    const error = new TaskRejectedError(task.job.name, this.name, reason);
    logger.warn(error.message);
    task.admit();
    this.#reject(task, error);
  }

  #reject(task: Task, error: unknown): void {
    this.#runner.reject(task, error);
    this.#end(task);
  }

  cancel(task: Task, reason: unknown): void {
    if (task.isSettled) return;
    const isRunning = task.list === this.#runner.running;
    if (!isRunning) this.#leaveList(task);
    this.#runner.abort(task, reason);
    if (!isRunning) this.#end(task);
  }

  #end(task: Task): void {
    const { worker, extras } = task;
    task.list?.remove(task);
    task.host = task.waiter = undefined;
    if (worker === CALLER) task.admit();
    if (extras?.signal) this.#aborts.remove(task, extras.signal);
    extras?.onEnd?.();
    this.#loans.onEnd(task);
    if (worker && worker !== CALLER && --worker.load === 0) this.#serveNext(worker);
    this.#unfinished.remove();
  }

  #serveNext(worker: Worker): void {
    if (this.#workers.size > this.#settings.maxPoolSize) return void this.#workers.size--;
    const next = this.#queue.first ?? this.#overflow.first;
    if (!next) return this.#workers.rest(worker);
    this.#leaveList(next);
    this.#assign(next, worker);
  }

  /** The room that a task leaves in the queue goes to the one that has waited longest for it. */
  #leaveList(task: Task): void {
    const { list } = task;
    list?.remove(task);
    if (list === this.#queue && this.#overflow.size > 0) this.#enqueue(this.#overflow.shift()!);
  }

  #isInLine(task: Task): boolean {
    return task.list === this.#queue || task.list === this.#overflow;
  }

  #tasksIn(...lists: TaskList[]): Task[] {
    return lists.flatMap((list) => list.toArray());
  }
}
