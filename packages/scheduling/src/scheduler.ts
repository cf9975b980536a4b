import type {} from 'nestjs-async/extension';
import type { JobInfo } from './schedule/schedule-info.js';
import type { JobOptions, TriggerOptions } from './scheduling-options.js';

declare module 'nestjs-async/extension' {
  interface OfferMap {
    scheduler: Scheduler;
  }
}

/**
 * Controls the scheduled jobs. Inject it by this class. A name that no job has throws an
 * `UnknownJobError`.
 */
export abstract class Scheduler {
  abstract list(): JobInfo[];

  abstract get(name: string): JobInfo;

  abstract has(name: string): boolean;

  /** Starts no more ticks on this node. A run that is under way goes on. */
  abstract pause(name: string): void;

  /** Goes on with the next tick. Those of the pause are not made up for. */
  abstract resume(name: string): void;

  /**
   * Starts no more ticks of a locked job on any node, also after a restart.
   *
   * @throws AsyncConfigurationError unless the job's `canPauseInCluster` is true
   * @throws LockStoreError
   */
  abstract pauseInCluster(name: string): Promise<void>;

  /** Undoes `pauseInCluster`, and a `pause` on this node. */
  abstract resumeInCluster(name: string): Promise<void>;

  /**
   * Brings `pausedInCluster` and `lockFailure` up to date from the lock store. It never rejects.
   *
   * @param names Default: every job. Unknown names are ignored
   */
  abstract refresh(names?: readonly string[]): Promise<void>;

  /**
   * Runs the job outside its schedule, even if it is paused, and gives its result or its error.
   * Unless the job may overlap, it first waits for a run that is under way, on any node.
   */
  abstract runNow(name: string): Promise<unknown>;

  /** @throws AsyncConfigurationError if an option is invalid or the name is taken */
  abstract add(name: string, options: JobOptions, work: () => unknown): void;

  /** Gives the job another trigger, which starts from now. */
  abstract reschedule(name: string, trigger: TriggerOptions): void;

  /** A run that is under way goes on. */
  abstract remove(name: string): void;
}
