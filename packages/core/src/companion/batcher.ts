import { inCleanContext } from '../context/clean-context.js';
import { halveRefused } from './halve-refused.js';

export interface BatcherOptions<Item, Result> {
  /** Gives a result for each item, in their order. */
  write(items: readonly Item[]): Promise<readonly Result[] | void>;
  isOutage(error: unknown): boolean;
  /** In bytes. */
  sizeOf?(item: Item): number;
  /** Awaited before each write, so that more items can join it. */
  gather?(): Promise<unknown>;
  /** Items with the same key are never in one write. */
  keyOf?(item: Item): string;
  /** How many writes may be under way. Default 1. */
  readonly concurrency?: number;
}

interface Entry<Item, Result> {
  readonly item: Item;
  isDone: boolean;
  readonly resolve: ((result: Result) => void) | undefined;
  readonly reject: (error: unknown, item: Item) => void;
}

export const MAX_BATCH_ITEMS = 1_000;
export const MAX_BATCH_BYTES = 4 * 1024 * 1024;

/** Parts of a list that one statement can carry. An item that is too large is a part by itself. */
export function* batchesOf<Item>(
  items: readonly Item[],
  sizeOf: (item: Item) => number = () => 0,
  { maxItems = MAX_BATCH_ITEMS, maxBytes = MAX_BATCH_BYTES } = {},
): Generator<Item[]> {
  let batch: Item[] = [];
  let bytes = 0;
  for (const item of items) {
    const size = sizeOf(item);
    if (batch.length === maxItems || (batch.length > 0 && bytes + size > maxBytes)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(item);
    bytes += size;
  }
  if (batch.length > 0) yield batch;
}

/**
 * Writes an item at once if it can, and otherwise with all that arrive during the write before it.
 * So one item waits for nothing, and under load many share a commit. One that the store refuses
 * fails alone. Without `keyOf` and `concurrency`, items keep their order.
 */
export class Batcher<Item, Result = void> {
  #waiting: Entry<Item, Result>[] = [];
  readonly #writers = new Set<Promise<void>>();

  constructor(private readonly options: BatcherOptions<Item, Result>) {}

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => this.#enter({ item, isDone: false, resolve, reject }));
  }

  /** As `add`, for a caller that has many items and no use for a promise of each. */
  post(item: Item, onFailure: (error: unknown, item: Item) => void): void {
    this.#enter({ item, isDone: false, resolve: undefined, reject: onFailure });
  }

  /** Resolves when nothing is being written. */
  async idle(): Promise<void> {
    while (this.#writers.size > 0) await Promise.all(this.#writers);
  }

  #enter(entry: Entry<Item, Result>): void {
    this.#waiting.push(entry);
    if (this.#writers.size >= (this.options.concurrency ?? 1)) return;
    const writer = inCleanContext(() => this.#writeAll(() => this.#writers.delete(writer)));
    this.#writers.add(writer);
  }

  async #writeAll(onEnd: () => void): Promise<void> {
    const sizeOf = ({ item }: Entry<Item, Result>): number => this.options.sizeOf?.(item) ?? 0;
    while (this.#waiting.length > 0) {
      await this.options.gather?.();
      const entries = this.#takeWaiting();
      try {
        for (const batch of batchesOf(entries, sizeOf)) {
          if (!(await this.#write(batch))) await halveRefused(batch, (part) => this.#write(part));
        }
      } catch (outage) {
        // The waiting items fail too, or each batch would wait for a timeout of its own. If
        // another writer is running, its connection may be sound, so they are left to it.
        const behind = this.#writers.size === 1 ? this.#waiting.splice(0) : [];
        const unwritten = [...entries, ...behind].filter(({ isDone }) => !isDone);
        for (const { item, reject } of unwritten) reject(outage, item);
      }
    }
    onEnd();
  }

  #takeWaiting(): Entry<Item, Result>[] {
    const { concurrency = 1 } = this.options;
    // One of several writers leaves the rest to the others, in case its own write hangs.
    const taken = this.#waiting.splice(0, concurrency > 1 ? MAX_BATCH_ITEMS : Infinity);
    if (!this.options.keyOf) return taken;
    const firsts = new Map<string, Entry<Item, Result>>();
    for (const entry of taken) {
      const key = this.options.keyOf(entry.item);
      if (firsts.has(key)) this.#waiting.push(entry);
      else firsts.set(key, entry);
    }
    return [...firsts.values()];
  }

  /** Gives `false` if the store refuses several items together. Rejects only for an outage. */
  async #write(batch: readonly Entry<Item, Result>[]): Promise<boolean> {
    try {
      const results = await this.options.write(batch.map(({ item }) => item));
      batch.forEach((entry, index) => {
        entry.isDone = true;
        entry.resolve?.(results?.[index] as Result);
      });
    } catch (error) {
      if (this.options.isOutage(error)) throw error;
      if (batch.length > 1) return false;
      const entry = batch[0]!;
      entry.isDone = true;
      entry.reject(error, entry.item);
    }
    return true;
  }
}

/** Runs `work` for each caller, but one run serves all who asked while the last was under way. */
export function coalesce(work: () => Promise<unknown>): Batcher<void> {
  return new Batcher({ write: async () => void (await work()), isOutage: () => true });
}
