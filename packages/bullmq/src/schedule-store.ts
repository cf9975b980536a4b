import { pageOf } from 'nestjs-async/internal';
import type {
  DueSchedule,
  Page,
  PageRequest,
  ScheduleChange,
  ScheduleEntry,
  ScheduleStore,
} from 'nestjs-async/internal/engine';
import { fromLua, type LuaList } from './lua/scripts.js';
import type { Store } from './store.js';

interface Row extends Pick<ScheduleEntry, 'revision' | 'isPaused' | 'tick'> {
  readonly entry: string;
}

function toEntry({ entry, revision, isPaused, tick }: Row): ScheduleEntry {
  return { ...(JSON.parse(entry) as ScheduleEntry), revision, isPaused, tick };
}

function toScriptChange(change: ScheduleChange): object {
  if (change.type !== 'put') return change;
  const { type, key, revision, tick, cadence, job } = change;
  return {
    ...{ type, key, revision, tick },
    entry: JSON.stringify({ key, cadence, job }),
    cadence: 'every' in cadence ? String(cadence.every) : `${cadence.zone} ${cadence.cron}`,
    tags: job.tags?.length ? job.tags : undefined,
  };
}

/** BullMQ's job schedulers read cron in another way, and cannot be paused one by one. */
export class RedisScheduleStore implements ScheduleStore {
  constructor(private readonly store: Store) {}

  now(): Promise<number> {
    return this.store.run('clock');
  }

  async change(change: ScheduleChange): Promise<ScheduleEntry | undefined> {
    const row = await this.store.run<Row | undefined>('changeSchedule', toScriptChange(change));
    return row && toEntry(row);
  }

  async get(key: string): Promise<ScheduleEntry | undefined> {
    const row = await this.store.run<Row | undefined>('getSchedule', key);
    return row && toEntry(row);
  }

  async list({ limit, after }: PageRequest, tag?: string): Promise<Page<ScheduleEntry>> {
    const input = { limit: limit + 1, after, tag };
    const rows = fromLua(await this.store.run<LuaList<Row>>('listSchedules', input));
    return pageOf(
      rows.map(toEntry).map((item) => ({ item, position: item.key })),
      limit,
    );
  }

  async takeDue(limit: number): Promise<DueSchedule[]> {
    type DueRow = Row & { overdue: number };
    const rows = fromLua(await this.store.run<LuaList<DueRow>>('takeDueSchedules', limit));
    return rows.map((row) => ({ ...toEntry(row), overdue: row.overdue }));
  }

  async peekDue(limit: number): Promise<ScheduleEntry[]> {
    return fromLua(await this.store.run<LuaList<Row>>('peekDueSchedules', limit)).map(toEntry);
  }

  async advance(moves: readonly { schedule: ScheduleEntry; next: number }[]): Promise<void> {
    await this.store.runForEach(
      'advanceSchedules',
      moves.map(({ schedule: { key, revision, tick }, next }) => ({ key, revision, tick, next })),
    );
  }
}
