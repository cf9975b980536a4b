import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import type { ScheduleEntry, ScheduleStore } from 'nestjs-async/internal/engine';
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

async function put(schedules: ScheduleStore, { isPaused, ...entry }: ScheduleEntry) {
  const stored = await schedules.change({ type: 'put', ...entry });
  return isPaused
    ? schedules.change({ type: 'pause', key: entry.key, revision: entry.revision })
    : stored;
}

export function describeSchedules(store: Store) {
  describe('stored schedules', () => {
    it('tells the time, which `fastForward` does not move', async () => {
      await store.main.skip(5 * HOUR);
      expect(Math.abs((await store.main.engine.schedules.now()) - Date.now())).toBeLessThan(MINUTE);
    });

    it('keeps the revision and the tick of a schedule until its cadence changes', async () => {
      const { schedules } = store.main.engine;
      const first = entryOf('a');
      expect(await put(schedules, first)).toEqual(first);
      const job = { ...first.job, call: payload('changed') };
      const cadence = { zone: 'Asia/Seoul', cron: '0 0 9 * * MON' };
      expect(await put(schedules, entryOf('a', { job, cadence, tick: 5 }))).toEqual({
        ...first,
        job,
      });

      const second = entryOf('a', { cadence: { every: MINUTE }, tick: first.tick + 7 });
      expect([await put(schedules, second), await put(schedules, second)]).toEqual([
        second,
        second,
      ]);
      expect(await (await store.join()).engine.schedules.get('a')).toEqual(second);
    });

    it('pauses through an edit, and resumes at the later tick', async () => {
      const { schedules } = store.main.engine;
      const entry = entryOf('a');
      const resume = (revision: string, tick: number) =>
        schedules.change({ type: 'resume', key: 'a', revision, tick });
      const pause = (revision: string) => schedules.change({ type: 'pause', key: 'a', revision });
      const [one, two, three, four] = Array.from({ length: 4 }, () => randomUUID());
      expect([await pause(one), await resume(one, 1)]).toEqual([undefined, undefined]);
      await put(schedules, entry);
      expect(await resume(one, entry.tick + HOUR)).toEqual(entry);

      const paused = { ...entry, revision: one, isPaused: true };
      expect([await pause(one), await pause(one)]).toEqual([paused, paused]);
      expect(await resume(two, entry.tick - 1)).toEqual({ ...entry, revision: two });

      await pause(three);
      const edit = entryOf('a', { cadence: { every: MINUTE } });
      expect(await put(schedules, edit)).toEqual({ ...edit, isPaused: true });
      const tick = edit.tick + HOUR;
      expect(await resume(four, tick)).toEqual({ ...edit, revision: four, tick });
    });

    it('lists by tag', async () => {
      const { schedules } = store.main.engine;
      const tagged = (key: string, ...tags: string[]) =>
        entryOf(key, { job: { ...entryOf(key).job, tags } });
      const entries = [
        tagged('a', 't'),
        tagged('b', 'u'),
        tagged('c', 'u', 't'),
        tagged('d', 't'),
        tagged('e', 't'),
      ];
      for (const entry of entries) await put(schedules, entry);
      await put(schedules, tagged('d', 'u'));

      const [a, , c, , e] = entries;
      expect(await schedules.list({ limit: 2 }, 't')).toEqual({ items: [a, c], next: 'c' });
      expect(await schedules.list({ limit: 2, after: 'c' }, 't')).toEqual({ items: [e] });
    });

    it('lists by key, removes and clears', async () => {
      const { engine } = store.main;
      const { schedules } = engine;
      const [a, b, c, d] = ['a', 'b', 'c', 'd'].map((key) => entryOf(key));
      for (const entry of [c, a, d, b]) await put(schedules, entry);
      expect(await schedules.list({ limit: 2 })).toEqual({ items: [a, b], next: 'b' });
      const remove = () => schedules.change({ type: 'remove', key: 'b' });
      expect([await remove(), await remove()]).toEqual([b, undefined]);
      expect(await schedules.get('b')).toBeUndefined();
      expect(await schedules.list({ limit: 2, after: 'b' })).toEqual({ items: [c, d] });

      await engine.testing.clear();
      expect(await schedules.list({ limit: 2 })).toEqual({ items: [] });
    });

    it('shows the longest due schedules, and takes none', async () => {
      const { schedules } = store.main.engine;
      const [b, a] = ['b', 'a'].map((key, n) => entryOf(key, { tick: Date.now() - HOUR + n }));
      const paused = entryOf('paused', { tick: b.tick, isPaused: true });
      for (const entry of [a, b, paused, entryOf('later')]) await put(schedules, entry);
      expect([await schedules.peekDue(1), await schedules.peekDue(9)]).toEqual([[b], [b, a]]);
      expect(await schedules.takeDue(9)).toHaveLength(2);
    });

    it('gives a due schedule to one caller, and to another if it is not advanced', async () => {
      const { engine, watcher } = store.main;
      const tick = Date.now() - MINUTE;
      const due = ['a', 'b', 'c'].map((key) => entryOf(key, { tick }));
      for (const entry of [...due, entryOf('paused', { tick, isPaused: true }), entryOf('later')]) {
        await put(engine.schedules, entry);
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

      await engine.testing.fastForward(MINUTE);
      let retaken = 0;
      await until(async () => (retaken += (await other.takeDue(9)).length) >= 3, 2000);
      expect(retaken).toBe(3);
    });

    it('advances a schedule once, and not if it was edited or removed', async () => {
      const { schedules } = store.main.engine;
      const tick = Date.now() - 1;
      const [kept, edited, removed] = ['a', 'b', 'c'].map((key) => entryOf(key, { tick }));
      for (const entry of [kept, edited, removed]) await put(schedules, entry);
      const taken = await schedules.takeDue(9);
      const edit = entryOf('b', { cadence: { every: HOUR } });
      await put(schedules, edit);
      await schedules.change({ type: 'remove', key: 'c' });

      await schedules.advance(taken.map((schedule) => ({ schedule, next: tick + HOUR })));
      await schedules.advance([{ schedule: kept, next: tick + 2 * HOUR }]);
      const { items } = await schedules.list({ limit: 9 });
      expect(items).toEqual([{ ...kept, tick: tick + HOUR }, edit]);
    });

    it('keeps the time at which a schedule is due through a pause that keeps its tick', async () => {
      const { engine } = store.main;
      const entry = entryOf('a');
      await put(engine.schedules, entry);
      await engine.testing.fastForward(45 * MINUTE);
      await engine.schedules.change({ type: 'pause', key: 'a', revision: randomUUID() });
      await engine.testing.fastForward(5 * HOUR);
      await engine.schedules.change({
        type: 'resume',
        key: 'a',
        revision: randomUUID(),
        tick: entry.tick,
      });

      expect(Math.round((await engine.testing.fastForward(24 * HOUR)) / MINUTE)).toBe(15);
    });

    it('fast-forwards from tick to tick', async () => {
      const { engine } = store.main;
      const entry = entryOf('a');
      await put(engine.schedules, entry);

      for (const tick of [entry.tick, entry.tick + HOUR]) {
        expect(await engine.schedules.takeDue(9)).toEqual([]);
        const passed = await engine.testing.fastForward(24 * HOUR);
        expect(Math.round(passed / MINUTE)).toBe(60);
        const [schedule] = await engine.schedules.takeDue(9);
        expect([schedule.tick, schedule.overdue < MINUTE]).toEqual([tick, true]);
        await engine.schedules.advance([{ schedule, next: tick + HOUR }]);
      }
    });
  });
}
