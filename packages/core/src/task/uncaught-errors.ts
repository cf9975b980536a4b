import { inCleanContext } from '../context/clean-context.js';
import { EMPTY_CONTEXT } from '../context/context-carrier.js';
import type { TaskEvents } from '../events/task-events.js';
import type { PendingWork } from '../lifecycle/pending-work.js';
import type { FoldedLog } from '../log/folded-log.js';
import type { Contexts, ContextSnapshot } from '../seams/contexts.js';
import type { ErrorReporter } from '../seams/outcomes.js';
import { onNextTurn } from '../time/timers.js';
import { CallPromise } from './call-promise.js';
import type { TaskInfo } from './task-info.js';

export type UncaughtErrorHandler = (error: unknown, task: TaskInfo) => unknown;

export interface UncaughtError {
  readonly task: string;
  readonly error: unknown;
}

const RECENT_LIMIT = 20;

/** The one place where the failures go that have no caller to receive them. */
export class UncaughtErrors implements ErrorReporter {
  handler: UncaughtErrorHandler | undefined;
  #recent: UncaughtError[] = [];

  constructor(
    private readonly contexts: Contexts,
    private readonly events: TaskEvents,
    private readonly pending: PendingWork,
    private readonly log: FoldedLog,
  ) {}

  report(error: unknown, task: TaskInfo, context: ContextSnapshot = EMPTY_CONTEXT): void {
    if (this.#recent.push({ task: task.name, error }) > RECENT_LIMIT) this.#recent.shift();
    let isDelivered = false;
    const deliver = (): void => {
      isDelivered = true;
      void this.pending.track(`onUncaughtError for ${task.name}`, this.#deliver(error, task));
    };
    try {
      this.contexts.run(context, deliver);
    } catch {
      // A broken propagator must not hide the error, which may well be its own.
      if (!isDelivered) inCleanContext(deliver);
    }
  }

  /** Gives the caller one turn of the event loop to look at a rejection. */
  afterCallerHadTime(name: string, check: () => void): void {
    const end = this.pending.begin(name);
    onNextTurn(() => {
      check();
      end();
    });
  }

  watch<Result>(outcome: Promise<Result>, task: TaskInfo): Promise<Result> {
    const context = this.contexts.capture();
    const reported = new Set<unknown>();
    return CallPromise.following(outcome, {
      onAwait: () => {},
      admission: () => undefined,
      onRejection: (error, isSeen) =>
        this.afterCallerHadTime(task.name, () => {
          if (isSeen() || reported.has(error)) return;
          reported.add(error);
          this.report(error, task, context);
        }),
    });
  }

  /** Returns and forgets the latest errors, so that a test can ask after the fact. */
  takeRecent(): UncaughtError[] {
    return this.#recent.splice(0);
  }

  async #deliver(error: unknown, task: TaskInfo): Promise<void> {
    if (this.events.isObserved) {
      this.events.publish({ type: 'uncaught', name: task.name, executor: task.executor, error });
    }
    try {
      if (this.handler) await this.handler(error, task);
      else this.log.error(task.name, `${task.name} failed`, error);
    } catch (handlerError) {
      this.log.error(task.name, `${task.name} failed`, error);
      this.log.error(task.name, `onUncaughtError failed for ${task.name}`, handlerError);
    }
  }
}
