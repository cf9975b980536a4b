import {
  coalesce,
  inCleanContext,
  MAX_BATCH_ITEMS,
  startTimer,
  type Timer,
} from 'nestjs-async/internal';
import { isFinished, type StoredJob } from 'nestjs-async/internal/engine';
import { JobNotFoundError } from '../errors.js';

const FIRST_PAUSE_MILLIS = 50;
const LONGEST_PAUSE_MILLIS = 1_000;

interface Reader {
  get(ids: readonly string[]): Promise<(StoredJob | undefined)[]>;
  isOutage(error: unknown): boolean;
}

interface Wait {
  resolve(job: StoredJob): void;
  reject(error: unknown): void;
}

/**
 * Waits for jobs to finish. A job that ends in this process is noticed at once. For the others the
 * store is asked, about all of them together, and less and less often.
 */
export class FinishWaits {
  readonly #waits = new Map<string, Set<Wait>>();
  readonly #unchecked = new Set<string>();
  readonly #checks = coalesce(() => this.#check());
  #timer: Timer | undefined;

  constructor(private readonly reader: Reader) {}

  async wait(id: string, timeout?: number, signal?: AbortSignal): Promise<StoredJob> {
    signal?.throwIfAborted();
    let wait!: Wait;
    const finished = new Promise<StoredJob>((resolve, reject) => (wait = { resolve, reject }));
    const waits = this.#waits.get(id) ?? new Set();
    this.#waits.set(id, waits.add(wait));

    const abort = (): void => wait.reject(signal!.reason);
    const expire = (): void =>
      wait.reject(
        new DOMException(`The job ${id} has not finished in ${timeout} ms.`, 'TimeoutError'),
      );
    const timer = timeout === undefined ? undefined : startTimer(timeout, expire);
    signal?.addEventListener('abort', abort);
    this.checkNow(id);
    if (!this.#timer) this.#checkAllAfter(FIRST_PAUSE_MILLIS);
    try {
      return await finished;
    } finally {
      timer?.cancel();
      signal?.removeEventListener('abort', abort);
      waits.delete(wait);
      if (waits.size === 0) this.#waits.delete(id);
      if (this.#waits.size === 0) this.#timer = void this.#timer?.cancel();
    }
  }

  checkNow(id: string): void {
    if (!this.#waits.has(id)) return;
    this.#unchecked.add(id);
    void this.#checks.add();
  }

  close(): void {
    const error = new Error('The application has shut down while it waited for a job.');
    for (const waits of this.#waits.values()) waits.forEach((wait) => wait.reject(error));
  }

  #checkAllAfter(pause: number): void {
    const checkAll = (): void => {
      for (const id of this.#waits.keys()) this.checkNow(id);
      this.#checkAllAfter(Math.min(2 * pause, LONGEST_PAUSE_MILLIS));
    };
    this.#timer = inCleanContext(() => startTimer(pause, checkAll));
  }

  async #check(): Promise<void> {
    const unchecked = [...this.#unchecked];
    this.#unchecked.clear();
    while (unchecked.length > 0) {
      const ids = unchecked.splice(-MAX_BATCH_ITEMS);
      const waitsOf = (index: number): Wait[] => [...(this.#waits.get(ids[index]!) ?? [])];
      try {
        (await this.reader.get(ids)).forEach((job, index) => {
          for (const wait of waitsOf(index)) {
            if (!job) wait.reject(new JobNotFoundError(ids[index]!));
            else if (isFinished(job.state)) wait.resolve(job);
          }
        });
      } catch (error) {
        // The jobs outlast an outage, and so do those who wait for them.
        if (this.reader.isOutage(error)) return;
        ids.forEach((_, index) => waitsOf(index).forEach((wait) => wait.reject(error)));
      }
    }
  }
}
