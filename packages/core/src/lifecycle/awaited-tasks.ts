import type { TaskEvent } from '../events/task-event.js';
import { currentTask } from '../task/current-task.js';
import type { TaskView } from '../task/task-info.js';
import type { Work } from './work.js';

/**
 * Tells the tasks that shutdown waits for from those that came too late. A source that is still
 * open, such as a queue consumer, would otherwise keep the executors busy for ever. After the
 * cutoff, a new task is waited for only if a task that we wait for submits it.
 */
export class AwaitedTasks {
  /**
   * Whether a task came after the cutoff, right as an awaited one ended. It is probably the next
   * step of `await a(); await b()`.
   */
  hasFollowUp = false;
  #isCutOff = false;
  #hasJustEnded = false;
  /** Tasks stay in here when they end, since what they left running can still submit more. */
  #late = new WeakSet<TaskView>();
  #unfinishedLate = 0;
  #writtenOff = new Set<TaskView>();
  #stopObserving: (() => void) | undefined;

  constructor(private readonly work: Pick<Work, 'executors' | 'events'>) {}

  get count(): number {
    let count = -this.#unfinishedLate;
    for (const executor of this.work.executors.all()) {
      const { active, queued } = executor.stats();
      count += active + queued;
    }
    if (this.#writtenOff.size === 0) return count;
    return count - this.#running().filter((task) => this.#writtenOff.has(task)).length;
  }

  /** Every task that exists now is waited for. */
  includeLate(): void {
    this.#late = new WeakSet();
    this.#unfinishedLate = 0;
  }

  async cutOffDuring(wait: () => Promise<void>): Promise<void> {
    this.#stopObserving ??= this.work.events.observe({ onEvent: (event) => this.#note(event) });
    this.hasFollowUp = false;
    this.#isCutOff = true;
    await wait();
    this.#isCutOff = false;
  }

  /** Tasks that were abandoned and still run are not waited for again. */
  writeOffRunning(): void {
    this.#writtenOff = new Set(this.#running().filter(({ signal }) => signal.aborted));
  }

  stopObserving(): void {
    this.#stopObserving?.();
    this.#stopObserving = undefined;
  }

  #running(): TaskView[] {
    return this.work.executors.all().flatMap((executor) => executor.activeTasks());
  }

  #note(event: TaskEvent): void {
    if (event.type === 'submitted') this.#noteSubmission(event.task);
    if (event.type === 'completed' || event.type === 'failed' || event.type === 'rejected') {
      this.#noteEnd(event.task);
    }
  }

  #noteSubmission(task: TaskView): void {
    const parent = currentTask();
    if (!this.#isCutOff || (parent && !this.#late.has(parent))) return;
    this.#late.add(task);
    this.#unfinishedLate++;
    this.hasFollowUp ||= this.#hasJustEnded;
  }

  #noteEnd(task: TaskView): void {
    if (this.#late.has(task)) {
      this.#unfinishedLate--;
    } else if (!this.#hasJustEnded) {
      this.#hasJustEnded = true;
      // From a microtask, the next tick comes when the callers' own microtasks have run.
      queueMicrotask(() => process.nextTick(() => (this.#hasJustEnded = false)));
    }
  }
}
