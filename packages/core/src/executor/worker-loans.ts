import type { Task } from '../task/task.js';
import type { Worker } from './worker-pool.js';

interface Loan {
  borrower: Task | undefined;
  /** The children that wait for the worker, in the order in which they were awaited. */
  readonly line: Set<Task>;
}

/**
 * Keeps a pool from deadlocking on itself. A task that awaits a queued child is not using its
 * worker, so it lends it to that child, and to one child at a time.
 */
export class WorkerLoans {
  readonly #loans = new Map<Task, Loan>();
  readonly #lenders = new Map<Task, Task>();

  constructor(
    private readonly isInLine: (task: Task) => boolean,
    private readonly moveTo: (task: Task, worker: Worker) => void,
  ) {}

  request(child: Task, waiter: Task): void {
    const lender = this.#findLender(child, waiter);
    if (!lender) return;
    const loan = this.#loans.get(lender) ?? { borrower: undefined, line: new Set() };
    this.#loans.set(lender, loan);
    loan.line.add(child);
    this.#lendNext(lender, loan);
  }

  onEnd(task: Task): void {
    if (this.#loans.size === 0 && this.#lenders.size === 0) return;
    this.#loans.delete(task);
    const lender = this.#lenders.get(task);
    this.#lenders.delete(task);
    const loan = lender && this.#loans.get(lender);
    if (!loan) return;
    loan.borrower = undefined;
    this.#lendNext(lender, loan);
  }

  /** The wait may pass through other executors: A awaits B, which awaits a task of A's. */
  #findLender(child: Task, waiter: Task): Task | undefined {
    const visited = new Set<Task>();
    for (let task: Task | undefined = waiter; task && !visited.has(task); task = task.waiter) {
      if (task.host === child.host && task.worker?.load) return task;
      visited.add(task);
    }
    return undefined;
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
