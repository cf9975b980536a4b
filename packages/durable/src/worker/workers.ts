import type { AsyncRuntime } from 'nestjs-async/extension';
import { inCleanContext } from 'nestjs-async/internal';
import type { DurableMethods } from '../durable-methods.js';
import type { DurableSettings } from '../durable-options.js';
import type { JobEngine, QueueControls, Watcher } from 'nestjs-async/internal/engine';
import type { Ticker } from '../schedules/ticker.js';
import type { StoreLog } from '../store-log.js';
import { executorOf } from './attempt-runner.js';
import { CrashIsolation } from './crash-isolation.js';
import { ClaimedJobs } from './claimed-jobs.js';
import { JobRuns } from './job-runs.js';
import { QueueWorker } from './queue-worker.js';

const DEFAULT_CONCURRENCY = 8;

export interface WorkersParts {
  readonly runtime: AsyncRuntime;
  readonly settings: DurableSettings;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly ticker: Ticker;
  readonly log: StoreLog;
  readonly onTrouble: (error: unknown) => void;
  readonly onFinished: (id: string) => void;
  /** Moves what the outbox holds to the engine. */
  readonly flush: () => Promise<void>;
}

/** This process's workers: one for each queue that it has a method for. */
export class Workers implements Watcher {
  readonly #workers = new Map<string, QueueWorker>();
  readonly #runs: JobRuns;
  #watching: Promise<void> | undefined;
  #isStarted = false;
  #watchesAll = false;

  constructor(private readonly parts: WorkersParts) {
    const { runtime, engine, onTrouble, onFinished } = parts;
    const claimed = new ClaimedJobs(runtime, engine, onTrouble, onFinished);
    const isolation = new CrashIsolation(() => this.#workers.forEach((worker) => worker.wake()));
    this.#runs = new JobRuns(runtime, claimed, isolation);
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

  add(queue: string, owner: string): void {
    const { runtime, settings } = this.parts;
    if (this.#workers.has(queue) || runtime.isPassive) return;
    const { concurrency = DEFAULT_CONCURRENCY } = settings.queues?.get(queue) ?? {};
    runtime.executors.ensure(executorOf(queue), { concurrency });
    runtime.executors.requireEventLoop(executorOf(queue), owner);
    const worker = new QueueWorker(queue, { ...this.parts, runs: this.#runs });
    this.#workers.set(queue, worker);
    if (this.#isStarted && this.#serves(queue)) worker.start();
  }

  async start(): Promise<void> {
    if (!this.areWanted) return;
    await this.#watch();
    this.#isStarted = true;
    for (const [queue, worker] of this.#workers) if (this.#serves(queue)) worker.start();
  }

  /** Claims no more jobs. The lease is kept while the running ones are drained. */
  async stop(): Promise<void> {
    this.#runs.isolation.stop();
    await Promise.all(Array.from(this.#workers.values(), (worker) => worker.stop()));
  }

  abandon(): void {
    this.#runs.abandon();
  }

  async close(): Promise<void> {
    this.#runs.close();
    await this.#watching?.catch(() => {});
    await this.parts.engine.unwatch();
  }

  /** Runs the jobs that are due, and those that they make due. Gives how many attempts ended. */
  async runDue(which: 'served' | 'all'): Promise<number> {
    const { engine, ticker, runtime, flush } = this.parts;
    if (runtime.lifecycle.isShuttingDown) return 0;
    this.#watchesAll ||= which === 'all';
    const runs = this.#runs;
    const first = runs.attemptsEnded;
    await this.#watch();
    let before: number;
    do {
      before = runs.attemptsEnded;
      await flush();
      await ticker.tick();
      await engine.catchUp();
      const workers = [...this.#workers.values()].filter(
        (each) => which === 'all' || each.isWorking,
      );
      await Promise.all(workers.map((worker) => worker.runDue()));
    } while (runs.attemptsEnded > before && !runtime.lifecycle.isShuttingDown);
    return runs.attemptsEnded - first;
  }

  queues(): string[] {
    return [...this.#workers.keys()].filter((queue) => this.#watchesAll || this.#serves(queue));
  }

  canRun(name: string, classes: readonly string[]): boolean {
    return this.parts.methods.canRun(name, classes);
  }

  onJobs(queue: string): void {
    this.#workers.get(queue)?.wake();
  }

  onUnknownJobs(queue: string, name: string): void {
    if (this.#workers.get(queue)?.isWorking) this.parts.log.warnOfUnknownJobs(queue, name);
  }

  onControls(queue: string, controls: QueueControls): void {
    this.#workers.get(queue)?.control(controls);
  }

  onCancelled(): void {
    void this.#runs.claimed.renew();
  }

  onSchedulesDue(): void {
    if (this.areWanted) this.parts.ticker.tick().catch(this.parts.onTrouble);
  }

  #serves(queue: string): boolean {
    const { workers } = this.parts.settings;
    return typeof workers === 'boolean' ? workers : workers.includes(queue);
  }

  #watch(): Promise<void> {
    this.#runs.open();
    return (this.#watching ??= inCleanContext(() => this.parts.engine.watch(this)));
  }
}
