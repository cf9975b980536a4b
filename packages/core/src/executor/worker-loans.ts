import type { Task } from '../task/task.js';
import type { Worker } from './worker-pool.js';

interface Loan {
  borrower: Task | undefined;
  /** The children that wait for the worker, in the order in which they were awaited. */
  readonly line: Set<Task>;
}

/** Awaited tasks that have found no lender, by the outermost task that waits for them so far. */
const stranded = new WeakMap<Task, Set<Task>>();

/**
 * Keeps a pool from deadlocking on itself. A task that awaits a queued child is not using its
 * worker, so it lends it to that child, and to one child at a time.
 */
export class WorkerLoans {
  readonly #loans = new Map<Task, Loan>();
  readonly #lenders = new Map<Task, Task>();
  readonly #strandedIn = new Map<Task, Set<Task>>();

  constructor(
    private readonly isInLine: (task: Task) => boolean,
    private readonly moveTo: (task: Task, worker: Worker) => void,
  ) {}

  noteWait(task: Task, waiter: Task): void {
    task.waiter = waiter;
    if (this.isInLine(task)) this.#request(task, waiter);
    // The chain of waiters has grown, and may now hold a lender for what `task` itself awaits.
    const children = stranded.get(task);
    stranded.delete(task);
    children?.forEach((child) => child.host?.unblock(child, child.waiter!));
  }

  onEnd(task: Task): void {
    if (this.#loans.size + this.#lenders.size + this.#strandedIn.size === 0) return;
    this.#strandedIn.get(task)?.delete(task);
    this.#strandedIn.delete(task);
    this.#loans.delete(task);
    const lender = this.#lenders.get(task);
    this.#lenders.delete(task);
    const loan = lender && this.#loans.get(lender);
    if (!loan) return;
    loan.borrower = undefined;
    this.#lendNext(lender, loan);
  }

  #request(child: Task, waiter: Task): void {
    // The wait may pass through other executors: A awaits B, which awaits a task of A's.
    const visited = new Set<Task>();
    let lender = waiter;
    while (lender.host !== child.host || !lender.worker?.load) {
      visited.add(lender);
      if (!lender.waiter || visited.has(lender.waiter)) return this.#strand(child, lender);
      lender = lender.waiter;
    }
    const loan = this.#loans.get(lender) ?? { borrower: undefined, line: new Set() };
    this.#loans.set(lender, loan);
    loan.line.add(child);
    this.#lendNext(lender, loan);
  }

  #strand(child: Task, outermost: Task): void {
    const children = stranded.get(outermost) ?? new Set();
    stranded.set(outermost, children.add(child));
    this.#strandedIn.set(child, children);
  }

  #lendNext(lender: Task, loan: Loan): void {
    if (loan.borrower) return;
    for (const child of loan.line) {
      loan.line.delete(child);
      if (!this.isInLine(child)) continue;
      loan.borrower = child;
      this.#lenders.set(child, lender);
      return this.moveTo(child, lender.worker!);
    }
  }
}
