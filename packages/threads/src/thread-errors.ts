import { messageOf } from 'nestjs-async/internal/codec';

/** An argument or a result cannot be copied from one thread to another. */
export class ThreadCloneError extends Error {
  override readonly name = 'ThreadCloneError';

  /** @param subject such as `'argument 2 of Reports.render'` */
  constructor(subject: string, problem: string, options?: ErrorOptions) {
    super(`Cannot copy ${subject} to another thread: ${problem}`, options);
  }
}

/** The thread exited, ran out of memory or had an uncaught exception while it ran the task. */
export class ThreadCrashError extends Error {
  override readonly name = 'ThreadCrashError';

  constructor(
    readonly task: string,
    cause: unknown,
  ) {
    super(`The thread that ran ${task} died: ${messageOf(cause)}`, { cause });
  }
}

/** A few values, such as the native handle of an addon, show their nature only when they are sent. */
export function explainSendFailure(subject: string, cause: unknown): unknown {
  if ((cause as Partial<Error> | null)?.name !== 'DataCloneError') return cause;
  return new ThreadCloneError(subject, `${messageOf(cause)} Pass plain data.`, { cause });
}
