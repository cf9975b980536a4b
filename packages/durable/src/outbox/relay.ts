import { Batcher, coalesce, endsWithin, PollLoop } from 'nestjs-async/internal';
import { isControl, isStoreFull, type Command } from 'nestjs-async/internal/engine';
import { currentTransaction, type Transaction } from 'nestjs-async/transactions';
import type { OutboxTable } from './outbox.js';
import type { TakenRow } from './rows.js';

const LARGEST_TAKE = 1_000;
/** The table's server ends a relay that is idle for some seconds, and a control can take a while. */
const TAKE_MILLIS = 1_000;
const POLL_INTERVAL = 1_000;
const SHORTEST_POSTPONEMENT = 1_000;
const LONGEST_POSTPONEMENT = 60_000;
const MAX_REMEMBERED = 10_000;
/** A pass that takes longer has a backlog, and it is then worth asking what that is about. */
const SHORT_PASS_MILLIS = 25;
/** The search reads each row once for each subject. */
const MAX_SUBJECTS = 100;

/**
 * The ids, keys or labels of the jobs that some work is about. The rows of other jobs cannot change
 * what it does. With `undefined`, any row can.
 */
export type Subjects = readonly string[] | undefined;

export interface CatchUpOptions {
  /** Work that adds jobs must not overtake the rows of its subjects that a full engine refuses. */
  readonly addsJobs?: boolean;
  /** More subjects, which take a read to find: the keys of stored jobs. It is asked only in a backlog. */
  readonly findKeys?: () => Promise<Subjects>;
}

export interface Destination {
  /** May get a command again after a failure, and must then not apply it twice. */
  deliver(commands: readonly Command[]): Promise<unknown>;
  /** False only for an error that comes from the commands themselves. */
  isOutage(error: unknown): boolean;
  /** Called once for a row that cannot be delivered. It stays, and is tried again. */
  onStuck(row: TakenRow, error: unknown): void;
  /** A pass in the background has failed. */
  onTrouble(error: unknown): void;
}

/** Writes a transaction's commands to an outbox table, and after the commit moves them to an engine. */
export class Relay {
  readonly #passes = coalesce(() => this.#pass());
  readonly #polls: PollLoop;
  readonly #deliveries: Batcher<Command>;
  readonly #reported = new Set<string>();
  /** What has made the last pass fail. */
  #failing: 'table' | 'destination' | undefined;
  #hasNewRows = false;
  #isPolling = false;
  #isStopped = false;

  constructor(
    readonly table: OutboxTable,
    private readonly destination: Destination,
  ) {
    const onTrouble = (error: unknown): void => destination.onTrouble(error);
    this.#polls = new PollLoop(POLL_INTERVAL, () => this.flush(), onTrouble);
    this.#polls.unref();
    this.#deliveries = new Batcher({
      write: async (commands) => void (await destination.deliver(commands)),
      isOutage: (error) => destination.isOutage(error),
    });
  }

  /** See `TransactionTarget.write`. */
  write(transaction: Transaction, commands: readonly Command[]): Promise<boolean> {
    transaction.afterCompletion((outcome) => {
      if (outcome !== 'committed') return;
      this.wake();
      // The next transaction would shut the relay out, and its controls must find these jobs.
      const mustWait = this.table.isExclusive && !this.#failing;
      return (
        mustWait &&
        endsWithin(
          TAKE_MILLIS,
          this.flush().catch(() => {}),
        )
      );
    });
    return this.table.write(transaction, commands);
  }

  /** Resolves when every row that was committed before the call is delivered or postponed. */
  flush(): Promise<void> {
    return this.#isStopped ? Promise.resolve() : this.#passes.add();
  }

  /**
   * As `flush`, but it need not wait for the jobs of other subjects. While the table's database is
   * down it gives false, and at once from the second time on. It also gives false if the engine is
   * full, so that operators can act.
   */
  async catchUp(
    subjects?: Subjects,
    { addsJobs, findKeys }: CatchUpOptions = {},
  ): Promise<boolean> {
    const isTableDown = (): boolean => this.#failing === 'table';
    if (isTableDown() || (this.table.isExclusive && currentTransaction()?.isOpen)) return false;
    try {
      await this.#flushFor(subjects, findKeys);
      return true;
    } catch (error) {
      if (!isTableDown() && !isStoreFull(error)) throw error;
      if (!isTableDown() && addsJobs && (await this.#isConcerned(subjects, findKeys))) throw error;
      this.startPolling();
      return false;
    }
  }

  /** After a commit. While the destination is down, its rows are left to the next poll. */
  wake(): void {
    this.#hasNewRows = true;
    if (this.#failing === 'table') this.#failing = undefined;
    if (!this.#isPolling) this.startPolling();
    else if (!this.#failing) this.#polls.pollIn(0);
  }

  /** Finds the rows of a process that died between its commit and its pass. */
  startPolling(): void {
    if (this.#isPolling || this.#isStopped) return;
    this.#isPolling = true;
    this.#polls.start().catch((error: unknown) => this.destination.onTrouble(error));
  }

  /** What this process has just committed gets one more take. The rest stay for the next relay. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    await this.#polls.stop();
    await this.#passes.idle();
    if (!this.#hasNewRows || this.#failing) return;
    await this.#passes.add().catch((error: unknown) => this.destination.onTrouble(error));
  }

  async #flushFor(subjects: Subjects, findKeys: CatchUpOptions['findKeys']): Promise<void> {
    const flushed = this.flush();
    if (!subjects || subjects.length > MAX_SUBJECTS) return flushed;
    if (await endsWithin(SHORT_PASS_MILLIS, flushed)) return;
    const isConcerned = this.#isConcerned(subjects, findKeys).catch(() => true);
    await Promise.race([flushed, isConcerned.then((mustWait) => (mustWait ? flushed : undefined))]);
  }

  async #isConcerned(subjects: Subjects, findKeys: CatchUpOptions['findKeys']): Promise<boolean> {
    if (!subjects || subjects.length > MAX_SUBJECTS) return true;
    if (await this.table.mentions(subjects)) return true;
    // Only now is each of the jobs sure to be in the engine.
    const keys = findKeys ? await findKeys() : [];
    if (!keys || keys.length > MAX_SUBJECTS) return true;
    return keys.length > 0 && this.table.mentions(keys);
  }

  async #pass(): Promise<void> {
    const startedAt = performance.now();
    this.#hasNewRows = false;
    do {
      const elapsed = performance.now() - startedAt;
      const newest = await this.#takeOnce();
      if (!newest) return;
      // Under steady load the table is never empty. A row from after the start ends this pass.
      if (newest.waited < elapsed) return this.#polls.pollIn(0);
    } while (!this.#isStopped);
  }

  /** Gives the last row that it has delivered or postponed. */
  async #takeOnce(): Promise<TakenRow | undefined> {
    const refused = new Map<TakenRow, unknown>();
    let culprit: 'table' | 'destination' = 'table';
    let handled: readonly TakenRow[] = [];
    try {
      await this.table.take(LARGEST_TAKE, async (rows) => {
        culprit = 'destination';
        handled = await this.#deliver(rows, refused);
        culprit = 'table';
        return handled.filter((row) => !refused.has(row));
      });
      for (const [row, error] of refused) await this.#setAside(row, error);
    } catch (error) {
      this.#failing = culprit;
      throw error;
    }
    this.#failing = undefined;
    return handled.at(-1);
  }

  /** Gives the rows that it had time for. It rejects only for an outage. */
  async #deliver(rows: readonly TakenRow[], refused: Map<TakenRow, unknown>): Promise<TakenRow[]> {
    const deliverOne = async (row: TakenRow): Promise<void> => {
      if (!row.command) return void refused.set(row, new Error('The row does not hold a job.'));
      await this.#deliveries.add(row.command).catch((error: unknown) => {
        if (this.destination.isOutage(error)) throw error;
        refused.set(row, error);
      });
    };
    const deadline = performance.now() + TAKE_MILLIS;
    const handled: TakenRow[] = [];
    for (const step of stepsOf(rows)) {
      await Promise.all(step.map(deliverOne));
      handled.push(...step);
      if (performance.now() > deadline) break;
    }
    return handled;
  }

  async #setAside(row: TakenRow, error: unknown): Promise<void> {
    if (!this.#reported.has(row.seq)) {
      if (this.#reported.size >= MAX_REMEMBERED) this.#reported.clear();
      this.#reported.add(row.seq);
      this.destination.onStuck(row, error);
    }
    // Waiting as long again as it has so far doubles the pause each time.
    const delay = Math.max(row.waited, SHORTEST_POSTPONEMENT);
    await this.table.postpone(row, Math.min(delay, LONGEST_POSTPONEMENT));
  }
}

/** Each control by itself, and the jobs between them together. */
function* stepsOf(rows: readonly TakenRow[]): Generator<TakenRow[]> {
  let jobs: TakenRow[] = [];
  for (const row of rows) {
    if (row.command && isControl(row.command)) {
      if (jobs.length > 0) yield jobs;
      jobs = [];
      yield [row];
    } else jobs.push(row);
  }
  if (jobs.length > 0) yield jobs;
}
