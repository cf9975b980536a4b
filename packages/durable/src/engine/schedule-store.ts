import type { NewJob } from './job.js';
import type { Page, PageRequest } from './page.js';

export type Cadence = { readonly cron: string; readonly zone: string } | { readonly every: number };

export interface ScheduleEntry {
  readonly key: string;
  /** Another with each edit. */
  readonly revision: string;
  readonly cadence: Cadence;
  /** What each tick stores. */
  readonly job: Omit<NewJob, 'id'>;
  readonly isPaused: boolean;
  /** The next tick. */
  readonly tick: number;
}

export interface DueSchedule extends ScheduleEntry {
  /** For how long `tick` has been due, by the engine's clock. */
  readonly overdue: number;
}

/** Where an engine keeps stored schedules. It knows nothing of cron. */
export interface ScheduleStore {
  /**
   * Stores the entry, due at its `tick`, if the stored one still has the revision and the tick of
   * `expected`, or if there is none and none is expected.
   */
  put(entry: ScheduleEntry, expected: ScheduleEntry | undefined): Promise<boolean>;
  get(key: string): Promise<ScheduleEntry | undefined>;
  /** In the order of their keys. `after` is a key. */
  list(page: PageRequest): Promise<Page<ScheduleEntry>>;
  remove(key: string): Promise<boolean>;
  /** Schedules that are due and not paused. No other caller is given them for about 10 s. */
  takeDue(limit: number): Promise<DueSchedule[]>;
  /**
   * Gives each schedule that still has its revision and its tick the `next` one. The time at which
   * it is due moves by as much as the tick does.
   */
  advance(moves: readonly { schedule: ScheduleEntry; next: number }[]): Promise<void>;
}
