import type { TaskEvents } from '../events/task-events.js';
import { Tally } from '../lifecycle/pending-work.js';
import type { FoldedLog } from '../log/folded-log.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { parsePositiveDuration } from '../options/parsers.js';
import type { Contexts } from '../seams/contexts.js';
import type { Executor, ExecutorBackend } from '../seams/executors.js';
import { taskScopes } from '../task/current-task.js';
import { abandonedError, TaskRejectedError } from '../task/task-errors.js';
import type { TaskView } from '../task/task-info.js';
import { CALLER, Task, type Worker } from '../task/task.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';
import { AbortWatch } from './abort-watch.js';
import { Backlog } from './backlog.js';
import type { DeadlockResolver, Pool } from './deadlock-resolver.js';
import { choosePolicy, type ExecutorSettings } from './executor-options.js';
import { StallWatch } from './stall-watch.js';
import type { StopRelay } from './stop-relay.js';
import { TaskExecutor } from './task-executor.js';
import type { ExecutorLimits, ExecutorStats, SubmitOptions } from './task-executor.js';
import { TaskRunner } from './task-runner.js';
import { TurnGate } from './turn-gate.js';
import { WorkerPool, type PoolWorker } from './worker-pool.js';

export interface ExecutorServices {
  readonly contexts: Contexts;
  readonly events: TaskEvents;
  readonly errors: UncaughtErrors;
  readonly waits: DeadlockResolver;
  readonly stops: StopRelay;
  readonly log: FoldedLog;
}

/** Admits tasks as the JDK's ThreadPoolExecutor does: core, then queue, then max, then reject. */
export class PoolExecutor extends TaskExecutor implements Executor, Pool {
  readonly #services: ExecutorServices;
  readonly #workers: WorkerPool;
  readonly #runner: TaskRunner;
  readonly #backlog: Backlog;
  readonly #stalls: StallWatch;
  readonly #unfinished = new Tally();
  readonly #aborts = new AbortWatch((task, reason) => this.cancel(task, reason));
  readonly #gate = new TurnGate((task) => this.#runner.start(task));
  #settings: ExecutorSettings;

  constructor(
    readonly name: string,
    settings: ExecutorSettings,
    readonly backend: ExecutorBackend | undefined,
    services: ExecutorServices,
  ) {
    super();
    const { contexts, events, waits, log } = services;
    this.#services = services;
    this.#settings = settings;
    this.#workers = new WorkerPool(name, settings);
    this.#runner = new TaskRunner(contexts, events, settings.timeout, (task) => this.#end(task));
    this.#backlog = new Backlog(settings.queueCapacity);
    this.#stalls = new StallWatch(this, log, () => waits.lendForCallbacks(this));
  }

  get limits(): ExecutorLimits {
    const { corePoolSize, maxPoolSize, queueCapacity } = this.#settings;
    return { corePoolSize, maxPoolSize, queueCapacity };
  }

  get isIdle(): boolean {
    return this.#unfinished.count === 0;
  }

  get isExclusive(): boolean {
    return this.#settings.maxPoolSize === 1;
  }

  get hasBackend(): boolean {
    return this.#settings.backend !== undefined;
  }

  get nextInLine(): Task | undefined {
    return this.#backlog.first;
  }

  submit<Result>(
    work: () => Result | PromiseLike<Result>,
    options: SubmitOptions = {},
  ): Promise<Result> {
    this.checkTakesFunctions();
    const name = options.name ?? (work.name || 'anonymous');
    const timeout =
      options.timeout === undefined
        ? undefined
        : parsePositiveDuration(options.timeout, `${name}: timeout`);
    const { errors, waits, stops } = this.#services;
    const { signal } = options;
    const run = (): unknown => work();
    const definition = { name, timeout, errors, waits, stops, executor: this.name, run };
    const task = new Task(definition, undefined, [], signal && { signal });
    task.belongToCaller();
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

  execute(task: Task): void {
    const { contexts, events } = this.#services;
    const { extras } = task;
    this.#unfinished.add();
    if (events.isObserved) events.publish({ type: 'submitted', task: task.view });
    try {
      task.submit(extras?.context ?? contexts.capture(), this.#gate.noteSubmission());
      if (extras?.signal) this.#aborts.add(task, extras.signal);
    } catch (error) {
      return this.cancel(task, error);
    }

    const { corePoolSize, maxPoolSize } = this.#settings;
    const { hasRoom } = this.#backlog;
    // A pool with no core still needs one worker to serve its queue.
    const worker =
      this.#workers.create(corePoolSize) ??
      this.#workers.takeIdle() ??
      this.#workers.create(hasRoom ? 1 : maxPoolSize);
    if (worker) this.#assign(task, worker);
    else if (hasRoom) this.#addToBacklog(task);
    else this.#applyPolicy(task);
  }

  cancel(task: Task, reason: unknown): void {
    if (task.isSettled) return;
    const { state } = task;
    if (task.needsWorker) this.#removeFromBacklog(task);
    if (state === 'assigned') this.#gate.held.remove(task);
    this.#runner.abort(task, reason);
    if (state !== 'running') this.#end(task);
  }

  /** Aborts and reports each unfinished task, awaited or not. It pauses after each. */
  *abandon(reason: string): Generator<void> {
    const tasks = [...this.#backlog.tasks(), ...this.#gate.held, ...this.#runner.running].reverse();
    // Taken out one by one, so that their memory is freed as the reports go.
    for (let task = tasks.pop(); task; task = tasks.pop()) {
      if (task.isSettled) continue;
      const error = abandonedError(task.name, task.state === 'running', reason);
      task.promise.markHandled();
      this.cancel(task, error);
      yield task.report(error);
    }
  }

  /** Gives a task of the backlog a worker: one that has come free, or a busy one that is lent. */
  dispatch(task: Task, worker: Worker): void {
    this.#stalls.onProgress();
    this.#removeFromBacklog(task);
    this.#assign(task, worker as PoolWorker);
  }

  resize(concurrency: number): void {
    this.#settings = { ...this.#settings, corePoolSize: concurrency, maxPoolSize: concurrency };
    this.#workers.resize(this.#settings);
    while (this.nextInLine && this.#workers.size < concurrency) {
      this.dispatch(this.nextInLine, this.#workers.create(concurrency)!);
    }
    this.#services.waits.checkSoon();
  }

  idle(): Promise<void> {
    const caller = taskScopes.getStore()?.blocks;
    if (![...this.#runner.running].some((task) => task === caller)) return this.#unfinished.zero();
    const problem = `${(caller as Task).name} runs on '${this.name}', so it would wait for itself`;
    return Promise.reject(new Error(`${problem} in idle(). Await the calls that it has made.`));
  }

  stats(): ExecutorStats {
    const { running, completed, failed, rejected } = this.#runner;
    const [active, queued] = [running.size + this.#gate.held.size, this.#backlog.size];
    return { poolSize: this.#workers.size, active, queued, completed, failed, rejected };
  }

  activeTasks(): TaskView[] {
    return [...this.#runner.running, ...this.#gate.held].map((task) => task.view);
  }

  holders(): Task[] {
    return [...this.#runner.running, ...this.#gate.held].filter(({ worker }) => worker !== CALLER);
  }

  #addToBacklog(task: Task): void {
    this.#backlog.add(task);
    this.#stalls.onBacklog();
  }

  #removeFromBacklog(task: Task): void {
    this.#backlog.remove(task);
    if (this.#backlog.size === 0) this.#stalls.onEmpty();
  }

  #assign(task: Task, worker: PoolWorker): void {
    worker.load++;
    task.assign(worker);
    this.#gate.pass(task);
  }

  #applyPolicy(task: Task): void {
    let policy;
    try {
      policy = choosePolicy(this.#settings, task.info, this.stats());
    } catch (error) {
      return this.#reject(task, error);
    }
    if (policy === 'abort') {
      const { active, queued } = this.stats();
      const reason = `it is full, with ${active} running and ${queued} queued`;
      this.#reject(task, new TaskRejectedError(task.name, this.name, reason));
    } else if (policy === 'wait') {
      this.#addToBacklog(task);
    } else if (policy === 'caller-runs') {
      task.assign(CALLER);
      this.#runner.start(task);
    } else {
      // A discarded task counts as admitted, so `accepted()` resolves for it.
      task.enqueue();
      const dropped = policy === 'discard' ? task : this.#backlog.replaceOldest(task);
      const reason = `it is full, and its policy is '${policy}'`;
      const error = new TaskRejectedError(dropped.name, this.name, reason);
      this.#services.log.warn(`discarded by ${this.name}`, error.message);
      this.#reject(dropped, error);
    }
  }

  #reject(task: Task, error: unknown): void {
    this.#runner.reject(task, error);
    this.#end(task);
  }

  #end(task: Task): void {
    const { worker, extras } = task;
    if (extras?.signal) this.#aborts.remove(task, extras.signal);
    task.end();
    this.#services.waits.onEnd(task);
    if (worker && worker !== CALLER) this.#vacate(worker as PoolWorker);
    this.#unfinished.remove();
  }

  #vacate(worker: PoolWorker): void {
    const next = this.#backlog.first;
    const isFree = --worker.load === 0;
    if (next && isFree && !this.#workers.isOverLimit) return this.dispatch(next, worker);
    if (isFree) this.#workers.release(worker);
    if (next) this.#services.waits.checkSoon();
  }
}
