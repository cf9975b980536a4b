import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { endsWithin, inCleanContext, nextTurn, retryOutages } from 'nestjs-async/internal';
import type { Declaration, JobEngine, JobKind, OtherKind } from 'nestjs-async/internal/engine';
import type { QueueControls, Watcher, WorkerInfo } from 'nestjs-async/internal/engine';
import type { DurableMethod, DurableMethods } from '../durable-methods.js';
import type { DurableSettings } from '../durable-options.js';
import type { Ticker } from '../schedules/ticker.js';
import type { StoreLog } from '../store-log.js';
import { WorkflowDriver } from '../workflows/workflow-driver.js';
import type { WorkflowSupport } from '../workflows/workflow-support.js';
import { AttemptRunner, executorOf } from './attempt-runner.js';
import { ClaimedJobs } from './claimed-jobs.js';
import { CrashIsolation } from './crash-isolation.js';
import { Declarations } from './declarations.js';
import { Heartbeats, newWorkerId } from './heartbeats.js';
import { JobKinds, versionOf, type UnservedJobs } from './job-kinds.js';
import { OutcomeCounts } from './outcome-counts.js';
import { QueueWorker, type WorkerParts } from './queue-worker.js';

const DEFAULT_CONCURRENCY = 8;

/** At boot, how long the jobs of an earlier release get to take their places before new ones start. */
const REVISION_WAIT_MILLIS = 3_000;

export interface WorkersParts {
  readonly runtime: AsyncRuntime;
  readonly settings: DurableSettings;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly workflows: WorkflowSupport;
  readonly ticker: Ticker;
  readonly log: StoreLog;
  readonly onTrouble: (error: unknown) => void;
  readonly onFinished: (id: string) => void;
  /** Moves what the outbox holds to the engine. */
  readonly flush: () => Promise<void>;
}

/** This process as a worker of the cluster. It has a `QueueWorker` for each queue of its methods. */
export class Workers implements Watcher {
  readonly #workers = new Map<string, QueueWorker>();
  readonly #counts = new OutcomeCounts();
  readonly #shared: WorkerParts;
  readonly #heartbeats: Heartbeats;
  readonly #kinds: JobKinds;
  readonly #declarations: Declarations;
  #declared: Declaration = { queues: [], methods: [] };
  /** Also those of a lazy module that has yet to load. */
  readonly #pausedHere = new Set<string>();
  #watching: Promise<void> | undefined;
  #lingering: Promise<void> | undefined;
  #isStarted = false;
  /** The ids of the jobs whose attempt is under way. */
  readonly #running = new Set<string>();
  /** How many calls of `runDue` are running the queues that this process does not serve. */
  #runsOfAll = 0;

  constructor(private readonly parts: WorkersParts) {
    const { runtime, settings, engine, onTrouble } = parts;
    const [workerId, counts] = [newWorkerId(), this.#counts];
    const claimed = new ClaimedJobs({ ...parts, workerId, counts });
    this.#kinds = new JobKinds({
      ...parts,
      workerId,
      serves: (queue) => this.#runsOfAll > 0 || this.#serves(queue),
      isPausedHere: (queue) => this.#pausedHere.has(queue),
      wake: (queue) => this.onJobs(queue),
      describeMissing: (missingClasses) => this.#heartbeats.describe({ missingClasses }),
    });
    this.#declarations = new Declarations(engine, workerId, onTrouble);
    this.#heartbeats = new Heartbeats({
      store: engine.worker,
      workerId,
      lease: settings.lease,
      claimed,
      counts,
      declarations: this.#declarations,
      onOthers: (others) => this.#kinds.onOthers(others),
      onTrouble,
    });
    this.#shared = {
      runtime,
      claimed,
      isolation: new CrashIsolation(claimed, () => this.#workers.forEach((each) => each.wake())),
      driver: new WorkflowDriver(
        runtime,
        parts.workflows,
        new AttemptRunner(runtime, () => this.#checkClaims()),
      ),
      running: this.#running,
      onTrouble,
    };
  }

  /** False in a process that only enqueues. */
  get areWanted(): boolean {
    const { settings, runtime } = this.parts;
    const { workers } = settings;
    return (typeof workers === 'boolean' ? workers : workers.length > 0) && !runtime.isPassive;
  }

  get stalledQueues(): string[] {
    return [...this.#workers.values()].filter((each) => each.isStalled).map(({ queue }) => queue);
  }

  /**
   * Set after `close` if the body of a job has ignored its abort. It needs the engine until this
   * resolves, which may be never.
   */
  get lingering(): Promise<void> | undefined {
    return this.#lingering;
  }

  /** The queues that have no free slot in this process, each with the ids of the jobs in its slots. */
  fullQueues(): Map<string, string[]> {
    const full = new Map<string, string[]>();
    for (const [queue, { jobsIfFull }] of this.#workers)
      if (jobsIfFull) full.set(queue, jobsIfFull);
    return full;
  }

  isRunning(id: string): boolean {
    return this.#running.has(id);
  }

  /** The jobs that are due, and that no worker in the cluster can run. */
  async findUnserved(): Promise<readonly UnservedJobs[]> {
    return this.areWanted ? this.#kinds.unserved : this.#kinds.lookForUnserved();
  }

  describeBlocked(blocked: WorkerInfo['blocked']): void {
    this.#heartbeats.describe({ blocked });
  }

  add(method: DurableMethod): void {
    const { queue, target } = method;
    if (this.parts.runtime.isPassive) return;
    checkThreadPool(this.parts.runtime, method);
    if (!this.#workers.has(queue)) this.#addQueue(queue, target.name);
    if (!this.#watching) return;
    // A lazy module has brought the method.
    this.#announce();
    if (this.#isStarted && this.#serves(queue)) this.#workers.get(queue)!.start();
  }

  /** Takes what the engine has accepted of this process's own methods, and their queues. */
  declare(declared: Declaration): void {
    // The methods of a lazy module are declared one by one, and the answers can cross.
    if (declared.methods.length < this.#declared.methods.length) return;
    this.#declared = declared;
    this.#announce();
  }

  async start(): Promise<void> {
    if (!this.areWanted) return;
    await this.#watch();
    await endsWithin(REVISION_WAIT_MILLIS, this.#kinds.idle());
    this.#isStarted = true;
    for (const [queue, worker] of this.#workers) if (this.#serves(queue)) worker.start();
  }

  /** Claims no more jobs. The heartbeats go on while the running ones are drained. */
  async stop(): Promise<void> {
    this.#shared.isolation.stop();
    const workers = Array.from(this.#workers.values(), (worker) => worker.stop());
    await Promise.all([...workers, this.#kinds.stop()]);
  }

  abandon(): void {
    this.#shared.claimed.abandon();
  }

  async close(): Promise<void> {
    const held = [...this.#shared.claimed.all];
    const leave = (): Promise<void> => this.#heartbeats.signOff();
    if (held.some(({ isStuck }) => isStuck)) {
      // Handed back now, such a job would run twice at once. So the worker stays while its body does.
      this.#lingering = Promise.all(held.map((job) => job.released)).then(leave);
      this.#heartbeats.describe({ isLeaving: true });
      this.#heartbeats.unref();
    }
    await this.#watching?.catch(() => {});
    await this.parts.engine.worker.unwatch();
    if (!this.#lingering) return leave();
    // Now, because the engine will be of use for heartbeats only.
    await Promise.all([
      this.#checkClaims(),
      this.#declarations.handOver().catch(this.parts.onTrouble),
    ]);
  }

  /** Stops or resumes the queue in this process alone. No job starts here once a pause has resolved. */
  async pauseHere(queue: string, isPaused: boolean): Promise<void> {
    if (isPaused) this.#pausedHere.add(queue);
    else this.#pausedHere.delete(queue);
    this.#workers.get(queue)?.pauseHere(isPaused);
    // Not awaited, since the store may be down.
    this.#announce();
    // A job that has just got its slot starts in the next turn.
    await nextTurn();
  }

  /** Resolves when the store has counted every attempt that has ended in this process. */
  async sendCounts(): Promise<void> {
    await this.#heartbeats.beatNow();
  }

  /** Runs the jobs that are due, and those that they make due. Gives how many attempts ended. */
  async runDue(which: 'served' | 'all'): Promise<number> {
    const { runtime } = this.parts;
    if (runtime.lifecycle.isShuttingDown) return 0;
    if (which === 'served') return this.#runDue((worker) => worker.isWorking);
    this.#countRunOfAll(+1);
    try {
      return await this.#runDue(() => true);
    } finally {
      this.#countRunOfAll(-1);
    }
  }

  canRun(kind: JobKind): boolean {
    // The engine then reports the jobs of a paused queue, which may have no other worker.
    return !this.#pausedHere.has(kind.queue) && this.#kinds.canRun(kind);
  }

  onJobs(queue: string): void {
    this.#workers.get(queue)?.wake();
  }

  onOtherJobs(kinds: readonly OtherKind[]): void {
    // A process with no workers sees other jobs only for as long as `runDue` runs.
    this.#kinds.onOtherJobs(this.areWanted || this.#runsOfAll > 0 ? kinds : []);
  }

  onControls(queue: string, controls: QueueControls): void {
    this.#workers.get(queue)?.control(controls);
  }

  onClaimsChanged(): void {
    if (this.#shared.claimed.all.size > 0) void this.#checkClaims();
  }

  onSchedulesDue(): void {
    if (this.areWanted) this.parts.ticker.tick().catch(this.parts.onTrouble);
  }

  #addQueue(queue: string, owner: string): void {
    const { runtime, settings } = this.parts;
    const { concurrency = DEFAULT_CONCURRENCY } = settings.queues?.get(queue) ?? {};
    runtime.executors.ensure(executorOf(queue), { concurrency });
    runtime.executors.requireEventLoop(executorOf(queue), owner);
    const worker = new QueueWorker(queue, this.#shared);
    this.#workers.set(queue, worker);
    if (this.#pausedHere.has(queue)) worker.pauseHere(true);
  }

  async #runDue(isWanted: (worker: QueueWorker) => boolean): Promise<number> {
    const { engine, ticker, runtime, flush } = this.parts;
    const { claimed } = this.#shared;
    const first = claimed.attemptsEnded;
    // Either makes a heartbeat, which finds the workers that have died.
    await (this.#watching?.then(() => this.#heartbeats.beatNow()) ?? this.#watch());
    await this.#heartbeats.evictionsDone();
    await this.#declarations.update();
    const workDone = (): number => claimed.attemptsEnded + this.#kinds.revised;
    let before: number;
    do {
      before = workDone();
      await flush();
      await ticker.tick();
      await engine.worker.catchUp();
      await this.#kinds.idle();
      const workers = [...this.#workers.values()].filter(isWanted);
      await Promise.all(workers.map((worker) => worker.runDue()));
    } while (workDone() > before && !runtime.lifecycle.isShuttingDown);
    return claimed.attemptsEnded - first;
  }

  #countRunOfAll(change: number): void {
    this.#runsOfAll += change;
    if ([...this.#workers.keys()].some((queue) => !this.#serves(queue))) this.#describe();
  }

  #serves(queue: string): boolean {
    const { workers } = this.parts.settings;
    return typeof workers === 'boolean' ? workers : workers.includes(queue);
  }

  #describe(): void {
    const { methods } = this.parts;
    const served = methods.all().filter(({ queue }) => this.#runsOfAll > 0 || this.#serves(queue));
    const versions = served.flatMap((method) =>
      methods.namesOf(method).map((name) => [name, versionOf(method)] as const),
    );
    const queues = [...new Set(served.map(({ queue }) => queue))];
    const declared = {
      queues: this.#declared.queues.filter(({ name }) => queues.includes(name)),
      methods: this.#declared.methods.filter(
        (each) => queues.includes(each.queue) && (each.concurrencyLimit ?? each.rateLimit),
      ),
    };
    this.#heartbeats.describe({
      queues: queues.filter((queue) => !this.#pausedHere.has(queue)),
      methods: Object.fromEntries(versions),
      declared,
    });
  }

  #announce(): void {
    this.#describe();
    void this.#checkClaims();
  }

  /** Interrupts the jobs that have been cancelled or lost. It never rejects. */
  #checkClaims(): Promise<void> {
    return this.#heartbeats.beatNow().catch(this.parts.onTrouble);
  }

  #watch(): Promise<void> {
    const { engine } = this.parts;
    const register = async (): Promise<void> => {
      this.#describe();
      const isOutage = (error: unknown): boolean => engine.isOutage(error);
      await retryOutages(() => this.#heartbeats.start(), isOutage);
      // Before any job is claimed, or any dead letter removed, by another release's values.
      await retryOutages(() => this.#declarations.update(), isOutage);
      await engine.worker.watch(this);
    };
    return (this.#watching ??= inCleanContext(register).catch((error: unknown) => {
      // The next `runDue` tries again.
      this.#watching = undefined;
      throw error;
    }));
  }
}

/** A job already runs in the background, so its `@Async` can only mean a thread. */
function checkThreadPool({ executors }: AsyncRuntime, { target, isWorkflow }: DurableMethod): void {
  const { name, executor } = target;
  if (executor === undefined) return;
  if (isWorkflow) {
    throw new AsyncConfigurationError(
      `${name} has @Workflow and @Async. Move @Async to the steps that need a thread.`,
    );
  }
  if (executors.get(executor, name).hasBackend) return;
  throw new AsyncConfigurationError(
    `${name} has @Durable and @Async, but the executor '${executor}' is no threadPool(). ` +
      'Remove @Async, since a job runs in the background already, or name a thread pool.',
  );
}
