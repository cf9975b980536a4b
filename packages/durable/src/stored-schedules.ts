import type { Duration } from 'nestjs-async';
import type { PageQuery } from './durable-jobs.js';
import type { Page } from 'nestjs-async/internal/engine';

/** A cron expression as `@Scheduled` takes it, or an interval. */
export type ScheduleTiming =
  | {
      readonly cron: string;
      /** Default: that of the process that stores the schedule. */
      readonly zone?: string;
    }
  | { readonly every: Duration };

export interface StoredSchedule {
  readonly key: string;
  readonly cron: string | undefined;
  readonly zone: string | undefined;
  /** In milliseconds. */
  readonly every: number | undefined;
  /** Of the job that each tick stores, such as `'Reports.send'`. */
  readonly name: string;
  readonly queue: string;
  /** Those that the method and the tenant gave its job at the last `upsert`. */
  readonly tags: readonly string[];
  readonly isPaused: boolean;
  /** `undefined` while it is paused. */
  readonly nextRunAt: Date | undefined;
}

export interface ScheduleQuery extends PageQuery {
  readonly tag?: string;
}

/**
 * Schedules that are data: each tick stores one durable job in the cluster. Inject it by this class.
 * In a transaction, a change happens if and only if that commits.
 */
export abstract class StoredSchedules {
  /**
   * Creates the schedule, or replaces the one with this key. That one stays paused if it was, and
   * keeps its next tick if the timing is the same.
   *
   * @param method a `@Durable` method, read from an injected reference
   */
  abstract upsert<Args extends unknown[]>(
    key: string,
    timing: ScheduleTiming,
    method: (...args: Args) => Promise<unknown>,
    ...args: [] extends Args ? [args?: NoInfer<Args>] : [args: NoInfer<Args>]
  ): Promise<StoredSchedule>;

  abstract get(key: string): Promise<StoredSchedule | undefined>;

  /** In the order of their keys. */
  abstract list(query?: ScheduleQuery): Promise<Page<StoredSchedule>>;

  /** False if there is no such schedule. */
  abstract pause(key: string): Promise<boolean>;

  /** The ticks that passed during the pause do not run. False if there is no such schedule. */
  abstract resume(key: string): Promise<boolean>;

  /** Jobs that it has stored already stay. False if there is no such schedule. */
  abstract remove(key: string): Promise<boolean>;

  /** Removes the schedules that have the tag, and gives their number. */
  abstract removeAll(filter: { readonly tag: string }): Promise<number>;
}
