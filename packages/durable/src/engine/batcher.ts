import { inCleanContext } from 'nestjs-async/internal';

export interface BatcherOptions<Item, Result> {
  /** Gives a result for each item, in their order. */
  write(items: readonly Item[]): Promise<readonly Result[] | void>;
  isOutage(error: unknown): boolean;
  /** In bytes. */
  sizeOf?(item: Item): number;
  /** Awaited before each write, so that more items can join it. */
  gather?(): Promise<unknown>;
}

interface Entry<Item, Result> {
  readonly item: Item;
  resolve(result: Result): void;
  reject(error: unknown): void;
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
 * So one item waits for nothing, and under load many share a commit. Items keep their order, and
 * one that the store refuses fails alone.
 */
export class Batcher<Item, Result = void> {
  #waiting: Entry<Item, Result>[] = [];
  #writing: Promise<void> | undefined;

  constructor(private readonly options: BatcherOptions<Item, Result>) {}

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ item, resolve, reject });
      this.#writing ??= inCleanContext(() => this.#writeAll());
    });
  }

  /** Resolves when nothing is being written. */
  async idle(): Promise<void> {
    await this.#writing;
  }

  async #writeAll(): Promise<void> {
    const sizeOf = ({ item }: Entry<Item, Result>): number => this.options.sizeOf?.(item) ?? 0;
    while (this.#waiting.length > 0) {
      await this.options.gather?.();
      const entries = this.#waiting;
      this.#waiting = [];
      try {
        for (const batch of batchesOf(entries, sizeOf)) await this.#write(batch);
      } catch (outage) {
        // Those behind would each wait out a deadline of their own, one after another.
        for (const entry of [...entries, ...this.#waiting.splice(0)]) entry.reject(outage);
      }
    }
    this.#writing = undefined;
  }

  /** Rejects only for an outage. */
  async #write(batch: Entry<Item, Result>[]): Promise<void> {
    try {
      const results = await this.options.write(batch.map(({ item }) => item));
      batch.forEach((entry, index) => entry.resolve(results?.[index] as Result));
    } catch (error) {
      if (this.options.isOutage(error)) throw error;
      if (batch.length === 1) return batch[0]!.reject(error);
      const middle = batch.length >> 1;
      await this.#write(batch.slice(0, middle));
      await this.#write(batch.slice(middle));
    }
  }
}

/** Runs `work` for each caller, but one run serves all who asked while the last was under way. */
export function coalesce(work: () => Promise<unknown>): Batcher<void> {
  return new Batcher({ write: async () => void (await work()), isOutage: () => true });
}
