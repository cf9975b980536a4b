import { inCleanContext } from 'nestjs-async/internal';

interface Batch<Item> {
  readonly items: Item[];
  readonly written: Promise<void>;
}

/**
 * Writes an item at once if it can, and otherwise with all that arrive during the write before it.
 * So one item waits for nothing, and under load many share a commit.
 */
export class Batcher<Item> {
  #open: Batch<Item> | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly maxSize: number,
    private readonly write: (items: Item[]) => Promise<unknown>,
  ) {}

  add(item: Item): Promise<void> {
    const batch = (this.#open ??= inCleanContext(() => this.#openBatch()));
    if (batch.items.push(item) === this.maxSize) this.#open = undefined;
    return batch.written;
  }

  #openBatch(): Batch<Item> {
    const items: Item[] = [];
    const written = this.#last.then(async () => {
      if (this.#open?.items === items) this.#open = undefined;
      await this.write(items);
    });
    this.#last = written.catch(() => {});
    return { items, written };
  }
}
