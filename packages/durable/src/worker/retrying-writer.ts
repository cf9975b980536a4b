import { Batcher, sleep } from 'nestjs-async/internal';
import type { JobEngine } from 'nestjs-async/internal/engine';

export const RETRY_MILLIS = 500;

/** At shutdown, how often a write is offered to a store that is down. */
const LAST_TRIES = 3;

export interface WriterParts {
  readonly engine: Pick<JobEngine, 'isOutage' | 'ping'>;
  readonly isShuttingDown: () => boolean;
  readonly onTrouble: (error: unknown) => void;
}

/**
 * Writes in batches, and outlasts an outage. A batch that has failed is tried again apart from the
 * later ones, so a row that someone has locked holds up nothing but itself.
 */
export class RetryingWriter<Item, Result> {
  readonly #batcher: Batcher<Item, Result | Promise<Result>>;

  constructor(
    private readonly parts: WriterParts,
    private readonly write: (items: readonly Item[]) => Promise<Result[]>,
    sizeOf?: (item: Item) => number,
  ) {
    this.#batcher = new Batcher({
      write: (items) => this.#try(items, LAST_TRIES),
      isOutage: (error) => parts.engine.isOutage(error),
      sizeOf,
    });
  }

  /** Rejects if the store refuses the item, or is still down when the application shuts down. */
  add(item: Item): Promise<Result> {
    return this.#batcher.add(item) as Promise<Result>;
  }

  async #try(items: readonly Item[], triesLeft: number): Promise<(Result | Promise<Result>)[]> {
    const { engine, isShuttingDown, onTrouble } = this.parts;
    try {
      return await this.write(items);
    } catch (error) {
      const isOutage = engine.isOutage(error);
      const left = isOutage && isShuttingDown() ? triesLeft - 1 : triesLeft;
      if (isOutage ? left === 0 : items.length === 1) throw error;
      if (isOutage) onTrouble(error);
      const later = this.#tryAgain(items, left, isOutage);
      return items.map((_, index) => later.then((results) => results[index]!));
    }
  }

  /** If the store answers, the fault lies with some of the items, and halving finds them. */
  async #tryAgain(
    items: readonly Item[],
    triesLeft: number,
    wasOutage: boolean,
  ): Promise<Promise<Result>[]> {
    if (wasOutage) await sleep(RETRY_MILLIS);
    const isUp = (): Promise<boolean> =>
      this.parts.engine.ping().then(
        () => true,
        () => false,
      );
    const shouldHalve = items.length > 1 && (!wasOutage || (await isUp()));
    const middle = items.length >> 1;
    return (shouldHalve ? [items.slice(0, middle), items.slice(middle)] : [items]).flatMap(
      (part) => {
        const results = this.#try(part, triesLeft);
        return part.map((_, index) => results.then((all) => all[index]!));
      },
    );
  }
}
