import { inCleanContext } from '../context/clean-context.js';
import type { FoldedLog } from '../log/folded-log.js';
import type { Executor } from '../seams/executors.js';
import { startTimer, type Timer } from '../time/timers.js';
import type { Pool } from './deadlock-resolver.js';
import { describeTasks } from './describe-tasks.js';

/** After this long, a callback on a queued task is taken for a wait. */
const SUSPECT_SECONDS = 5;

const STALL_SECONDS = 8;

/** Counts the seconds in which an executor has a backlog and none of its tasks gets a worker. */
export class StallWatch {
  #timer: Timer | undefined;
  #seconds = 0;
  #hasWarned = false;

  constructor(
    private readonly executor: Pool & Pick<Executor, 'stats'>,
    private readonly log: FoldedLog,
    private readonly lendForCallbacks: () => boolean,
  ) {}

  onBacklog(): void {
    if (this.#seconds < STALL_SECONDS) this.#timer ??= this.#startTimer();
  }

  onProgress(): void {
    this.#seconds = 0;
    this.#timer ??= this.#startTimer();
  }

  onEmpty(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#seconds = 0;
    this.#hasWarned = false;
  }

  #startTimer(): Timer {
    return inCleanContext(() => startTimer(1_000, () => this.#count()));
  }

  #count(): void {
    this.#timer = undefined;
    this.#seconds++;
    this.onBacklog();
    if (this.#seconds === SUSPECT_SECONDS) {
      const state = this.#describe();
      const cure =
        'They seem to wait through callbacks, so their workers are lent. Await the calls.';
      if (this.lendForCallbacks()) this.#warn(`${state} ${cure}`);
    } else if (this.#seconds === STALL_SECONDS) {
      const cure = this.executor.isExclusive
        ? 'A task that waits for one in this queue never ends: run that one on another executor. ' +
          'Otherwise give the task a timeout, or raise the concurrency.'
        : 'Give these tasks a timeout, or raise the concurrency.';
      this.#warn(`${this.#describe()} ${cure}`);
    }
  }

  #describe(): string {
    const { executor } = this;
    return (
      `Executor '${executor.name}' has started no task for ${this.#seconds} s, with ` +
      `${executor.stats().queued} queued and ${executor.nextInLine?.name} next. ` +
      `Its workers are held by: ${describeTasks(executor.holders())}.`
    );
  }

  /** Once for a backlog, however often it stalls before it is gone. */
  #warn(message: string): void {
    if (!this.#hasWarned) this.log.warn(`stall of ${this.executor.name}`, message);
    this.#hasWarned = this.executor.nextInLine !== undefined;
  }
}
