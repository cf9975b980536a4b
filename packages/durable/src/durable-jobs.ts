import type { Numeric } from 'nestjs-async';

declare module 'nestjs-async' {
  interface TaskEventMap {
    /** A durable job has failed for good, and is kept until someone retries or deletes it. */
    'durable.dead-letter': { queue: string; name: string; id: string; error: unknown };
  }
}

/** The jobs of one queue, over all processes. */
export interface QueueCounts {
  readonly queue: string;
  /** Due, and waiting for a worker. */
  readonly ready: number;
  /** Waiting for their delay or their backoff to end. */
  readonly delayed: number;
  readonly active: number;
  readonly deadLetters: number;
}

export interface DeadLetter {
  /** What `currentTask().id` was, and will be again after a retry. */
  readonly id: string;
  readonly queue: string;
  /** The job's name, such as `'Payments.charge'`. */
  readonly name: string;
  readonly attempts: number;
  readonly failedAt: Date;
  readonly error: { readonly name: string; readonly message: string; readonly stack?: string };
}

export interface DeadLetterQuery {
  /** Default: every queue. */
  readonly queue?: string;
  /** Default 50, at most 1,000. */
  readonly limit?: Numeric;
  /** The `next` of the page before. */
  readonly after?: string;
}

export interface DeadLetterPage {
  /** The newest first. */
  readonly items: DeadLetter[];
  /** `undefined` on the last page. */
  readonly next: string | undefined;
}

/** Looks at the stored jobs, and manages the dead letters. Inject it by this class. */
export abstract class DurableJobs {
  /** False in a process that only enqueues. */
  abstract readonly hasWorkers: boolean;

  /**
   * Every queue in the database. All counts but `deadLetters` can be a few seconds old, or a minute
   * while no process has workers.
   */
  abstract queues(): Promise<QueueCounts[]>;

  abstract deadLetters(query?: DeadLetterQuery): Promise<DeadLetterPage>;

  /** The arguments of a dead letter, which may hold secrets. `undefined` if there is no such one. */
  abstract argumentsOf(id: string): Promise<unknown[] | undefined>;

  /** Puts a dead letter back in its queue, with all its attempts. False if there is no such one. */
  abstract retry(id: string): Promise<boolean>;

  /** Deletes a dead letter. False if there is no such one. */
  abstract delete(id: string): Promise<boolean>;

  /**
   * For tests: runs every job that is due, and those that they enqueue, and waits for them, even
   * under `workers: false`. While the retrier skips its waits, a job in backoff counts as due.
   *
   * @returns how many attempts ended meanwhile
   */
  abstract runDue(): Promise<number>;
}
