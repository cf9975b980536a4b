import { inCleanContext } from '../context/clean-context.js';
import type { Worker } from '../task/task.js';
import { startTimer, type Timer } from '../time/timers.js';
import type { ExecutorSettings } from './executor-options.js';
import { LinkedList } from './linked-list.js';

export interface PoolWorker extends Worker {
  /** How many tasks it has. That is more than one only while it is lent. */
  load: number;
  retirement: Timer | undefined;
  previous: PoolWorker | undefined;
  next: PoolWorker | undefined;
}

/** Creates workers, and retires those that have idled for `keepAlive`. */
export class WorkerPool {
  size = 0;
  readonly #idle = new LinkedList<PoolWorker>();
  #created = 0;

  constructor(
    private readonly executor: string,
    private settings: ExecutorSettings,
  ) {}

  /** After `resize`, until enough workers have finished their tasks. */
  get isOverLimit(): boolean {
    return this.size > this.settings.maxPoolSize;
  }

  /** A new worker, if that keeps the pool within `limit`. */
  create(limit: number): PoolWorker | undefined {
    if (this.size >= limit) return undefined;
    this.size++;
    const name = `${this.executor}-${++this.#created}`;
    return { name, load: 0, retirement: undefined, previous: undefined, next: undefined };
  }

  /** The latest to idle is the first to be used, which lets a surplus reach its keepAlive. */
  takeIdle(): PoolWorker | undefined {
    const worker = this.#idle.last;
    if (worker) this.#idle.remove(worker);
    worker?.retirement?.cancel();
    return worker;
  }

  release(worker: PoolWorker): void {
    if (this.isOverLimit) return void this.size--;
    this.#idle.push(worker);
    if (!this.#mayShrink) return;
    worker.retirement = inCleanContext(() =>
      startTimer(this.settings.keepAlive, () => this.#retire(worker), { background: true }),
    );
  }

  resize(settings: ExecutorSettings): void {
    this.settings = settings;
    while (this.isOverLimit && this.takeIdle()) this.size--;
  }

  get #mayShrink(): boolean {
    return this.settings.allowCoreTimeout || this.size > this.settings.corePoolSize;
  }

  #retire(worker: PoolWorker): void {
    if (!this.#mayShrink) return;
    this.#idle.remove(worker);
    this.size--;
  }
}
