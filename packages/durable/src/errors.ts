import { types } from 'node:util';
import type { Duration } from 'nestjs-async';
import { parseDuration, RETRY_LATER } from 'nestjs-async/internal';

export { JobCrashedError, JobNotFoundError } from 'nestjs-async/internal';

/** The caller's transaction cannot hold the job, so the two could not commit together. */
export class ForeignTransactionError extends Error {
  override readonly name = 'ForeignTransactionError';

  constructor(readonly task: string) {
    super(
      `${task} was called in a transaction that is not on the database of DurableModule, so its ` +
        'job cannot commit with it. Give DurableModule that PostgreSQL database, or an outbox in ' +
        'it: outbox: postgresOutbox(database) or mysqlOutbox(pool). To accept a gap between the ' +
        "two writes instead, use @Durable({ enqueue: 'after-commit' }), and call a control such " +
        'as cancel() after the transaction.',
    );
  }
}

/** The reason with which the signal of a cancelled job aborts. */
export class JobCancelledError extends Error {
  override readonly name = 'JobCancelledError';

  constructor(readonly task: string) {
    super(`${task} was cancelled, or another worker has completed it.`);
  }
}

/** Ends the waits of jobs that wait for each other, or hold what the jobs that they wait for need. */
export class JobDeadlockError extends Error {
  override readonly name = 'JobDeadlockError';

  constructor(
    readonly queue: string,
    awaited: string,
    held: 'slots' | 'key' | 'job' = 'slots',
  ) {
    super(
      {
        slots:
          `Every slot of the queue '${queue}' has a job that waits for another job, such as ${awaited}, ` +
          'which can get no slot. Make the waiting method a @Workflow, which holds no slot while it ' +
          'waits, or give the awaited method a queue of its own.',
        key:
          `A job of the queue '${queue}' waits for ${awaited}, which cannot start while jobs that ` +
          'wait hold its order key, its debounce key or its concurrency limit. Give the awaited ' +
          'job another key, or do not wait for it.',
        job:
          `A job of the queue '${queue}' waits for ${awaited}, which in turn cannot end before ` +
          'that job has. A call with the dedupe key or the id of a running job stands for that ' +
          'job. Give the call another key or id, or do not wait for it.',
      }[held],
    );
  }
}

/** Throw it in a durable job to run the job again after `delay`, with no attempt spent. */
export class RetryLater extends Error {
  override readonly name = 'RetryLater';
  /** In milliseconds. */
  readonly delay: number;

  /** @param delay a duration, or the time until which to wait */
  constructor(delay: Duration | Date, options?: ErrorOptions) {
    const wait = types.isDate(delay) ? delay.getTime() - Date.now() : delay;
    const millis = parseDuration(typeof wait === 'number' ? Math.max(wait, 0) : wait, 'RetryLater');
    super(`The job asked to run again in ${millis} ms.`, options);
    this.delay = millis;
    // Lets another entry point, or the other build of this package, recognise it.
    Object.defineProperty(this, RETRY_LATER, { value: millis });
  }
}
