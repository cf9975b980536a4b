import { inCleanContext } from '../context/clean-context.js';
import { startTimer, type Timer } from '../time/timers.js';
import type { ExecutorSettings } from './executor-options.js';

/** A slot on the event loop, not a thread. */
export interface Worker {
  readonly name: string;
  /** Its tasks. More than one only while a task lends the worker to a child that it waits for. */
  load: number;
  retirement?: Timer | 'retired';
}

/** Hires workers, and retires those that have idled for `keepAlive`. */
export class WorkerPool {
  size = 0;
  // The latest to idle is the first to be used, which lets a surplus reach its keepAlive.
  #idle: Worker[] = [];
  /** Retired workers that are still in the list. Taking out each at once would be quadratic. */
  #retired = 0;
  #hired = 0;

  constructor(
    private readonly executor: string,
    private settings: ExecutorSettings,
  ) {}

  get busy(): number {
    return this.size - (this.#idle.length - this.#retired);
  }

  /** A new worker, if that keeps the pool within `limit`. */
  hireWithin(limit: number): Worker | undefined {
    if (this.size >= limit) return undefined;
    this.size++;
    return { name: `${this.executor}-${++this.#hired}`, load: 0, retirement: undefined };
  }

  takeIdle(): Worker | undefined {
    let worker = this.#idle.pop();
    for (; worker?.retirement === 'retired'; worker = this.#idle.pop()) this.#retired--;
    worker?.retirement?.cancel();
    return worker;
  }

  resize(settings: ExecutorSettings): void {
    this.settings = settings;
    while (this.size > settings.maxPoolSize && this.takeIdle()) this.size--;
  }

  rest(worker: Worker): void {
    this.#idle.push(worker);
    if (!this.#mayShrink) return;
    worker.retirement = inCleanContext(() =>
      startTimer(this.settings.keepAlive, () => this.#retire(worker), { background: true }),
    );
  }

  get #mayShrink(): boolean {
    return this.settings.allowCoreTimeout || this.size > this.settings.corePoolSize;
  }

  #retire(worker: Worker): void {
    if (!this.#mayShrink) return;
    worker.retirement = 'retired';
    this.size--;
    if (++this.#retired * 2 < this.#idle.length) return;
    this.#idle = this.#idle.filter(({ retirement }) => retirement !== 'retired');
    this.#retired = 0;
  }
}
