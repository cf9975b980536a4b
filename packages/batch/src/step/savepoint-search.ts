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

export function halvesOf<Item>(items: readonly Item[]): [Item[], Item[]] {
  const middle = Math.floor(items.length / 2);
  return [items.slice(0, middle), items.slice(middle)];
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
  const parts = halvesOf(items).filter((half) => half.length > 0);
  let kept = 0;
  while (parts.length > 0) {
    const part = parts.shift()!;
    const failure = await savepoint.attempt(() => write(part));
    if (failure && !isSkippable(failure.error)) throw failure.error;
    if (failure && part.length > 1) {
      parts.unshift(...halvesOf(part));
      continue;
    }
    if (failure) failures.set(part[0]!, failure.error);
    else kept++;
    const isFull = kept === MAX_KEPT_SAVEPOINTS || performance.now() > deadline;
    if (isFull || failures.size > maxFailures || signal.aborted) break;
  }
  return { failures, next: parts[0]?.[0] };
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
