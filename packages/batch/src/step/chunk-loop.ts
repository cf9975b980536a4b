import { AsyncResource } from 'node:async_hooks';
import { logError } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import { traceOutput } from '../postgres/source-row.js';
import { ChunkReader, type Chunk, type Entry } from './chunk-reader.js';
import type { ChunkSettings } from './chunk-settings.js';
import { adviceOn, ChunkWriter } from './chunk-writer.js';
import { TimeSlice } from './time-slice.js';
import type { StepRun } from './step-run.js';

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';
}

/** Takes a chunk step from its checkpoint to its end. */
export class ChunkLoop {
  constructor(
    private readonly settings: ChunkSettings,
    private readonly run: StepRun,
  ) {}

  async toEnd(): Promise<void> {
    const { settings, run } = this;
    const reader = new ChunkReader(settings, run);
    const writer = new ChunkWriter(settings, run, (error) => this.#isSkippable(error));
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
        // An earlier read of the next chunk would delay the write of this one.
        writer.onWriting = settings.reader.readAhead && !isLast ? readAhead : undefined;
        await this.#process(entries);
        await writer.write(entries, isLast, settings.retry).catch((error: unknown) => {
          run.advice = adviceOn(error, run.name, entries);
          throw error;
        });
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

  /** A stop is never the fault of an item, even if `skip` covers every error. */
  #isSkippable(error: unknown): boolean {
    const { signal } = this.run;
    const isHalt = signal.aborted && causeChain(error).includes(signal.reason);
    return !isHalt && this.settings.skip.covers(error);
  }
}
