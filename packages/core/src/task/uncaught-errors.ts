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

/** The one place where the failures go that have no caller to receive them. */
export class UncaughtErrors implements ErrorReporter {
  handler: UncaughtErrorHandler | undefined;

  constructor(
    private readonly contexts: Contexts,
    private readonly events: TaskEvents,
    private readonly pending: PendingWork,
    private readonly log: FoldedLog,
  ) {}

  report(error: unknown, task: TaskInfo, context: ContextSnapshot = EMPTY_CONTEXT): void {
    let isDelivered = false;
    const deliver = (): void => {
      isDelivered = true;
      this.#deliver(error, task);
    };
    try {
      this.contexts.run(context, deliver);
    } catch {
      // A broken propagator must not hide the error, which may well be its own.
      if (!isDelivered) inCleanContext(deliver);
    }
  }

  /** Gives the caller one turn of the event loop to look at a rejection. */
  checkLater(name: string, check: () => void): void {
    const end = this.pending.begin(name);
    onNextTurn(() => {
      check();
      end();
    });
  }

  watch<Result>(outcome: Promise<Result>, task: TaskInfo, onAwait?: () => void): Promise<Result> {
    const context = this.contexts.capture();
    const reported: unknown[] = [];
    return CallPromise.following(outcome, {
      onWait: (kind) => {
        if (kind === 'result') onAwait?.();
      },
      admission: () => undefined,
      checkLater: (check) => this.checkLater(task.name, check),
      report: (error) => {
        if (reported.includes(error)) return;
        reported.push(error);
        this.report(error, task, context);
      },
    });
  }

  #deliver(error: unknown, task: TaskInfo): void {
    const { name, executor } = task;
    if (this.events.isObserved) this.events.publish({ type: 'uncaught', name, executor, error });
    const log = (): void => this.log.error(name, `${name} failed`, error);
    if (!this.handler) return log();

    const logBoth = (handlerError: unknown): void => {
      log();
      this.log.error('onUncaughtError', `onUncaughtError failed for ${name}`, handlerError);
    };
    try {
      const handled = this.handler(error, task);
      if (handled === undefined) return;
      const end = this.pending.begin(`onUncaughtError for ${name}`);
      void Promise.resolve(handled).catch(logBoth).then(end);
    } catch (handlerError) {
      logBoth(handlerError);
    }
  }
}
