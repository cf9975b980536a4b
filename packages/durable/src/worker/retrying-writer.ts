import { Batcher, sleep } from 'nestjs-async/internal';
import { isStoreFull, type JobEngine } from 'nestjs-async/internal/engine';

export const RETRY_MILLIS = 500;

/** At shutdown, how often a write is offered to a store that is down. */
const LAST_TRIES = 3;

export interface WriterParts {
  readonly engine: Pick<JobEngine, 'isOutage' | 'ping'>;
  readonly isShuttingDown: () => boolean;
  readonly onTrouble: (error: unknown) => void;
}

export interface Writes<Item> {
  readonly write: (items: readonly Item[]) => Promise<void>;
  /** The store has refused the item's data, or is still down when the application shuts down. */
  readonly onFailure: (item: Item, error: unknown) => void;
  readonly sizeOf?: (item: Item) => number;
  readonly gather?: () => Promise<unknown>;
}

/** A write has failed although the store answers, as when someone has locked one of its rows. */
class PartialOutage extends Error {}

/** Writes in batches, and outlasts an outage. */
export class RetryingWriter<Item> {
  readonly #firstTries: Batcher<Item>;
  /** Apart from the first tries, so that an item which keeps failing holds up no later one. */
  readonly #retries: Batcher<Item>;

  constructor(
    private readonly parts: WriterParts,
    private readonly writes: Writes<Item>,
  ) {
    const { write, sizeOf, gather } = writes;
    const isOutage = (error: unknown): boolean => parts.engine.isOutage(error);
    this.#firstTries = new Batcher({ write, isOutage, sizeOf, gather });
    this.#retries = new Batcher({
      write: (items) => write(items).catch((error: unknown) => this.#explain(error)),
      // The Batcher then halves the batch, and so finds the items that are at fault.
      isOutage: (error) => !(error instanceof PartialOutage) && isOutage(error),
      sizeOf,
      gather: () => sleep(RETRY_MILLIS),
      concurrency: 2,
    });
  }

  add(item: Item): void {
    this.#firstTries.post(item, this.#onFirstFailure);
  }

  readonly #onFirstFailure = (error: unknown, item: Item): void =>
    this.#retry(item, error, LAST_TRIES);

  #retry(item: Item, failure: unknown, triesLeft: number): void {
    const { engine, isShuttingDown, onTrouble } = this.parts;
    const error = failure instanceof PartialOutage ? failure.cause : failure;
    const left = isShuttingDown() ? triesLeft - 1 : triesLeft;
    // Waiting for room would hold a slot that is needed to make it.
    const isFinal = left === 0 || !engine.isOutage(error) || isStoreFull(error);
    if (isFinal) return this.writes.onFailure(item, error);
    onTrouble(error);
    this.#retries.post(item, (next) => this.#retry(item, next, left));
  }

  async #explain(error: unknown): Promise<never> {
    const { engine } = this.parts;
    if (!engine.isOutage(error)) throw error;
    await engine.ping();
    throw new PartialOutage('The store answers, and has failed a write.', { cause: error });
  }
}
