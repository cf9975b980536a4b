import { inspect } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { RetryPolicy } from 'nestjs-async/internal';
import type { Database, Queryable } from 'nestjs-async/internal/sql';
import { currentTransaction, trackTransaction } from 'nestjs-async/transactions';
import type { BeginTransaction } from '../batch-options.js';
import { JobOwnershipLostError } from '../errors.js';
import type { StepCounts } from '../job/job-execution.js';
import { StepStore, type SkipRecord, type StepState } from '../repository/step-store.js';
import { decode, encode, SharedPosition } from '../repository/stored-value.js';
import { countsOf, millisLeftOf } from './progress.js';

/** What a step needs of its execution. */
export interface StepHost {
  readonly job: string;
  readonly executionId: string;
  readonly runtime: AsyncRuntime;
  readonly database: Database;
  readonly begin: BeginTransaction;
  /** Aborted when the execution is to begin nothing more. */
  readonly halt: AbortController;
  /** Aborted when even the current chunk is not to be finished. */
  readonly abandonment: AbortSignal;
  stop(): void;
}

/** What one transaction does, and how it moves the step on. */
export interface Commit {
  readonly work?: (tx: unknown) => unknown;
  readonly retry: RetryPolicy | undefined;
  /** `undefined` leaves it where it is. */
  readonly position?: unknown;
  readonly written?: number;
  readonly filtered?: number;
  readonly skips?: readonly (Omit<SkipRecord, 'position'> & { readonly position: unknown })[];
  readonly isLast: boolean;
}

export interface CommitFailure {
  readonly error: unknown;
  /** `false` if the connection or our own statements failed, for which no item is to blame. */
  readonly isFromWork: boolean;
}

/** One step within one execution. It commits work together with the checkpoint that records it. */
export class StepRun {
  readonly #host: StepHost;
  readonly #store: StepStore;
  #state: StepState;
  #start: { time: number; read: number; total: number | undefined } | undefined;

  constructor(
    host: StepHost,
    readonly name: string,
    state: StepState,
  ) {
    this.#host = host;
    this.#store = new StepStore(host.executionId, name);
    this.#state = state;
  }

  get database(): Queryable {
    return this.#host.database;
  }

  get signal(): AbortSignal {
    return this.#host.halt.signal;
  }

  get abandonment(): AbortSignal {
    return this.#host.abandonment;
  }

  get isCompleted(): boolean {
    return this.#state.isCompleted;
  }

  get isReached(): boolean {
    return this.#start !== undefined || this.#state.commits > 0;
  }

  get counts(): StepCounts {
    return countsOf(this.#state);
  }

  get position(): unknown {
    const { position } = this.#state;
    if (position === null) return undefined;
    const value = decode(position);
    if (!(value instanceof SharedPosition)) return value;
    throw new Error(
      `The step '${this.name}' cannot resume without losing items: several share the position ` +
        `${inspect(value.position)} of its checkpoint. Give each item a position of its own, ` +
        'and run the job as a new instance.',
    );
  }

  /** @param countRest how many items are still to be read, if that is known */
  async begin(countRest?: () => Promise<number | undefined>): Promise<void> {
    const { read } = this.counts;
    this.#start = { time: performance.now(), read, total: undefined };
    const rest = await countRest?.();
    if (rest !== undefined) this.#start.total = read + rest;
    await this.#store.markRunning(this.database, this.#start.total);
  }

  /** Aborts `signal`: nothing more is to begin. */
  halt(reason: unknown): void {
    this.#host.halt.abort(reason);
  }

  /** A halt cuts the attempts short, and then it is the halt that is thrown. */
  async retrying<Result>(
    policy: RetryPolicy | undefined,
    attempt: (attempt: number) => Result | PromiseLike<Result>,
  ): Promise<Result> {
    if (!policy) return attempt(1);
    const { runtime, job } = this.#host;
    try {
      return await runtime.retrier.run(`${job}.${this.name}`, policy, attempt, this.signal);
    } catch (error) {
      this.signal.throwIfAborted();
      throw error;
    }
  }

  /** Makes each attempt in a transaction of its own. */
  async commit(commit: Commit): Promise<CommitFailure | undefined> {
    const { work, written = 0, filtered = 0, isLast } = commit;
    const skips = (commit.skips ?? []).map((skip) => ({
      ...skip,
      position: this.#encode(skip.position),
    }));
    const last = this.#state;
    const next: StepState = {
      isCompleted: isLast,
      position: this.#encode(commit.position) ?? last.position,
      commits: last.commits + 1,
      written: last.written + written,
      filtered: last.filtered + filtered,
      skipped: last.skipped + skips.length,
    };

    let isFromWork = false;
    let mayHaveCommitted = false;
    const inTransaction = async (tx: unknown): Promise<void> => {
      const sql = this.#sqlOfTransaction();
      const commits = await this.#store.enter(sql);
      // The last attempt did commit; only the answer was lost.
      if (mayHaveCommitted && commits === next.commits) return;
      if (commits !== last.commits) throw this.#loseOwnership();

      isFromWork = true;
      await work?.(tx);
      isFromWork = false;

      if (skips.length > 0) await this.#store.recordSkips(sql, skips);
      const saved = await this.#store.checkpoint(sql, next, this.#rateAt(next));
      if (!saved) throw this.#loseOwnership();
      if (saved.isStopRequested) this.#host.stop();
      // What can still fail is a deferred constraint or a before-commit listener.
      isFromWork = mayHaveCommitted = true;
    };

    try {
      await this.retrying(commit.retry, () => {
        isFromWork = false;
        return trackTransaction(this.#host.begin, inTransaction);
      });
    } catch (error) {
      return { error, isFromWork: isFromWork && work !== undefined };
    }
    this.#state = next;
    this.#publish(countsOf({ written, filtered, skipped: skips.length }));
    return undefined;
  }

  #sqlOfTransaction(): Queryable {
    const sql = currentTransaction()?.sql;
    if (sql) return sql;
    throw new AsyncConfigurationError(
      'BatchModule.transaction must hand its callback a PostgreSQL transaction of pg, PGlite, ' +
        'TypeORM, Prisma or Drizzle, as in (run) => dataSource.transaction(run).',
    );
  }

  #loseOwnership(): Error {
    const error = new JobOwnershipLostError(this.#host.executionId);
    this.halt(error);
    return error;
  }

  #encode(position: unknown): string | null {
    if (position === undefined) return null;
    return encode(position, `A position of the step '${this.name}'`);
  }

  #rateAt(state: StepState): number {
    const { time, read } = this.#start!;
    return ((countsOf(state).read - read) * 1000) / Math.max(performance.now() - time, 1);
  }

  #publish(chunk: StepCounts): void {
    const { runtime, job, executionId } = this.#host;
    if (chunk.read === 0 || !runtime.events.isObserved) return;
    const { total } = this.#start!;
    const progress = { ...this.counts, total, itemsPerSecond: this.#rateAt(this.#state) };
    runtime.events.publish({
      type: 'batch.progress',
      job,
      executionId,
      step: this.name,
      chunk,
      ...progress,
      millisLeft: millisLeftOf(progress),
    });
  }
}
