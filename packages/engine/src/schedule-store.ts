import type { NewJob } from './job.js';
import type { Page, PageRequest } from './page.js';

export type Cadence = { readonly cron: string; readonly zone: string } | { readonly every: number };

export interface ScheduleEntry {
  readonly key: string;
  /** Another with each edit of its timing or its pause. */
  readonly revision: string;
  readonly cadence: Cadence;
  /** What each tick stores. Its tags are the schedule's. */
  readonly job: Omit<NewJob, 'id'>;
  readonly isPaused: boolean;
  /** The next tick, by `ScheduleStore.now`. */
  readonly tick: number;
}

export interface DueSchedule extends ScheduleEntry {
  /** For how long `tick` has been due, by the engine's clock. */
  readonly overdue: number;
}

/** Each is atomic, and making it twice in a row is the same as making it once. */
export type ScheduleChange =
  /** One that exists keeps its pause. If its cadence is the same, it keeps its revision and tick too. */
  | ({ readonly type: 'put' } & Omit<ScheduleEntry, 'isPaused'>)
  | { readonly type: 'pause'; readonly key: string; readonly revision: string }
  /** Changes nothing unless it is paused. The next tick is the later of its own and `tick`. */
  | {
      readonly type: 'resume';
      readonly key: string;
      readonly revision: string;
      readonly tick: number;
    }
  | { readonly type: 'remove'; readonly key: string };

/** Where an engine keeps stored schedules. It knows nothing of cron. */
export interface ScheduleStore {
  /** The store's own time in epoch milliseconds, which `fastForward` does not move. */
  now(): Promise<number>;
  /** Gives the schedule as it is now, or as it was before `remove`. `undefined` if there is none. */
  change(change: ScheduleChange): Promise<ScheduleEntry | undefined>;
  get(key: string): Promise<ScheduleEntry | undefined>;
  /** In the order of their keys. `after` is a key. */
  list(page: PageRequest, tag?: string): Promise<Page<ScheduleEntry>>;
  /** Schedules that are due and not paused. No other caller is given them for about 10 s. */
  takeDue(limit: number): Promise<DueSchedule[]>;
  /** What `takeDue` would give, the longest due first. It takes none. */
  peekDue(limit: number): Promise<ScheduleEntry[]>;
  /**
   * Gives each schedule that still has its revision and its tick the `next` one. The time at which
   * it is due moves by as much as the tick does.
   */
  advance(moves: readonly { schedule: ScheduleEntry; next: number }[]): Promise<void>;
}
