import { isDeepStrictEqual } from 'node:util';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { PollLoop } from 'nestjs-async/internal';
import { isAlive, type JobReader } from 'nestjs-async/internal/engine';
import type { Blockage, StoredJob } from 'nestjs-async/internal/engine';
import type { DurableMethods } from '../durable-methods.js';
import { JobDeadlockError } from '../errors.js';
import type { StoreLog } from '../store-log.js';
import { findDeadlocked, labelOf, needsOf, placesOf } from './blockages.js';

const CHECK_MILLIS = 500;
/** A wait that is younger is ordinary. */
const PATIENCE_MILLIS = 1_500;
/** What the other workers have said is a heartbeat or two old, so a deadlock must last this long. */
const CONFIRMATION_MILLIS = 3_000;
/** Failing the waits ends a deadlock. Health shows it for longer, so that a probe sees it. */
const SHOWN_MILLIS = 30_000;

/** A wait in this process for the end of a job. */
export interface JobWait {
  /** The jobs that cannot go on because of it. That can change while it lasts. */
  blockedJobs(): readonly { readonly id: string }[];
  readonly since: number;
  /** Known once it has been read. */
  awaited?: StoredJob;
  fail(error: Error): void;
}

/** What the other workers are told, and the waits behind it. */
interface LocalBlockage {
  readonly blockage: Blockage;
  readonly queue: string;
  readonly waits: readonly JobWait[];
}

type WaitsByJob = ReadonlyMap<string, readonly JobWait[]>;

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

/** Finds jobs that await each other, or that hold the slots or keys which the jobs that they await need. */
export class Deadlocks {
  readonly #waits = new Set<JobWait>();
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
    if (this.#waits.size === 0) this.#checks.start().catch(this.parts.onTrouble);
    this.#waits.add(wait);
    return () => {
      this.#waits.delete(wait);
      if (this.#waits.size > 0) return;
      void this.#checks.stop();
      this.#describe([]);
      this.#suspectedAt.clear();
      this.#waiters.clear();
    };
  }

  async #check(): Promise<void> {
    await this.#readWaiters();
    const waitsByJob = this.#longWaits();
    const own = [...this.#blockedQueues(waitsByJob), ...this.#blockedJobs(waitsByJob)];
    this.#describe(own.map(({ blockage }) => blockage));

    const workers = own.length > 0 ? await this.parts.reader.workers() : [];
    const deadlocked = findDeadlocked(workers.filter((each) => isAlive(each) && !each.isLeaving));
    const now = performance.now();
    // Another worker's blockage of the same queue or key may be stuck while ours is not.
    const suspects = own.filter(({ blockage }) =>
      deadlocked.some((each) => each.held === blockage.held && isDeepStrictEqual(each, blockage)),
    );
    const labels = suspects.map(({ blockage }) => labelOf(blockage));
    this.#suspectedAt = new Map(
      labels.map((label) => [label, this.#suspectedAt.get(label) ?? now]),
    );
    const confirmed = suspects.filter(
      ({ blockage }) => now - this.#suspectedAt.get(labelOf(blockage))! >= CONFIRMATION_MILLIS,
    );
    const announced = new Set<string>();
    for (const each of confirmed) {
      if (!announced.has(each.queue)) this.#announce(each);
      announced.add(each.queue);
      this.#suspectedAt.delete(labelOf(each.blockage));
      for (const wait of each.waits) wait.fail(errorOf(each, wait));
    }
  }

  /** The waits of each job that has only such as are no longer ordinary. */
  #longWaits(): WaitsByJob {
    const byJob = new Map<string, JobWait[]>();
    for (const wait of this.#waits) {
      for (const { id } of wait.blockedJobs()) {
        if (!byJob.has(id)) byJob.set(id, []);
        byJob.get(id)!.push(wait);
      }
    }
    const before = performance.now() - PATIENCE_MILLIS;
    const isLong = ({ since, awaited }: JobWait): boolean => !!awaited && since < before;
    return new Map([...byJob].filter(([, waits]) => waits.every(isLong)));
  }

  async #readWaiters(): Promise<void> {
    const waitsByJob = this.#longWaits();
    for (const id of this.#waiters.keys()) if (!waitsByJob.has(id)) this.#waiters.delete(id);
    const ids = [...waitsByJob.keys()].filter((id) => !this.#waiters.has(id));
    if (ids.length === 0) return;
    const jobs = await this.parts.reader.get(ids);
    ids.forEach((id, index) => this.#waiters.set(id, jobs[index]));
  }

  /** The queues of which each slot here has a job that waits. */
  *#blockedQueues(waitsByJob: WaitsByJob): Generator<LocalBlockage> {
    for (const [queue, ids] of this.parts.workers.fullQueues()) {
      if (ids.length === 0 || !ids.every((id) => waitsByJob.has(id))) continue;
      const waits = ids.flatMap((id) => waitsByJob.get(id)!);
      const needs = needsOf(waits.map(({ awaited }) => awaited!));
      yield { blockage: { type: 'slots', held: queue, needs }, queue, waits };
    }
  }

  /** Each job here that waits, after each place of a key that it holds meanwhile. */
  *#blockedJobs(waitsByJob: WaitsByJob): Generator<LocalBlockage> {
    for (const [id, waits] of waitsByJob) {
      const job = this.#waiters.get(id);
      if (!job || !this.parts.workers.isRunning(id)) continue;
      const { queue, name } = job;
      const needs = needsOf(waits.map(({ awaited }) => awaited!));
      const limit = this.parts.methods.find(name)?.method.concurrencyLimit;
      for (const [held, places] of placesOf(job, limit?.max)) {
        yield { blockage: { type: 'key', held, places, needs }, queue, waits };
      }
      yield { blockage: { type: 'job', held: id, needs }, queue, waits };
    }
  }

  #describe(blocked: readonly Blockage[]): void {
    if (isDeepStrictEqual(blocked, this.#blocked)) return;
    this.#blocked = blocked;
    this.parts.workers.describeBlocked(blocked);
  }

  #announce(blockage: LocalBlockage): void {
    const { queue, waits } = blockage;
    this.#lastSeenAt.set(queue, performance.now());
    this.parts.log.warnOfDeadlock(errorOf(blockage, waits[0]!));
    this.parts.runtime.events.publish({ type: 'durable.deadlock', queue });
  }
}

function errorOf({ queue, blockage }: LocalBlockage, { awaited }: JobWait): Error {
  return new JobDeadlockError(queue, awaited!.name, blockage.type);
}
