import { inspect } from 'node:util';
import { halveRefused, hasMethods, nextTurn, type RetryPolicy } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import { codeOf } from 'nestjs-async/internal/sql';
import { SkipLimitExceededError } from '../errors.js';
import type { Skip } from '../repository/step-store.js';
import type { Entry } from './chunk-reader.js';
import type { ChunkSettings, WriteResult } from './chunk-settings.js';
import { writeAroundFailures } from './savepoint-search.js';
import type { SkipPolicy } from './skip-policy.js';
import type { Advance, StepRun } from './step-run.js';

const isToWrite = (entry: Entry): boolean => !entry.fate;

/** Bad data or a violated constraint. Prisma has its own codes, and Sequelize's error has a `parent`. */
function isDataError(error: unknown): boolean {
  return causeChain(error)
    .flatMap((link) => [link, (Object(link) as { parent?: unknown }).parent])
    .some((link) => /^(2[23]\w{3}|P20\d\d)$/.test(codeOf(link) ?? ''));
}

/** A database says what it has refused, but not which item that was. */
export function adviceOn(
  error: unknown,
  step: string,
  entries: readonly Entry[],
): string | undefined {
  if (entries.length === 0 || error instanceof SkipLimitExceededError || !isDataError(error))
    return undefined;
  const [first, last] = [entries[0]!, entries.at(-1)!].map(({ position }) => inspect(position));
  return (
    `The database has refused an item of the step '${step}', in the chunk of positions ${first} ` +
    `to ${last}. Mend it and launch the job again, or let the step's 'skip' cover this error, ` +
    "which finds the item. For a duplicate key, bulkWriter has 'onConflict'."
  );
}

/** Commits the chunks of one step, without the items that the writer refuses. */
export class ChunkWriter {
  /** Called whenever the user's writer has been. */
  onWriting: (() => void) | undefined;
  #canUseSavepoints = true;

  constructor(
    private readonly settings: ChunkSettings,
    private readonly run: StepRun,
    private readonly isSkippable: (error: unknown) => boolean,
  ) {}

  /**
   * If the write fails, the bad items are searched for by halves. Every commit stores its own last
   * position, so a crash in between loses nothing and repeats nothing.
   */
  async write(
    entries: readonly Entry[],
    isLast: boolean,
    retry: RetryPolicy | undefined,
  ): Promise<void> {
    if (await this.#commit(entries, isLast, retry)) return;
    const candidates = entries.filter(isToWrite);
    let done = 0;
    await halveRefused(candidates, async (part) => {
      if (done > 0) this.run.signal.throwIfAborted();
      // Filtered and unreadable entries go with the part that follows them, or else with the last.
      const isEnd = part.at(-1) === candidates.at(-1);
      const end = isEnd ? entries.length : entries.indexOf(part.at(-1)!) + 1;
      const own = entries.slice(done, end);
      const isCommitted = await this.#commit(own, isLast && isEnd, this.#retryWhileIsolating());
      if (isCommitted) done = end;
      return isCommitted;
    });
  }

  /** Gives `false` if the writer refuses the items, and each half needs a transaction of its own. */
  async #commit(
    entries: readonly Entry[],
    isLast: boolean,
    retry: RetryPolicy | undefined,
  ): Promise<boolean> {
    // PGlite answers from microtasks, and would never let a request or a signal in.
    await nextTurn();
    const advance = advanceOver(entries, isLast, this.settings.skip);
    await this.#checkSkipLimit(advance.skips);
    const candidates = entries.filter(isToWrite);
    const work = async (tx: unknown): Promise<Advance> => ({
      ...advance,
      ignored: await this.#callWriter(candidates, tx),
    });
    const failure = await this.run.commit(candidates.length > 0 ? work : advance, retry);
    if (!failure) return true;
    const { error, isFromWork } = failure;
    if (!isFromWork || !this.isSkippable(error)) throw error;

    if (candidates.length === 1) {
      // The halves are not retried for an error that may be skipped, so its last chance is here.
      if (retry !== this.settings.retry) return this.#commit(entries, isLast, this.settings.retry);
      candidates[0]!.fate = { phase: 'write', error };
      return this.#commit(entries, isLast, retry);
    }
    // A retry with savepoints writes the good items again, which only a database can take back.
    if (!this.#canUseSavepoints || (this.settings.retry && !isDataError(error))) return false;
    await this.#writeWithSavepoints(entries, isLast);
    return true;
  }

  /** Searches inside one transaction, or a few, where halving would take ten for each bad item. */
  async #writeWithSavepoints(entries: readonly Entry[], isLast: boolean): Promise<void> {
    const { run, settings, isSkippable } = this;
    const { retry, skip } = settings;
    let done = 0;
    let skips: readonly Skip[] = [];

    const work = async (tx: unknown, attempt: number): Promise<Advance> => {
      let ignored = 0;
      const { failures, next } = await writeAroundFailures(entries.filter(isToWrite), {
        write: async (part) => void (ignored += await this.#callWriter(part, tx)),
        isSkippable,
        maxFailures: skip.limit - run.counts.skipped,
        signal: run.signal,
      });
      // The bad items share their retries, whose backoff must not pass inside a transaction.
      for (const error of failures.values()) {
        if (retry?.delayAfter(attempt, error) !== undefined) throw error;
      }
      done = next ? entries.indexOf(next) : entries.length;
      const settled = entries.slice(0, done).map((entry): Entry => {
        if (!failures.has(entry)) return entry;
        return { ...entry, fate: { phase: 'write', error: failures.get(entry) } };
      });
      const advance = advanceOver(settled, isLast && !next, skip);
      ({ skips } = advance);
      if (this.#oneTooMany(skips)) throw new OverLimit();
      return { ...advance, ignored };
    };

    const failure = await run.commit(work, retry && retryExcept(retry, isOverLimit));
    if (failure) {
      await this.#checkSkipLimit(skips);
      if (!failure.isFromWork || !isSkippable(failure.error)) throw failure.error;
      // A deferred constraint fails only at the commit, and postgres.js commits after no error.
      this.#canUseSavepoints = false;
      return this.write(entries, isLast, this.#retryWhileIsolating());
    }
    if (done === entries.length) return;
    run.signal.throwIfAborted();
    await nextTurn();
    await this.#writeWithSavepoints(entries.slice(done), isLast);
  }

  /** @returns how many of the items the writer has ignored */
  async #callWriter(entries: readonly Entry[], tx: unknown): Promise<number> {
    // MikroORM would send the entities of a failed write again with each later one.
    if (hasMethods(tx, 'flush')) this.#canUseSavepoints = false;
    // Each attempt gets an array of its own, which the writer may sort or empty.
    const items = entries.map(({ output }) => output);
    const writing = this.settings.writer(items, tx);
    this.onWriting?.();
    const { ignored } = Object(await writing) as Partial<WriteResult>;
    return Number.isInteger(ignored) ? Math.min(Math.max(ignored!, 0), entries.length) : 0;
  }

  #oneTooMany(skips: readonly Skip[]): Skip | undefined {
    return skips[Math.max(this.settings.skip.limit - this.run.counts.skipped, 0)];
  }

  /** The chunk is not committed, so that its items can still be mended. Its bad ones are listed. */
  async #checkSkipLimit(skips: readonly Skip[]): Promise<void> {
    const oneTooMany = this.#oneTooMany(skips);
    if (!oneTooMany) return;
    await this.run.recordUncommitted(skips);
    const { error, position } = oneTooMany;
    throw new SkipLimitExceededError(this.settings.skip.limit, error, position);
  }

  /** Backing off at every halving would make each bad item cost ten rounds of waiting. */
  #retryWhileIsolating(): RetryPolicy | undefined {
    const { retry } = this.settings;
    return retry && retryExcept(retry, this.isSkippable);
  }
}

/** Rolls the transaction back. */
class OverLimit extends Error {}

const isOverLimit = (error: unknown): boolean => error instanceof OverLimit;

function retryExcept(retry: RetryPolicy, isExcepted: (error: unknown) => boolean): RetryPolicy {
  return {
    maxAttempts: retry.maxAttempts,
    delayAfter: (attempt, error) =>
      isExcepted(error) ? undefined : retry.delayAfter(attempt, error),
  };
}

function advanceOver(
  entries: readonly Entry[],
  isLast: boolean,
  { keepItem }: SkipPolicy,
): Advance & { skips: Skip[] } {
  const skips: Skip[] = [];
  let filtered = 0;
  for (const { position, item, fate } of entries) {
    if (fate === 'filtered') filtered++;
    else if (fate) skips.push({ ...fate, position, item: keepItem ? item : undefined });
  }
  const last = entries.at(-1);
  return {
    isLast,
    position: last?.position,
    checksum: last?.checksum,
    previousPosition: entries.at(-2)?.position,
    read: entries.length,
    filtered,
    skips,
  };
}
