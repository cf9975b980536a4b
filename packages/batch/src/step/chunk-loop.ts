import { AsyncResource } from 'node:async_hooks';
import { logError, nextTurn, type RetryPolicy } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import { SkipLimitExceededError } from '../errors.js';
import { traceOutput } from '../postgres/source-row.js';
import type { Skip } from '../repository/step-store.js';
import { ChunkReader, type Chunk, type Entry } from './chunk-reader.js';
import type { ChunkSettings } from './chunk-settings.js';
import { TimeSlice } from './time-slice.js';
import type { Commit, StepRun } from './step-run.js';

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';
}

/** Takes a chunk step from its checkpoint to its end. */
export class ChunkLoop {
  /** Starts reading the next chunk once the writer is called. An earlier read would delay this one. */
  #onWriting: (() => void) | undefined;

  constructor(
    private readonly settings: ChunkSettings,
    private readonly run: StepRun,
  ) {}

  async toEnd(): Promise<void> {
    const { settings, run } = this;
    const reader = new ChunkReader(settings, run);
    let ahead: Promise<Chunk> | undefined;
    // Bound, so that it runs outside of the transaction. That never waits for it either, so one
    // connection is enough.
    const readAhead = AsyncResource.bind(() => void (ahead ??= reader.next()).catch(() => {}));
    await run.begin(() => reader.count());
    try {
      while (!run.isCompleted) {
        if (run.signal.aborted && !run.abandonment.aborted && !ahead) await reader.peek();
        const { entries, isLast } = await (ahead ?? reader.next());
        run.signal.throwIfAborted();
        ahead = undefined;
        this.#onWriting = settings.reader.readAhead && !isLast ? readAhead : undefined;
        await this.#process(entries);
        await this.#write(entries, isLast, settings.retry);
      }
    } catch (error) {
      // A read that is under way would keep the reader from closing.
      run.halt(error);
      await this.#recordWhatFollows(reader);
      throw error;
    } finally {
      await reader.close();
    }
  }

  /** Tells the next launch whether the item after the checkpoint has a position of its own. */
  async #recordWhatFollows(reader: ChunkReader): Promise<void> {
    const { run, settings } = this;
    try {
      if (reader.isCheckpointShared) await run.forbidResuming();
      else if (reader.isPastCheckpoint) await run.confirmCheckpoint();
    } catch (error) {
      // The next launch then finds out for itself.
      logError(`${settings.label} failed to mark its checkpoint`, error);
    }
  }

  async #process(entries: readonly Entry[]): Promise<void> {
    const { processor } = this.settings;
    if (!processor) return;
    const { abandonment } = this.run;
    const slice = new TimeSlice();
    for (const entry of entries) {
      if (entry.fate) continue;
      if (slice.isUsedUp()) await slice.renew(abandonment);
      const { item } = entry;
      try {
        // To await a plain value would cost more than most processors do.
        const output = processor(item);
        if (isThenable(output)) {
          entry.output = await output;
          abandonment.throwIfAborted();
        } else entry.output = output;
      } catch (error) {
        abandonment.throwIfAborted();
        await this.#recover(entry, error, () => processor(item));
        abandonment.throwIfAborted();
      }
      if (entry.output === null || entry.output === undefined) entry.fate ??= 'filtered';
      else traceOutput(item, entry.output);
    }
  }

  /** Retries, then skips. */
  async #recover(entry: Entry, firstError: unknown, processAgain: () => unknown): Promise<void> {
    try {
      entry.output = await this.run.retrying(this.settings.retry, (attempt) => {
        if (attempt === 1) throw firstError;
        return processAgain();
      });
    } catch (error) {
      if (!this.#isSkippable(error)) throw error;
      entry.fate = { phase: 'process', error };
    }
  }

  /**
   * If the write fails, its halves are written in turn until each bad item stands alone. Every part
   * commits its own last position, so a crash in between loses nothing and repeats nothing.
   */
  async #write(
    entries: readonly Entry[],
    isLast: boolean,
    retry: RetryPolicy | undefined,
  ): Promise<void> {
    // PGlite answers from microtasks, and would never let a request or a signal in.
    await nextTurn();
    const commit = this.#commitOf(entries);
    const failure = await this.run.commit({ ...commit, isLast, retry });
    if (!failure) return;
    const { error, isFromWork } = failure;
    if (!isFromWork || !this.#isSkippable(error)) throw error;

    const candidates = entries.flatMap(({ fate }, index) => (fate ? [] : [index]));
    if (candidates.length === 1) {
      // The halves are not retried for an error that may be skipped, so its last chance is here.
      if (retry !== this.settings.retry) return this.#write(entries, isLast, this.settings.retry);
      entries[candidates[0]!]!.fate = { phase: 'write', error };
      return this.#write(entries, isLast, retry);
    }
    const cut = candidates[Math.floor(candidates.length / 2) - 1]! + 1;
    await this.#write(entries.slice(0, cut), false, this.#retryWhileIsolating());
    this.run.signal.throwIfAborted();
    await this.#write(entries.slice(cut), isLast, this.#retryWhileIsolating());
  }

  #commitOf(entries: readonly Entry[]): Omit<Commit, 'isLast' | 'retry'> {
    const { writer, skip } = this.settings;
    const items: unknown[] = [];
    const skips: Skip[] = [];
    for (const { position, item, output, fate } of entries) {
      if (!fate) items.push(output);
      else if (fate !== 'filtered')
        skips.push({ ...fate, position, item: skip.keepItem ? item : undefined });
    }
    const oneTooMany = skips[Math.max(skip.limit - this.run.counts.skipped, 0)];
    if (oneTooMany) throw new SkipLimitExceededError(skip.limit, oneTooMany.error);
    const work = (tx: unknown): unknown => {
      // Each attempt gets an array of its own, which the writer may sort or empty.
      const writing = writer([...items], tx);
      this.#onWriting?.();
      return writing;
    };
    return {
      work: items.length > 0 ? work : undefined,
      position: entries.at(-1)?.position,
      previousPosition: entries.at(-2)?.position,
      written: items.length,
      filtered: entries.length - items.length - skips.length,
      skips,
    };
  }

  /** Backing off at every halving would make each bad item cost ten rounds of waiting. */
  #retryWhileIsolating(): RetryPolicy | undefined {
    const { retry } = this.settings;
    if (!retry) return undefined;
    return {
      maxAttempts: retry.maxAttempts,
      delayAfter: (attempt, error) =>
        this.#isSkippable(error) ? undefined : retry.delayAfter(attempt, error),
    };
  }

  /** A stop is never the fault of an item, even if `skip` covers every error. */
  #isSkippable(error: unknown): boolean {
    const { signal } = this.run;
    const isHalt = signal.aborted && causeChain(error).includes(signal.reason);
    return !isHalt && this.settings.skip.covers(error);
  }
}
