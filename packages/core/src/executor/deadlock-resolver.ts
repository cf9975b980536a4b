import { inCleanContext } from '../context/clean-context.js';
import type { WaitKind } from '../task/call-promise.js';
import { TaskDeadlockError } from '../task/task-errors.js';
import type { Task, Worker } from '../task/task.js';
import { onNextTurn, startTimer, type Timer } from '../time/timers.js';
import type { WaitGraph } from './wait-graph.js';

/**
 * An `await` in a helper that the task itself does not wait for looks like a deadlock too. So the
 * task gets this long to end before the call is failed.
 */
const PATIENCE_MILLIS = 8_000;

/** An executor, as the resolver sees it. */
export interface Pool {
  readonly name: string;
  readonly nextInLine: Task | undefined;
  /** It has a single worker, and so promises that its tasks never overlap. */
  readonly isExclusive: boolean;
  /** The tasks on its workers, oldest first. */
  holders(): Task[];
  dispatch(task: Task, worker: Worker): void;
  cancel(task: Task, reason: unknown): void;
}

/** A pool whose workers all wait, in the end, for its own backlog. */
interface Deadlock {
  readonly pool: Pool;
  readonly holders: readonly Task[];
  waitsOf(holder: Task): Iterable<Task>;
}

/**
 * Ends deadlocks between tasks. When no worker of a pool can move, each one is lent to a task that
 * it waits for. An exclusive pool lends nothing, so there the awaited task fails.
 */
export class DeadlockResolver {
  readonly #graph: WaitGraph;
  /** For each task that seems to be deadlocked on an exclusive pool. */
  readonly #deadlines = new Map<Task, Timer>();
  #isCheckDue = false;

  constructor(
    graph: WaitGraph,
    private readonly pools: ReadonlyMap<string, Pool>,
  ) {
    this.#graph = graph;
  }

  add(waiter: Task, awaited: Task, kind: WaitKind): void {
    if (waiter.state === 'ended' || waiter.definition.waits !== this) return;
    this.#graph.add(waiter, awaited, kind);
    if (kind !== 'callback') this.checkSoon();
  }

  waitersFor(task: Task): Task[] {
    return this.#graph.waitersFor(task);
  }

  onEnd(task: Task): void {
    if (!this.#graph.isEmpty) this.#graph.remove(task);
    if (this.#deadlines.size === 0) return;
    this.#deadlines.get(task)?.cancel();
    this.#deadlines.delete(task);
  }

  /** A deadlock can begin with a new wait, or when a task ends and no other takes its place. */
  checkSoon(): void {
    if (this.#isCheckDue || this.#graph.isEmpty) return;
    this.#isCheckDue = true;
    inCleanContext(() => onNextTurn(() => this.#check()));
  }

  /** For a pool that has stood still for a while. @returns whether it has lent its workers */
  lendForCallbacks(pool: Pool): boolean {
    const deadlock = this.#find({ withCallbacks: true }).find((each) => each.pool === pool);
    return deadlock !== undefined && lend(deadlock);
  }

  #check(): void {
    this.#isCheckDue = false;
    // One pool at a time, because its loans may be enough to let the others move.
    let deadlocks = this.#find({ withCallbacks: false });
    while (deadlocks.some(lend)) deadlocks = this.#find({ withCallbacks: false });

    for (const { pool, holders } of deadlocks) {
      const holder = holders[0]!;
      if (!pool.isExclusive || this.#deadlines.has(holder)) continue;
      const timer = startTimer(PATIENCE_MILLIS, () => this.#failWaitsOf(holder));
      this.#deadlines.set(holder, timer);
    }
  }

  #failWaitsOf(holder: Task): void {
    this.#deadlines.delete(holder);
    const deadlock = this.#find({ withCallbacks: false }).find(
      (each) => each.holders[0] === holder,
    );
    if (!deadlock) return;
    for (const awaited of [...deadlock.waitsOf(holder)]) {
      const error = new TaskDeadlockError(awaited.name, holder.name, awaited.executor);
      deadlock.pool.cancel(awaited, error);
    }
  }

  #find({ withCallbacks }: { withCallbacks: boolean }): Deadlock[] {
    const graph = this.#graph;
    const stuck = new Map<string, Task[]>();
    for (const [name, pool] of this.pools) {
      const holders = pool.nextInLine && graph.hasAwaitedTasks(name) ? pool.holders() : [];
      if (holders.length > 0 && holders.every((task) => graph.isWaiting(task))) {
        stuck.set(name, holders);
      }
    }
    if (stuck.size === 0) return [];
    const waitsOf = graph.findStuck(stuck, withCallbacks);
    return Array.from(stuck, ([name, holders]) => ({
      pool: this.pools.get(name)!,
      holders,
      waitsOf,
    }));
  }
}

function lend(deadlock: Deadlock): boolean {
  const { pool, holders } = deadlock;
  if (pool.isExclusive) return false;
  const loans = new Map<Task, Worker>();
  // The newest task on a worker comes last and wins: it is the one that the others wait for.
  for (const [worker, holder] of new Map(holders.map((task) => [task.worker!, task]))) {
    for (const awaited of deadlock.waitsOf(holder)) {
      if (loans.has(awaited)) continue;
      loans.set(awaited, worker);
      break;
    }
  }
  loans.forEach((worker, task) => task.needsWorker && pool.dispatch(task, worker));
  return loans.size > 0;
}
