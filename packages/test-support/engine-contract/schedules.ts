import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import type { ScheduleEntry } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { HOUR, MINUTE, payload, type Store } from './store.js';

function entryOf(key: string, fields: Partial<ScheduleEntry> = {}): ScheduleEntry {
  return {
    key,
    revision: randomUUID(),
    cadence: { cron: '0 0 9 * * MON', zone: 'Asia/Seoul' },
    job: { queue: 'mail', name: 'Mail.send', call: payload('é'), tags: [], keys: {} },
    isPaused: false,
    tick: Date.now() + HOUR,
    ...fields,
  };
}

export function describeSchedules(store: Store) {
  describe('stored schedules', () => {
    it('replaces an entry only if it is still the expected one', async () => {
      const { schedules } = store.main.engine;
      const [first, second] = [entryOf('a'), entryOf('a', { cadence: { every: MINUTE } })];
      expect(await schedules.put(first, second)).toBe(false);
      expect(await schedules.put(first, undefined)).toBe(true);
      expect(await schedules.put(second, undefined)).toBe(false);
      expect(await schedules.put(second, { ...first, revision: randomUUID() })).toBe(false);
      expect(await schedules.put(second, { ...first, tick: first.tick + 1 })).toBe(false);
      expect(await schedules.get('a')).toEqual(first);

      expect(await schedules.put(second, first)).toBe(true);
      expect(await (await store.join()).engine.schedules.get('a')).toEqual(second);
    });

    it('lists by key, removes and clears', async () => {
      const { engine } = store.main;
      const { schedules } = engine;
      const [a, b, c, d] = ['a', 'b', 'c', 'd'].map((key) => entryOf(key));
      for (const entry of [c, a, d, b]) await schedules.put(entry, undefined);
      expect(await schedules.list({ limit: 2 })).toEqual({ items: [a, b], next: 'b' });
      expect([await schedules.remove('b'), await schedules.remove('b')]).toEqual([true, false]);
      expect(await schedules.get('b')).toBeUndefined();
      expect(await schedules.list({ limit: 2, after: 'b' })).toEqual({ items: [c, d] });

      await engine.clear();
      expect(await schedules.list({ limit: 2 })).toEqual({ items: [] });
    });

    it('gives a due schedule to one caller, and to another if it is not advanced', async () => {
      const { engine, watcher } = store.main;
      const tick = Date.now() - MINUTE;
      const due = ['a', 'b', 'c'].map((key) => entryOf(key, { tick }));
      for (const entry of [...due, entryOf('paused', { tick, isPaused: true }), entryOf('later')]) {
        await engine.schedules.put(entry, undefined);
      }
      await until(() => watcher.schedulesDue > 0);

      const other = (await store.join()).engine.schedules;
      const first = await engine.schedules.takeDue(2);
      const taken = [...first, ...(await other.takeDue(9))];
      expect(first).toHaveLength(2);
      expect(taken.sort((x, y) => x.key.localeCompare(y.key))).toMatchObject(
        due.map((entry) => ({ ...entry })),
      );
      expect(taken[0].overdue).toBeGreaterThanOrEqual(MINUTE);
      expect(await other.takeDue(9)).toEqual([]);

      await engine.fastForward(MINUTE);
      let retaken = 0;
      await until(async () => (retaken += (await other.takeDue(9)).length) >= 3, 2000);
      expect(retaken).toBe(3);
    });

    it('advances a schedule once, and not if it was edited or removed', async () => {
      const { schedules } = store.main.engine;
      const tick = Date.now() - 1;
      const [kept, edited, removed] = ['a', 'b', 'c'].map((key) => entryOf(key, { tick }));
      for (const entry of [kept, edited, removed]) await schedules.put(entry, undefined);
      const taken = await schedules.takeDue(9);
      const edit = entryOf('b');
      await schedules.put(edit, edited);
      await schedules.remove('c');

      await schedules.advance(taken.map((schedule) => ({ schedule, next: tick + HOUR })));
      await schedules.advance([{ schedule: kept, next: tick + 2 * HOUR }]);
      const { items } = await schedules.list({ limit: 9 });
      expect(items).toEqual([{ ...kept, tick: tick + HOUR }, edit]);
    });

    it('keeps the time at which a schedule is due through a pause that keeps its tick', async () => {
      const { engine } = store.main;
      const entry = entryOf('a');
      await engine.schedules.put(entry, undefined);
      await engine.fastForward(45 * MINUTE);
      const paused = { ...entry, revision: randomUUID(), isPaused: true };
      await engine.schedules.put(paused, entry);
      await engine.fastForward(5 * HOUR);
      await engine.schedules.put({ ...entry, revision: randomUUID() }, paused);

      expect(Math.round((await engine.fastForward(24 * HOUR)) / MINUTE)).toBe(15);
    });

    it('fast-forwards from tick to tick', async () => {
      const { engine } = store.main;
      const entry = entryOf('a');
      await engine.schedules.put(entry, undefined);

      for (const tick of [entry.tick, entry.tick + HOUR]) {
        expect(await engine.schedules.takeDue(9)).toEqual([]);
        const passed = await engine.fastForward(24 * HOUR);
        expect(Math.round(passed / MINUTE)).toBe(60);
        const [schedule] = await engine.schedules.takeDue(9);
        expect([schedule.tick, schedule.overdue < MINUTE]).toEqual([tick, true]);
        await engine.schedules.advance([{ schedule, next: tick + HOUR }]);
      }
    });
  });
}
