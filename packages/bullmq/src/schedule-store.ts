import { pageOf } from 'nestjs-async/internal';
import type {
  DueSchedule,
  Page,
  PageRequest,
  ScheduleEntry,
  ScheduleStore,
} from 'nestjs-async/internal/engine';
import { fromLua, wellFormed, type LuaList } from './lua/scripts.js';
import { scriptBatchesOf, type Store } from './store.js';

interface Row {
  readonly entry: string;
  readonly tick: number;
}

function toEntry({ entry, tick }: Row): ScheduleEntry {
  return { ...(JSON.parse(entry) as ScheduleEntry), tick };
}

/** BullMQ's job schedulers read cron in another way, and cannot be paused one by one. */
export class RedisScheduleStore implements ScheduleStore {
  constructor(private readonly store: Store) {}

  put(entry: ScheduleEntry, expected: ScheduleEntry | undefined): Promise<boolean> {
    const { key, revision, cadence, job, isPaused, tick } = entry;
    const json = JSON.stringify({ key, revision, cadence, job, isPaused });
    return this.store.run('putSchedule', {
      key: wellFormed(key),
      row: { entry: json, revision, tick, isPaused },
      expected: expected && { revision: expected.revision, tick: expected.tick },
    });
  }

  async get(key: string): Promise<ScheduleEntry | undefined> {
    const row = await this.store.run<Row | undefined>('getSchedule', wellFormed(key));
    return row && toEntry(row);
  }

  async list({ limit, after }: PageRequest): Promise<Page<ScheduleEntry>> {
    const input = { limit: limit + 1, after: after && wellFormed(after) };
    const rows = fromLua(await this.store.run<LuaList<Row>>('listSchedules', input));
    return pageOf(
      rows.map(toEntry).map((item) => ({ item, position: item.key })),
      limit,
    );
  }

  remove(key: string): Promise<boolean> {
    return this.store.run('removeSchedule', wellFormed(key));
  }

  async takeDue(limit: number): Promise<DueSchedule[]> {
    type DueRow = Row & { overdue: number };
    const rows = fromLua(await this.store.run<LuaList<DueRow>>('takeDueSchedules', limit));
    return rows.map((row) => ({ ...toEntry(row), overdue: row.overdue }));
  }

  async advance(moves: readonly { schedule: ScheduleEntry; next: number }[]): Promise<void> {
    const inputs = moves.map(({ schedule: { key, revision, tick }, next }) => ({
      key: wellFormed(key),
      revision,
      tick,
      next,
    }));
    for (const batch of scriptBatchesOf(inputs)) await this.store.run('advanceSchedules', batch);
  }
}
