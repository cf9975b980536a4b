import { inspect } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { LeaseLostError, logError, retryOutages, type RetryPolicy } from 'nestjs-async/internal';
import { decodeCanonical, encodeCanonical, SharedPosition } from 'nestjs-async/internal/codec';
import { isOutage, type Queryable } from 'nestjs-async/internal/sql';
import type { BeginTransaction } from '../batch-options.js';
import type { StepCounts } from '../job/job-execution.js';
import type { Repository } from '../repository/schema.js';
import { StepStore, type Skip, type StepState, type Tallies } from '../repository/step-store.js';
import { countsOf, millisLeftOf } from './progress.js';
import { StepTransaction } from './step-transaction.js';

/** What a step needs of its execution. */
export interface StepHost {
  readonly job: string;
  readonly executionId: string;
  readonly runtime: AsyncRuntime;
  readonly repository: Repository;
  readonly begin: BeginTransaction | undefined;
  /** Aborted when the execution is to begin nothing more. */
  readonly halt: AbortController;
  /** Aborted when even the current chunk is not to be finished. */
  readonly abandonment: AbortSignal;
  onStopRequested(): void;
}

/** How one commit moves the step on. */
export interface Advance {
  readonly isLast: boolean;
  /** `undefined` leaves it where it is. */
  readonly position?: unknown;
  readonly checksum?: number;
  /** Of the item before the one at `position`. Default: that of the last commit. */
  readonly previousPosition?: unknown;
  /** Those that are not filtered, ignored or skipped are written. */
  readonly read?: number;
  readonly filtered?: number;
  readonly ignored?: number;
  readonly skips?: readonly Skip[];
}

/** The user's part of one attempt at a commit. */
type Work = (tx: unknown, attempt: number) => Promise<Advance>;

export interface CommitFailure {
  readonly error: unknown;
  /** `false` if the connection or our own statements failed, for which no item is to blame. */
  readonly isFromWork: boolean;
}

function talliesOf({ read = 0, filtered = 0, ignored = 0, skips = [] }: Advance): Tallies {
  const skipped = skips.length;
  return { written: read - filtered - ignored - skipped, filtered, ignored, skipped };
}

/** One step within one execution. It commits work together with the checkpoint that records it. */
export class StepRun {
  /** About the error that has failed the step. It is kept apart, since programs match on that error. */
  advice: string | undefined;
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
    this.#store = new StepStore(host.repository, host.executionId, name);
    this.#state = state;
  }

  get database(): Queryable {
    return this.#host.repository.database.user;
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
    const value = decodeCanonical(position);
    if (!(value instanceof SharedPosition)) return value;
    throw new Error(
      `The step '${this.name}' cannot resume without losing items: several share the position ` +
        `${inspect(value.position)} of its checkpoint. Give each item a position of its own, ` +
        'and run the job as a new instance.',
    );
  }

  /** The position before the checkpoint's, in a list, unless the item after it has been seen. */
  get previousPosition(): [unknown?] | undefined {
    const { previousPosition } = this.#state;
    return previousPosition === null
      ? undefined
      : (decodeCanonical(previousPosition) as [unknown?]);
  }

  /** Of the items up to the checkpoint, if the reader gave their content. */
  get checksum(): number | undefined {
    return this.#state.checksum ?? undefined;
  }

  /** @param countRest how many items are still to be read, if that is known */
  async begin(countRest?: () => Promise<number | undefined>): Promise<void> {
    const { read } = this.counts;
    this.#start = { time: performance.now(), read, total: undefined };
    const rest = await countRest?.();
    if (rest !== undefined) this.#start.total = read + rest;
    const { total } = this.#start;
    await retryOutages(() => this.#store.markRunning(total), isOutage);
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
  async commit(
    given: Work | Advance,
    retry: RetryPolicy | undefined,
  ): Promise<CommitFailure | undefined> {
    const { repository, begin } = this.#host;
    const store = this.#store;
    let advance = given as Advance;
    let next!: StepState;
    let attempt = 0;
    const work =
      typeof given === 'function'
        ? async (tx: unknown): Promise<unknown> => (advance = await given(tx, attempt))
        : undefined;
    const save = async (sql: Queryable): Promise<boolean> => {
      next = this.#stateAfter(advance);
      if (advance.skips?.length) await store.recordSkips(sql, advance.skips, true);
      const saved = await store.checkpoint(sql, next, this.#rateAt(next));
      if (saved?.isStopRequested) this.#host.onStopRequested();
      return saved !== undefined;
    };
    const { database } = repository;
    const signal = this.abandonment;
    const commits = this.#state.commits + 1;
    const parts = { database, begin, store, signal, commits, work, save };
    const transaction = new StepTransaction(parts);

    let isOwner: boolean;
    try {
      isOwner = await this.retrying(retry, (number) => {
        attempt = number;
        return transaction.attempt();
      });
    } catch (error) {
      return { error, isFromWork: transaction.isWorkToBlame };
    }
    if (!isOwner) return { error: await this.#whyNotOwner(), isFromWork: false };
    this.#state = next;
    this.#publish(countsOf(talliesOf(advance)));
    return undefined;
  }

  /** Lists the bad items of a chunk that fails. That failure matters more than one in here. */
  async recordUncommitted(skips: readonly Skip[]): Promise<void> {
    await this.#store
      .recordSkips(this.#host.repository.database, skips, false)
      .catch((error) => logError(`The step '${this.name}' failed to list its bad items`, error));
  }

  /** The item after the checkpoint has another position, so a restart can begin right there. */
  async confirmCheckpoint(): Promise<void> {
    if (this.#state.previousPosition !== null) await this.#store.confirm(this.#state.commits);
  }

  /** The item after the checkpoint has the same position, so a restart would pass over it. */
  forbidResuming(): Promise<void> {
    const position = this.#encode(new SharedPosition(this.position));
    return this.#store.replacePosition(this.#state.commits, position);
  }

  #stateAfter(advance: Advance): StepState {
    const { position, checksum = null } = advance;
    const { written, filtered, ignored, skipped } = talliesOf(advance);
    const last = this.#state;
    const hasMoved = position !== undefined;
    const previous = advance.previousPosition ?? this.position;
    return {
      isCompleted: advance.isLast,
      position: hasMoved ? this.#encode(position) : last.position,
      previousPosition: hasMoved ? this.#encode(previous === undefined ? [] : [previous]) : null,
      checksum: hasMoved ? checksum : last.checksum,
      commits: last.commits + 1,
      written: last.written + written,
      filtered: last.filtered + filtered,
      ignored: last.ignored + ignored,
      skipped: last.skipped + skipped,
    };
  }

  async #whyNotOwner(): Promise<Error> {
    const { job, begin } = this.#host;
    if (!begin || !(await this.#store.isOwnedAt(this.#state.commits)))
      return new LeaseLostError(job);
    return new AsyncConfigurationError(
      'BatchModule.transaction must be on the same database as BatchModule.database.',
    );
  }

  #encode(position: unknown): string {
    return encodeCanonical(position, `A position of the step '${this.name}'`);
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
