import { inspect } from 'node:util';
import { crc32 } from 'node:zlib';
import { endsWithin, integerFrom, logError } from 'nestjs-async/internal';
import { isSameValue } from 'nestjs-async/internal/codec';
import { SourceChangedError } from '../errors.js';
import type { SkipPhase } from '../job/job-execution.js';
import type { ChunkSettings } from './chunk-settings.js';
import { isUnreadable, type ReadContext } from './item-reader.js';
import { TAKE_BUFFERED, type BufferingIterator } from './paged-items.js';
import type { StepRun } from './step-run.js';
import { TimeSlice } from './time-slice.js';

/** One item on its way through a chunk. */
export interface Entry {
  readonly position: unknown;
  /** Of the items up to this one, if the reader has `contentOf`. */
  readonly checksum: number | undefined;
  readonly item: unknown;
  /** What is to be written: the item, or what the processor made of it. */
  output: unknown;
  /** Why it will not be written. */
  fate: 'filtered' | { readonly phase: SkipPhase; readonly error: unknown } | undefined;
}

export interface Chunk {
  readonly entries: Entry[];
  readonly isLast: boolean;
}

/** How long a stop waits for the item after the checkpoint. */
const PEEK_MILLIS = 1_000;

/** Reading ahead yields to the event loop after this many items, so that the write can go on. */
const ITEMS_PER_TURN = 200;

/**
 * Cuts a reader's items into chunks, and opens the reader again after an error.
 *
 * If two items share a position, reading on after the first loses the second. We notice that only
 * by seeing both. So if we have not seen what follows an item, the reader is opened one item
 * earlier, and the item that comes again is dropped.
 *
 * A reader with `contentOf` is always opened at its start, to check what has been read already.
 */
export class ChunkReader {
  readonly #context: ReadContext;
  #iterator: BufferingIterator<unknown> | undefined;
  /** Of the last item, and of the one before it. */
  #position: unknown;
  #previous: unknown;
  /** Of the items up to `#position`. A checkpoint may have none. */
  #checksum: number | undefined;
  /** Whether the item after `#position` may have that position too. */
  #isInDoubt: boolean;
  /** What the reader has given to two items in a row. */
  #sharedPosition: unknown;
  #isStuck = false;

  constructor(
    private readonly settings: ChunkSettings,
    private readonly run: StepRun,
  ) {
    const previous = run.previousPosition;
    this.#position = run.position;
    this.#previous = previous?.[0];
    this.#checksum = run.checksum;
    this.#isInDoubt = previous !== undefined;
    this.#context = { database: run.database, signal: run.signal, chunkSize: settings.chunkSize };
  }

  /** Whether an item that is not committed has the position of the last one that is. */
  get isCheckpointShared(): boolean {
    return (
      this.#sharedPosition !== undefined && isSameValue(this.#sharedPosition, this.run.position)
    );
  }

  get isPastCheckpoint(): boolean {
    return !isSameValue(this.#position, this.run.position);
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
    const { chunkSize, reader } = this.settings;
    const { signal } = this.#context;
    const slice = new TimeSlice();
    const entries: Entry[] = [];
    while (entries.length < chunkSize) {
      signal.throwIfAborted();
      const givesWay = reader.readAhead && (entries.length + 1) % ITEMS_PER_TURN === 0;
      if (givesWay || slice.isUsedUp()) await slice.renew(signal);
      const iterator = this.#iterator;
      let next: IteratorResult<unknown> | undefined;
      let failure: { error: unknown } | undefined;
      try {
        if (iterator) next = iterator[TAKE_BUFFERED]?.() ?? (await iterator.next());
      } catch (error) {
        failure = { error };
      }
      next ??= await this.#openAndTake(failure);
      if (next.done) {
        // A reader may answer the signal by returning, and that is not the end of its items.
        signal.throwIfAborted();
        return { entries, isLast: true };
      }
      entries.push(this.#entryOf(next.value));
    }
    return { entries, isLast: false };
  }

  /** At a stop, looks at the position of one more item. It throws if that one repeats. */
  async peek(): Promise<void> {
    if (!this.#iterator) return;
    // An error of the reader's is for the next launch to meet.
    const next = (async () => this.#iterator!.next())().catch(() => undefined);
    this.#isStuck = !(await endsWithin(PEEK_MILLIS, next));
    const result = this.#isStuck ? undefined : await next;
    if (result && !result.done) this.#advance(this.#positionOf(result.value));
  }

  /** Lets the reader release its cursor or its file. */
  async close(): Promise<void> {
    const iterator = this.#iterator;
    this.#iterator = undefined;
    const closed = (async () => iterator?.return?.())().catch((error: unknown) =>
      logError(`${this.settings.label}.reader failed to close`, error),
    );
    // A generator does not return until its current item has come.
    if (!this.#isStuck) await closed;
  }

  #positionOf(value: unknown): unknown {
    return isUnreadable(value) ? value.position : this.settings.reader.positionOf(value);
  }

  #entryOf(value: unknown): Entry {
    if (!isUnreadable(value)) {
      const position = this.#advance(this.settings.reader.positionOf(value));
      const checksum = (this.#checksum = this.#checksumWith(value, this.#checksum));
      return { position, checksum, item: value, output: value, fate: undefined };
    }
    const { item, error } = value;
    if (!this.settings.skip.covers(error)) throw error;
    const position = this.#advance(value.position);
    const checksum = (this.#checksum = this.#checksumWith(value, this.#checksum));
    return { position, checksum, item, output: undefined, fate: { phase: 'read', error } };
  }

  #checksumWith(value: unknown, before = 0): number | undefined {
    const { reader } = this.settings;
    if (!reader.contentOf) return undefined;
    return crc32(isUnreadable(value) ? '\0' : `${reader.contentOf(value)}\n`, before);
  }

  #advance(position: unknown): unknown {
    if (position === undefined || position === null || isSameValue(position, this.#position)) {
      // Only two items in a row prove a shared position. On the first item after opening,
      // `read(after)` has merely included `after`, which the user can fix and then resume.
      if (this.#isInDoubt) this.#sharedPosition = position;
      throw new TypeError(
        `${this.settings.label}.reader gave the position ${inspect(position)} after ` +
          `${inspect(this.#position)}. Each item needs a position of its own, and read(after) ` +
          'must begin after it.',
      );
    }
    this.#previous = this.#position;
    this.#isInDoubt = true;
    return (this.#position = position);
  }

  /** @param failure of the reader that was open, which counts as the first attempt */
  #openAndTake(failure: { error: unknown } | undefined): Promise<IteratorResult<unknown>> {
    return this.run.retrying(this.settings.retry, async (attempt) => {
      if (failure && attempt === 1) throw failure.error;
      if (this.settings.reader.contentOf && this.#position !== undefined) {
        return (await this.#readUpToPosition()).next();
      }
      if (this.#isInDoubt) {
        const iterator = await this.#open(this.#previous);
        const again = await iterator.next();
        const isSame = !again.done && isSameValue(this.#positionOf(again.value), this.#position);
        if (isSame) return iterator.next();
        // The source has changed there, so the item tells us nothing.
        this.#isInDoubt = false;
      }
      return (await this.#open(this.#position)).next();
    });
  }

  /** In a file that was mended above the position, reading on would lose or repeat items. */
  async #readUpToPosition(): Promise<AsyncIterator<unknown>> {
    const { signal } = this.#context;
    const iterator: BufferingIterator<unknown> = await this.#open(undefined);
    const slice = new TimeSlice();
    let checksum: number | undefined;
    for (;;) {
      signal.throwIfAborted();
      if (slice.isUsedUp()) await slice.renew(signal);
      const next = iterator[TAKE_BUFFERED]?.() ?? (await iterator.next());
      if (next.done) break;
      checksum = this.#checksumWith(next.value, checksum);
      if (!isSameValue(this.#positionOf(next.value), this.#position)) continue;
      if ((this.#checksum ??= checksum) !== checksum) break;
      this.#isInDoubt = true;
      return iterator;
    }
    // A reader may answer the signal by returning.
    signal.throwIfAborted();
    throw new SourceChangedError(this.run.name, this.#position);
  }

  async #open(after: unknown): Promise<AsyncIterator<unknown>> {
    await this.close();
    const items = await this.settings.reader.read(after, this.#context);
    // Every answer is awaited, so a synchronous iterator serves as well.
    const iterator =
      Symbol.asyncIterator in items
        ? items[Symbol.asyncIterator]()
        : (items[Symbol.iterator]() as unknown as AsyncIterator<unknown>);
    this.#iterator = iterator;
    // While it was opening, the step may have ended and closed the one before.
    if (this.#context.signal.aborted) await this.close();
    this.#context.signal.throwIfAborted();
    return iterator;
  }
}
