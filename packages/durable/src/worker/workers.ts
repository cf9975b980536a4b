import type { AsyncRuntime } from 'nestjs-async/extension';
import { inCleanContext } from 'nestjs-async/internal';
import type { DurableMethods } from '../durable-methods.js';
import type { DeadLetterTable } from '../store/dead-letter-table.js';
import type { JobStore } from '../store/job-store.js';
import { JobRunner } from './job-runner.js';
import { QueueWorker } from './queue-worker.js';
import { Watchdog } from './watchdog.js';

const DEFAULT_CONCURRENCY = 8;

/** This process's workers: one for each queue that it has a method for. */
export class Workers {
  readonly #workers = new Map<string, QueueWorker>();
  readonly #runner: JobRunner;
  readonly #watchdog: Watchdog;
  #isStarted = false;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly store: JobStore,
    deadLetters: DeadLetterTable,
    methods: DurableMethods,
  ) {
    this.#runner = new JobRunner(runtime, store, deadLetters, methods);
    this.#watchdog = new Watchdog(store, this.#workers);
  }

  serve(queue: string, { concurrency = DEFAULT_CONCURRENCY } = {}): void {
    if (this.#workers.has(queue)) return;
    const executor = this.runtime.executors.ensure(`durable:${queue}`, { concurrency });
    const worker = new QueueWorker(queue, executor, this.runtime, this.store, this.#runner);
    this.#workers.set(queue, worker);
    if (this.#isStarted) worker.start();
  }

  async start(): Promise<void> {
    await this.#watchdog.start();
    this.#isStarted = true;
    for (const worker of this.#workers.values()) worker.start();
  }

  /** Claims no more jobs. Heartbeats go on while the running ones are drained. */
  async stop(): Promise<void> {
    await Promise.all(Array.from(this.#workers.values(), (worker) => worker.stop()));
  }

  close(): Promise<void> {
    return this.#watchdog.stop();
  }

  async runDue(): Promise<number> {
    await inCleanContext(() => this.#watchdog.start());
    const first = this.#runner.attemptsEnded;
    let before: number;
    do {
      before = this.#runner.attemptsEnded;
      await Promise.all(Array.from(this.#workers.values(), (worker) => worker.runDue()));
    } while (this.#runner.attemptsEnded > before);
    return before - first;
  }
}
