/** `'taken'`: another node has the tick or the lease. `'error'`: the store failed. */
export type LockOutcome = 'acquired' | 'taken' | 'lost' | 'error';

declare module 'nestjs-async' {
  interface TaskEventMap {
    /** Ticks were not run: the process stalled, the clock jumped, or an earlier run held the job. */
    'schedule.missed': { job: string; count: number };
    'schedule.lock': { job: string; outcome: LockOutcome };
  }
}
