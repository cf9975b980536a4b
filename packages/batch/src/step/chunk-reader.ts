import { inspect } from 'node:util';
import { integerFrom, logError, messageOf } from 'nestjs-async/internal';
import { SkipLimitExceededError } from '../errors.js';
import type { SkipPhase } from '../job/job-execution.js';
import { isSameValue } from '../repository/stored-value.js';
import type { ChunkSettings } from './chunk-step.js';
import { isUnreadable, type ReadContext } from './item-reader.js';
import { TAKE_BUFFERED, type BufferingIterator } from './paged-items.js';
import type { StepRun } from './step-run.js';

/** One item on its way through a chunk. */
export interface Entry {
  readonly position: unknown;
  /** The item, and later what the processor made of it. */
  value: unknown;
  /** Why it will not be written. */
  fate: 'filtered' | { readonly phase: SkipPhase; readonly error: unknown } | undefined;
}

export interface Chunk {
  readonly entries: Entry[];
  readonly isLast: boolean;
}

type Next = IteratorResult<unknown>;

/** They are all held until an item follows, so even an unlimited step needs a bound. */
const MAX_THROWN_IN_A_ROW = 10_000;

const BUILT_IN_ITERATORS = [function* () {}, async function* () {}].map(({ prototype }) =>
  Reflect.getPrototypeOf(Reflect.getPrototypeOf(prototype as object)!)!,
);

/** Generators, also compiled ones, and the iterators of streams are finished once they throw. */
function endsOnError(iterator: object): boolean {
  const inherits = (base: object): boolean => Object.prototype.isPrototypeOf.call(base, iterator);
  return 'throw' in iterator || BUILT_IN_ITERATORS.some(inherits);
}

/** Cuts a reader's items into chunks, and gets the reader past its errors. */
export class ChunkReader {
  readonly #context: ReadContext;
  #iterator: BufferingIterator<unknown> | undefined;
  #position: unknown;
  /** Errors that the reader has thrown since that position, and that are to be skipped. */
  #thrown = 0;
  /** Where the reader was last opened. */
  #openedAfter: unknown;
  /** What the reader has given to two items in a row. */
  #sharedPosition: unknown;

  constructor(
    private readonly settings: ChunkSettings,
    private readonly run: StepRun,
  ) {
    this.#position = run.position;
    this.#context = { database: run.database, signal: run.signal, chunkSize: settings.chunkSize };
  }

  /** Whether an item that is not committed has the position of the last one that is. */
  get isCheckpointShared(): boolean {
    return (
      this.#sharedPosition !== undefined && isSameValue(this.#sharedPosition, this.run.position)
    );
  }

  async count(): Promise<number | undefined> {
    const { reader, retry, label } = this.settings;
    if (!reader.count) return undefined;
    const count = await this.run.retrying(retry, () =>
      reader.count!(this.#position, this.#context),
    );
    return integerFrom(0)(count, `The answer of ${label}.reader.count`);
  }

  async next(): Promise<Chunk> {
    const { chunkSize, retry } = this.settings;
    const { signal } = this.#context;
    const entries: Entry[] = [];
    if (!this.#iterator) await this.run.retrying(retry, () => this.#open());

    // A thrown error has no position of its own. A chunk that ended on one would meet it again
    // after a restart, and count it twice.
    while (entries.length < chunkSize || this.#thrown > 0) {
      signal.throwIfAborted();
      let next: Next;
      try {
        next = this.#iterator![TAKE_BUFFERED]?.() ?? (await this.#iterator!.next());
      } catch (error) {
        const recovered = await this.#recover(error, entries);
        if (!recovered) continue;
        next = recovered;
      }
      if (next.done && this.#thrown > 0) next = await this.#confirmEnd(entries);
      if (next.done) {
        // A reader may answer the signal by returning, and that is not the end of its items.
        signal.throwIfAborted();
        return { entries, isLast: true };
      }
      entries.push(this.#entryOf(next.value));
    }
    return { entries, isLast: false };
  }

  /** Lets the reader release its cursor or its file. */
  async close(): Promise<void> {
    try {
      await this.#iterator?.return?.();
    } catch (error) {
      logError(`${this.settings.label}.reader failed to close`, error);
    }
  }

  #entryOf(value: unknown): Entry {
    const { reader, skip, label } = this.settings;
    const failure = isUnreadable(value) ? value : undefined;
    if (failure && !skip.covers(failure.error)) throw failure.error;

    const position = failure ? failure.position : reader.positionOf(value);
    if (position === undefined || position === null || isSameValue(position, this.#position)) {
      // Straight after opening, it is the same item again, which a mended `read` leaves out.
      if (this.#position !== this.#openedAfter) this.#sharedPosition = position;
      throw new TypeError(
        `${label}.reader gave the position ${inspect(position)} after ${inspect(this.#position)}. ` +
          'Each item needs a position of its own, and read(after) must begin after it.',
      );
    }
    this.#position = position;
    this.#thrown = 0;
    return { position, value, fate: failure && { phase: 'read', error: failure.error } };
  }

  /** Retries, then skips. @returns `undefined` if it has skipped */
  async #recover(firstError: unknown, entries: Entry[]): Promise<Next | undefined> {
    const { retry, skip } = this.settings;
    try {
      return await this.run.retrying(retry, (attempt) => {
        if (attempt === 1) throw firstError;
        return this.#reopen(this.#thrown, entries);
      });
    } catch (error) {
      if (!skip.covers(error)) throw error;
      this.#context.signal.throwIfAborted();
      const limit = Math.min(skip.limit, MAX_THROWN_IN_A_ROW);
      if (++this.#thrown > limit) throw new SkipLimitExceededError(limit, error);
      entries.push({ position: this.#position, value: undefined, fate: { phase: 'read', error } });
      return undefined;
    }
  }

  /** An end straight after an error may be the error's doing. To believe it would drop items. */
  async #confirmEnd(entries: Entry[]): Promise<Next> {
    try {
      return await this.#reopen(endsOnError(this.#iterator!) ? 0 : this.#thrown, entries);
    } catch (cause) {
      throw new Error(
        `${this.settings.label}.reader cannot get past the error after position ` +
          `${inspect(this.#position)}: ${messageOf(cause)}. ` +
          'To skip that item, yield unreadable(position, error) instead of throwing.',
        { cause },
      );
    }
  }

  /** Reads on from the last position, past the errors there that were skipped already. */
  async #reopen(skippedErrors: number, entries: Entry[]): Promise<Next> {
    await this.#open();
    for (let met = 0; ; met++) {
      try {
        const next = await this.#iterator!.next();
        // An error that has not come again has cost no item.
        entries.length -= this.#thrown - met;
        this.#thrown = met;
        return next;
      } catch (error) {
        if (met === skippedErrors || !this.settings.skip.covers(error)) throw error;
      }
    }
  }

  async #open(): Promise<void> {
    await this.close();
    this.#openedAfter = this.#position;
    const items = await this.settings.reader.read(this.#position, this.#context);
    // Every answer is awaited, so a synchronous iterator serves as well.
    this.#iterator =
      Symbol.asyncIterator in items
        ? items[Symbol.asyncIterator]()
        : (items[Symbol.iterator]() as unknown as AsyncIterator<unknown>);
    // While it was opening, the step may have failed and closed the one before.
    if (this.#context.signal.aborted) await this.close();
  }
}
