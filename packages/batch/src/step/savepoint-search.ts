import { halveRefused } from 'nestjs-async/internal';
import { currentTransaction, trackTransaction } from 'nestjs-async/transactions';

/** With more than 64 in one transaction, PostgreSQL slows down for every other session. */
const MAX_KEPT_SAVEPOINTS = 60;
/** A transaction holds locks, and Prisma ends one after 5 s. */
const MAX_MILLIS = 2_000;

export interface Search<Item> {
  readonly write: (items: readonly Item[]) => Promise<void>;
  readonly isSkippable: (error: unknown) => boolean;
  /** The search ends early once it has found more bad items than this. */
  readonly maxFailures: number;
  readonly signal: AbortSignal;
}

export interface Findings<Item> {
  readonly failures: ReadonlyMap<Item, unknown>;
  /** The first item that is left for another transaction. */
  readonly next: Item | undefined;
}

/**
 * Writes the good ones among `items` in the current transaction. Each write gets a savepoint, and
 * one that fails is halved until each bad item stands alone.
 */
export async function writeAroundFailures<Item>(
  items: readonly Item[],
  { write, isSkippable, maxFailures, signal }: Search<Item>,
): Promise<Findings<Item>> {
  const savepoint = new Savepoint();
  const deadline = performance.now() + MAX_MILLIS;
  const failures = new Map<Item, unknown>();
  let kept = 0;
  let isOver = false;
  let next: Item | undefined;
  await halveRefused(items, async (part) => {
    if (isOver) {
      next ??= part[0];
      return true;
    }
    const failure = await savepoint.attempt(() => write(part));
    if (failure && !isSkippable(failure.error)) throw failure.error;
    if (failure && part.length > 1) return false;
    if (failure) failures.set(part[0]!, failure.error);
    else kept++;
    const isFull = kept === MAX_KEPT_SAVEPOINTS || performance.now() > deadline;
    isOver = isFull || failures.size > maxFailures || signal.aborted;
    return true;
  });
  return { failures, next };
}

class Savepoint {
  readonly #transaction = currentTransaction()!;
  /** A rollback leaves the savepoint in place, so the next attempt can use it. */
  #isSet = false;

  /** Gives the error of the work. It throws if the transaction itself is lost. */
  async attempt(work: () => Promise<void>): Promise<{ error: unknown } | undefined> {
    const { sql, handle } = this.#transaction;
    if (!this.#isSet) await sql!.query('SAVEPOINT nestjs_async_part');
    this.#isSet = true;
    const runAndRelease = async (run: (tx: unknown) => Promise<unknown>): Promise<void> => {
      await run(handle);
      await sql!.query('RELEASE SAVEPOINT nestjs_async_part');
      this.#isSet = false;
    };
    try {
      // Tracked, so that the events and durable jobs of a failed write are dropped with it.
      await trackTransaction(runAndRelease, work, { savepoint: true });
      return undefined;
    } catch (error) {
      await sql!.query('ROLLBACK TO SAVEPOINT nestjs_async_part').catch(() => {
        throw error;
      });
      return { error };
    }
  }
}
