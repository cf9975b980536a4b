import type { Transaction } from 'nestjs-async/transactions';
import type { Command } from './command.js';
import type { Declaration } from './declaration.js';
import type { JobControls, JobReader } from './operator.js';
import type { ScheduleStore } from './schedule-store.js';
import type { NewJob } from './job.js';
import type { WorkerStore } from './worker-store.js';
import type { NewSignal, WorkflowStore } from './workflow-store.js';

/** What `DurableModule.forRoot({ engine })` takes. */
export interface JobEngineFactory {
  open(context: EngineContext): Promise<JobEngine>;
}

export interface EngineContext {
  /** For a failure of the engine's own background work. It is logged, and repeats are folded. */
  onTrouble(error: unknown): void;
  /** For what the user should know, and that is no failure. */
  onWarning?(message: string): void;
  /** For what a transaction has committed and the store refuses. It is tried again. */
  onStuck(command: Command, error: unknown): void;
  /** For a signal that a transaction has committed, and that no workflow was there to get. */
  onUndelivered(signal: NewSignal, ids: readonly string[]): void;
  /** For a job that a transaction has committed, and that was not added. */
  onTaken?(taken: TakenId): void;
}

/** A call whose chosen id leads to a job with another name, or of another tenant. It has added nothing. */
export interface TakenId extends Pick<NewJob, 'id' | 'name' | 'call'> {
  /** The name of the job that has the id. */
  readonly holder: string;
  /** The call's own `tenantTagOf`, only if that job has another. */
  readonly tenant?: string | null;
}

/**
 * Stores jobs, and hands them out. Backoff, `@Recover`, context and the codec stay above it. Every
 * method ends in bounded time, and may be called again after a failure. Its parts are named for
 * who calls them.
 */
export interface JobEngine {
  readonly writer: JobWriter;
  readonly worker: WorkerStore;
  readonly reader: JobReader;
  readonly controls: JobControls;
  readonly workflows: WorkflowStore;
  readonly schedules: ScheduleStore;
  readonly testing: TestControls;

  /** Throws `AsyncConfigurationError` for a limit that it lacks. The methods may be another worker's. */
  declare(declaration: Declaration): Promise<void>;
  /**
   * False only for an error that is known to come from the data that was sent. Every other one is
   * an outage, which decides no job's fate.
   */
  isOutage(error: unknown): boolean;
  /** Rejects if the store does not answer. Gives the committed commands that are not applied yet. */
  ping(): Promise<{ backlog: number }>;
  /**
   * Comes in place of `close` for a worker that `isLeaving`, and `close` may follow later. From now
   * on only `worker` is used, and nothing that the engine has opened keeps the process alive.
   */
  unref(): Promise<void>;
  close(): Promise<void>;
}

/** What the error of `JobWriter.add` has if the store is full. Every other call then still works. */
export interface StoreFull {
  readonly isStoreFull: true;
}

export const isStoreFull = (error: unknown): error is StoreFull =>
  (Object(error) as Partial<StoreFull>).isStoreFull === true;

/** For the enqueuer. */
export interface JobWriter {
  /** In their order. Gives for each the id of the job that does its work. */
  add(jobs: readonly NewJob[], onTaken?: (taken: TakenId) => void): Promise<string[]>;
  /** Missing if the store cannot take part in the application's transactions. */
  readonly transactional?: TransactionTarget;
}

/** Somewhere that the application's transaction can write to: an engine, or an outbox. */
export interface TransactionTarget {
  /** Whether the transaction is on this database. It costs a statement, which cannot fail it. */
  joins(transaction: Transaction): Promise<boolean>;
  /**
   * One statement, which takes no lock that anyone else needs. The commands take effect, in order,
   * if the transaction commits, and every later call sees them.
   *
   * @returns false if the transaction is on another database, and must then not commit
   */
  write(transaction: Transaction, commands: readonly Command[]): Promise<boolean>;
  /**
   * Lets `read` use `JobReader` and read schedules while the transaction is open. Only a store needs
   * it whose one connection that transaction may be holding, as on PGlite.
   */
  readonly readDuring?: <Result>(
    transaction: Transaction,
    read: () => Promise<Result>,
  ) => Promise<Result>;
}

/** For `nestjs-async/testing`. Due times are on the store's clock, which a test cannot fake. */
export interface TestControls {
  /**
   * Brings the times of unfinished jobs, schedules and limits closer, until the next of them is due
   * or `limit` milliseconds have passed. Gives the time that has passed. History stays as it is.
   */
  fastForward(limit: number): Promise<number>;
  /** Deletes every job, schedule and control. */
  clear(): Promise<void>;
}
