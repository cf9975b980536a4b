import { ServiceUnavailableException } from '@nestjs/common';

const KIND = Symbol.for('nestjs-async:error-kind');

/** Lets `instanceof` see an error that the other build of this package has thrown. */
export function recogniseAcrossBuilds(
  type: abstract new (...args: never[]) => Error,
  kind: string,
): void {
  Object.defineProperty(type.prototype, KIND, { value: kind });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, candidate: { [KIND]?: string } | undefined): boolean {
      return this === type
        ? candidate?.[KIND] === kind
        : Function.prototype[Symbol.hasInstance].call(this, candidate);
    },
  });
}

/** The executor was full. If this reaches a controller, the answer is 503 with Retry-After. */
export class TaskRejectedError extends ServiceUnavailableException {
  override readonly name = 'TaskRejectedError';
  readonly retryAfterSeconds: number = 1;

  constructor(
    readonly task: string,
    readonly executor: string,
    reason: string,
  ) {
    // The client gets this text. The message, which names our internals, is for the log.
    super('The service is busy. Try again shortly.');
    this.message = `Executor '${executor}' rejected ${task}: ${reason}.`;
  }
}

/** The task ran for longer than its `timeout`. */
export class TaskTimeoutError extends Error {
  override readonly name = 'TaskTimeoutError';

  constructor(
    readonly task: string,
    readonly timeout: number,
  ) {
    super(`${task} timed out after ${timeout} ms.`);
  }
}

/** The application stopped before the task had finished. */
export class TaskAbandonedError extends Error {
  override readonly name = 'TaskAbandonedError';

  constructor(
    readonly task: string,
    readonly hadStarted: boolean,
    reason: string,
  ) {
    super(`${task} ${hadStarted ? 'was still running' : 'had not started'} when ${reason}.`);
  }
}

/** Shutdown may make 100,000 of these, and their stacks would show nothing but our own frames. */
export function abandonedError(task: string, hadStarted: boolean, reason: string): Error {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0);
  const error = new TaskAbandonedError(task, hadStarted, reason);
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return error;
}

/** The task could not start, because the task that has its executor's only worker waits for it. */
export class TaskDeadlockError extends Error {
  override readonly name = 'TaskDeadlockError';

  constructor(
    readonly task: string,
    readonly waiter: string,
    readonly executor: string,
  ) {
    super(
      `${task} cannot start: ${waiter} has the only worker of executor '${executor}', and waits ` +
        `for it. Do not await that call, or run ${task} on another executor.`,
    );
  }
}

recogniseAcrossBuilds(TaskRejectedError, 'TaskRejectedError');
recogniseAcrossBuilds(TaskTimeoutError, 'TaskTimeoutError');
recogniseAcrossBuilds(TaskAbandonedError, 'TaskAbandonedError');
recogniseAcrossBuilds(TaskDeadlockError, 'TaskDeadlockError');
