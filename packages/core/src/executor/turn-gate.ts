import { performance } from 'node:perf_hooks';
import type { Task } from '../task/task.js';
import { onNextTurn } from '../time/timers.js';
import { LinkedList } from './linked-list.js';

/** How long tasks may start one after another before I/O gets a turn. */
const SLICE_MILLIS = 4;

/**
 * Decides when a task that has a worker starts: never in the turn that submitted it, so that the
 * response is written first, and never once a backlog has had its slice of the event loop.
 */
export class TurnGate {
  readonly held = new LinkedList<Task>();
  #turn = 0;
  #sliceEnd = 0;
  #isArmed = false;

  constructor(private readonly start: (task: Task) => void) {}

  /** @returns the number of the current turn */
  noteSubmission(): number {
    this.#arm();
    return this.#turn;
  }

  pass(task: Task): void {
    if (this.held.size === 0 && this.#mayStart(task)) return this.start(task);
    this.held.push(task);
    this.#arm();
  }

  #mayStart(task: Task): boolean {
    return task.turn < this.#turn && performance.now() < this.#sliceEnd;
  }

  #arm(): void {
    if (this.#isArmed) return;
    this.#isArmed = true;
    onNextTurn(() => this.#open());
  }

  #open(): void {
    this.#isArmed = false;
    this.#turn++;
    this.#sliceEnd = performance.now() + SLICE_MILLIS;
    while (this.held.first && this.#mayStart(this.held.first)) this.start(this.held.shift()!);
    if (this.held.size > 0) this.#arm();
  }
}
