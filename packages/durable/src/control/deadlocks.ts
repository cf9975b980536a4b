import { isDeepStrictEqual } from 'node:util';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { PollLoop } from 'nestjs-async/internal';
import { isAlive, type JobReader } from 'nestjs-async/internal/engine';
import type { Blockage, StoredJob } from 'nestjs-async/internal/engine';
import type { DurableMethods } from '../durable-methods.js';
import { JobDeadlockError } from '../errors.js';
import type { StoreLog } from '../store-log.js';
import { findStuck, needsOf, placesOf } from './blockages.js';

const CHECK_MILLIS = 500;
/** A wait that is younger is ordinary. */
const PATIENCE_MILLIS = 1_500;
/** What the other workers have said is a heartbeat or two old, so a deadlock must last this long. */
const CONFIRMATION_MILLIS = 3_000;
/** Failing the waits ends a deadlock. Health shows it for longer, so that a probe sees it. */
const SHOWN_MILLIS = 30_000;

/** A job of this process that awaits the end of another. */
export interface JobWait {
  /** The id of the job that waits. */
  readonly waiter: string;
  readonly since: number;
  /** Known once it has been read. */
  awaited?: Pick<StoredJob, 'queue' | 'name' | 'keys'>;
  fail(error: Error): void;
}

/** What the other workers are told, and the waits behind it. */
interface LocalBlockage extends Omit<Blockage, 'needs'> {
  readonly queue: string;
  readonly waits: readonly JobWait[];
}

export interface DeadlockParts {
  readonly runtime: AsyncRuntime;
  readonly reader: JobReader;
  readonly methods: DurableMethods;
  readonly log: StoreLog;
  readonly onTrouble: (error: unknown) => void;
  readonly workers: {
    /** The queues that have no free slot here, each with the ids of the jobs in its slots. */
    fullQueues(): Map<string, string[]>;
    isRunning(id: string): boolean;
    /** Tells the other workers. */
    describeBlocked(blocked: readonly Blockage[]): void;
  };
}

/** Finds jobs that hold every slot of a queue, or every place of a key, and await jobs that need one. */
export class Deadlocks {
  readonly #waits = new Map<string, Set<JobWait>>();
  /** The records of the jobs that wait, as far as they have been read. */
  readonly #waiters = new Map<string, StoredJob | undefined>();
  readonly #checks: PollLoop;
  readonly #lastSeenAt = new Map<string, number>();
  #suspectedAt = new Map<string, number>();
  #blocked: readonly Blockage[] = [];

  constructor(private readonly parts: DeadlockParts) {
    this.#checks = new PollLoop(CHECK_MILLIS, () => this.#check(), parts.onTrouble);
    this.#checks.unref();
  }

  /** The queues that were deadlocked a short while ago. */
  get recent(): string[] {
    const since = performance.now() - SHOWN_MILLIS;
    return [...this.#lastSeenAt].filter(([, at]) => at > since).map(([queue]) => queue);
  }

  /** @returns the function that marks its end */
  add(wait: JobWait): () => void {
    const { waiter } = wait;
    if (this.#waits.size === 0) this.#checks.start().catch(this.parts.onTrouble);
    const waits = this.#waits.get(waiter) ?? new Set();
    this.#waits.set(waiter, waits.add(wait));
    return () => {
      if (waits.delete(wait) && waits.size === 0) {
        this.#waits.delete(waiter);
        this.#waiters.delete(waiter);
      }
      if (this.#waits.size > 0) return;
      void this.#checks.stop();
      this.#describe([]);
      this.#suspectedAt.clear();
    };
  }

  async #check(): Promise<void> {
    await this.#readWaiters();
    const own = [...this.#blockedQueues(), ...this.#blockedKeys()];
    this.#describe(
      own.map(({ held, places, waits }) => {
        return { held, places, needs: needsOf(waits.map(({ awaited }) => awaited!)) };
      }),
    );

    const workers = own.length > 0 ? await this.parts.reader.workers() : [];
    const stuck = findStuck(workers.filter((each) => isAlive(each) && !each.isLeaving));
    const now = performance.now();
    const suspects = own.filter(({ held }) => stuck.has(held));
    this.#suspectedAt = new Map(
      suspects.map(({ held }) => [held, this.#suspectedAt.get(held) ?? now]),
    );
    const confirmed = suspects.filter(
      ({ held }) => now - this.#suspectedAt.get(held)! >= CONFIRMATION_MILLIS,
    );
    for (const blockage of new Map(confirmed.map((each) => [each.held, each])).values()) {
      this.#announce(blockage);
    }
    for (const blockage of confirmed) {
      for (const wait of blockage.waits) wait.fail(errorOf(blockage, wait));
    }
  }

  /** The waits of a job that are no longer ordinary. */
  #longWaitsOf(waiter: string): JobWait[] {
    const before = performance.now() - PATIENCE_MILLIS;
    const waits = [...(this.#waits.get(waiter) ?? [])];
    return waits.filter(({ since, awaited }) => awaited && since < before);
  }

  async #readWaiters(): Promise<void> {
    const ids = [...this.#waits.keys()].filter(
      (id) => !this.#waiters.has(id) && this.#longWaitsOf(id).length > 0,
    );
    if (ids.length === 0) return;
    const jobs = await this.parts.reader.get(ids);
    ids.forEach((id, index) => this.#waits.has(id) && this.#waiters.set(id, jobs[index]));
  }

  /** The queues of which each slot here has a job that waits. */
  *#blockedQueues(): Generator<LocalBlockage> {
    for (const [queue, ids] of this.parts.workers.fullQueues()) {
      const bySlot = ids.map((id) => this.#longWaitsOf(id));
      const isBlocked = ids.length > 0 && bySlot.every((waits) => waits.length > 0);
      if (isBlocked) yield { held: queue, queue, waits: bySlot.flat() };
    }
  }

  /** Each place of a key that a job here holds while it waits. */
  *#blockedKeys(): Generator<LocalBlockage> {
    for (const [id, job] of this.#waiters) {
      const waits = this.#longWaitsOf(id);
      // A wait that the job did not await can outlive it.
      if (!job || waits.length === 0 || !this.parts.workers.isRunning(id)) continue;
      const limit = this.parts.methods.find(job.name)?.method.concurrencyLimit;
      for (const [held, places] of placesOf(job, limit?.max)) {
        yield { held, places, queue: job.queue, waits };
      }
    }
  }

  #describe(blocked: readonly Blockage[]): void {
    if (isDeepStrictEqual(blocked, this.#blocked)) return;
    this.#blocked = blocked;
    this.parts.workers.describeBlocked(blocked);
  }

  #announce(blockage: LocalBlockage): void {
    const { held, queue, waits } = blockage;
    this.#suspectedAt.delete(held);
    this.#lastSeenAt.set(queue, performance.now());
    this.parts.log.warnOfDeadlock(errorOf(blockage, waits[0]!));
    this.parts.runtime.events.publish({ type: 'durable.deadlock', queue });
  }
}

function errorOf({ queue, places }: LocalBlockage, { awaited }: JobWait): Error {
  return new JobDeadlockError(queue, awaited!.name, places === undefined ? 'slots' : 'key');
}
