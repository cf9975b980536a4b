import { isDeepStrictEqual } from 'node:util';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { PollLoop } from 'nestjs-async/internal';
import { isAlive, type JobReader } from 'nestjs-async/internal/engine';
import type { StoredJob, WorkerInfo } from 'nestjs-async/internal/engine';
import { JobDeadlockError } from '../errors.js';
import type { StoreLog } from '../store-log.js';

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
  awaited?: Pick<StoredJob, 'queue' | 'name'>;
  fail(error: Error): void;
}

type Blocked = NonNullable<WorkerInfo['blocked']>;

export interface DeadlockParts {
  readonly runtime: AsyncRuntime;
  readonly reader: JobReader;
  readonly log: StoreLog;
  readonly onTrouble: (error: unknown) => void;
  readonly workers: {
    /** The queues that have no free slot here, each with the ids of the jobs in its slots. */
    fullQueues(): Map<string, string[]>;
    /** Tells the other workers. */
    describeBlocked(blocked: Blocked): void;
  };
}

/** Finds queues whose every slot, in every worker, has a job that waits for a job of such a queue. */
export class Deadlocks {
  readonly #waits = new Map<string, Set<JobWait>>();
  readonly #checks: PollLoop;
  readonly #lastSeenAt = new Map<string, number>();
  #suspectedAt = new Map<string, number>();
  #blocked: Blocked = {};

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
      if (waits.delete(wait) && waits.size === 0) this.#waits.delete(waiter);
      if (this.#waits.size > 0) return;
      void this.#checks.stop();
      this.#describe({});
      this.#suspectedAt.clear();
    };
  }

  async #check(): Promise<void> {
    const own = this.#blockedQueues();
    const awaitedBy = (waits: JobWait[]): string[] =>
      [...new Set(waits.map(({ awaited }) => awaited!.queue))].sort();
    this.#describe(
      Object.fromEntries(Array.from(own, ([name, waits]) => [name, awaitedBy(waits)])),
    );

    const workers = own.size > 0 ? await this.parts.reader.workers() : [];
    const stuck = stuckQueues(workers.filter((each) => isAlive(each) && !each.isLeaving));
    const now = performance.now();
    const suspects = [...own.keys()].filter((queue) => stuck.has(queue));
    this.#suspectedAt = new Map(suspects.map((name) => [name, this.#suspectedAt.get(name) ?? now]));
    for (const [queue, since] of this.#suspectedAt) {
      if (now - since >= CONFIRMATION_MILLIS) this.#break(queue, own.get(queue)!);
    }
  }

  /** The queues of which each slot here has a job that waits, with those waits. */
  #blockedQueues(): Map<string, JobWait[]> {
    const before = performance.now() - PATIENCE_MILLIS;
    const blocked = new Map<string, JobWait[]>();
    for (const [queue, ids] of this.parts.workers.fullQueues()) {
      const bySlot = ids.map((id) =>
        [...(this.#waits.get(id) ?? [])].filter(({ since, awaited }) => awaited && since < before),
      );
      const isBlocked = ids.length > 0 && bySlot.every((waits) => waits.length > 0);
      if (isBlocked) blocked.set(queue, bySlot.flat());
    }
    return blocked;
  }

  #describe(blocked: Blocked): void {
    if (isDeepStrictEqual(blocked, this.#blocked)) return;
    this.#blocked = blocked;
    this.parts.workers.describeBlocked(blocked);
  }

  #break(queue: string, waits: readonly JobWait[]): void {
    const { runtime, log } = this.parts;
    const errorOf = ({ awaited }: JobWait): Error => new JobDeadlockError(queue, awaited!.name);
    this.#suspectedAt.delete(queue);
    this.#lastSeenAt.set(queue, performance.now());
    log.warnOfDeadlock(errorOf(waits[0]!));
    runtime.events.publish({ type: 'durable.deadlock', queue });
    for (const wait of waits) wait.fail(errorOf(wait));
  }
}

/** A queue can move if one of its workers is not blocked, or waits for a queue that can move. */
function stuckQueues(workers: readonly WorkerInfo[]): Set<string> {
  const stuck = new Set(workers.flatMap(({ blocked = {} }) => Object.keys(blocked)));
  const canMove = (queue: string): boolean =>
    workers.some(
      ({ queues, blocked = {} }) =>
        queues.includes(queue) &&
        (!Object.hasOwn(blocked, queue) || blocked[queue]!.some((each) => !stuck.has(each))),
    );
  for (let moving; (moving = [...stuck].find(canMove)) !== undefined;) stuck.delete(moving);
  return stuck;
}
