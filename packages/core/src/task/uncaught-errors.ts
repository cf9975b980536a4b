import { inspect } from 'node:util';
import { Logger } from '@nestjs/common';
import { inCleanContext } from '../context/clean-context.js';
import { EMPTY_CONTEXT } from '../context/context-carrier.js';
import type { ContextCarrier, ContextSnapshot } from '../context/context-carrier.js';
import type { TaskEvents } from '../events/task-events.js';
import type { PendingWork } from '../lifecycle/pending-work.js';
import { causeChain } from '../retry/error-classes.js';
import { onNextTurn } from '../time/timers.js';
import { CallPromise } from './call-promise.js';
import type { TaskInfo } from './task-info.js';

export type UncaughtErrorHandler = (error: unknown, task: TaskInfo) => unknown;

export interface UncaughtError {
  readonly task: string;
  readonly error: unknown;
}

const RECENT_LIMIT = 20;
const CAUSE_LIMIT = 5;

const logger = new Logger('AsyncModule');

/** Logs the message, the stack and the causes. Other fields are left out: they may hold secrets. */
export function logError(subject: string, error: unknown): void {
  const stacks = causeChain(error)
    .slice(0, CAUSE_LIMIT)
    .map((link) => (link as Partial<Error> | null | undefined)?.stack)
    .filter((stack) => typeof stack === 'string');
  logger.error(`${subject}: ${messageOf(error)}`, stacks.join('\nCaused by: ') || undefined);
}

/** The message of whatever was thrown. */
export function messageOf(error: unknown): string {
  if (typeof error === 'string') return error;
  const message = (error as Partial<Error> | null | undefined)?.message;
  return typeof message === 'string' ? message : inspect(error, { depth: -1 });
}

/** The one place where the failures go that have no caller to receive them. */
export class UncaughtErrors {
  handler: UncaughtErrorHandler | undefined;
  #recent: UncaughtError[] = [];

  constructor(
    private readonly contexts: ContextCarrier,
    private readonly events: TaskEvents,
    private readonly pending: PendingWork,
  ) {}

  /** Hands the error to `onUncaughtError`, in the task's context. It never throws. */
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

  /** The same outcome, but a rejection that nobody awaits is reported. */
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
      else logError(`${task.name} failed`, error);
    } catch (handlerError) {
      logError(`${task.name} failed`, error);
      logError(`onUncaughtError failed for ${task.name}`, handlerError);
    }
  }
}
