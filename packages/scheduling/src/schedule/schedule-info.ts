/** `'finished'`: a single run is over. `'disabled'`: the module is off, or the cron is `'-'`. */
export type JobState = 'scheduled' | 'paused' | 'disabled' | 'finished';

export interface JobRun {
  readonly scheduledFor: Date;
  readonly startedAt: Date;
  /** `undefined` while it runs. */
  readonly endedAt?: Date;
  readonly outcome: 'running' | 'completed' | 'failed';
  readonly error?: unknown;
}

/** A job as this node sees it, at one moment. */
export interface JobInfo {
  readonly name: string;
  /** For people, such as `'cron 0 0 3 * * * (Asia/Seoul)'` or `'every 1 h'`. */
  readonly trigger: string;
  readonly state: JobState;
  readonly running: boolean;
  /** Whether it runs once per cluster. */
  readonly locked: boolean;
  /** Whether `pauseInCluster` works: the job is locked, and its store can keep a pause. */
  readonly canPauseInCluster: boolean;
  /** As of this node's last tick of the job, or its last `refresh`. */
  readonly pausedInCluster: boolean;
  /** Set while the lock store's latest request for this job has failed. */
  readonly lockFailure: { readonly at: Date; readonly error: Error } | undefined;
  readonly lastRun: JobRun | undefined;
  /** `undefined` unless a timer is armed. `fixedDelay` has none during a run. */
  readonly nextRun: Date | undefined;
  /** The ticks that were not run since boot. */
  readonly missed: number;
}
