import { describe, expect, it, jest } from '@jest/globals';
import { currentTask } from 'nestjs-async';
import { until } from '../waiting.js';
import type { Start } from './start.js';

const idle = { workers: false };
const DAY = 86_400_000;

export function describeStoredSchedules(start: Start) {
  describe('a stored schedule', () => {
    it('stores a job for each tick of its cron expression, in its zone', async () => {
      const { work, schedules, advance } = await start({}, idle);
      const ticks = [];
      work.behaviour = () => ticks.push(currentTask().scheduledFor);
      const timing = { cron: '0 0 9 * * *', zone: 'Asia/Seoul' };
      const { nextRunAt } = await schedules.upsert('report:acme', timing, work.run, ['acme']);
      expect(nextRunAt.toISOString()).toMatch(/T00:00:00.000Z$/);
      await advance(+nextRunAt - Date.now() + 2.5 * DAY);
      expect(work.runs).toEqual(['acme', 'acme', 'acme']);
      expect(ticks.map((tick) => tick - +nextRunAt)).toEqual([0, DAY, 2 * DAY]);
    });

    it('follows an edit, a pause and a removal from another process', async () => {
      const [web, { work, advance }] = [await start({}, idle), await start({}, idle)];
      await web.schedules.upsert('r', { every: '1h' }, web.work.run, ['old']);
      await web.schedules.upsert('r', { every: '5h' }, web.work.run, ['new']);
      await advance('6h');
      expect(work.runs).toEqual(['new']);

      expect([await web.schedules.pause('r'), await web.schedules.pause('x')]).toEqual([
        true,
        false,
      ]);
      await web.schedules.upsert('r', { every: '2h' }, web.work.run, ['paused']);
      await advance('1d');
      expect(await web.schedules.list()).toMatchObject({
        items: [
          { key: 'r', every: 7_200_000, name: 'Work.run', isPaused: true, nextRunAt: undefined },
        ],
      });
      await web.schedules.resume('r');
      await advance('3h');
      expect([await web.schedules.remove('r'), await web.schedules.get('r')]).toEqual([
        true,
        undefined,
      ]);
      await advance('1d');
      expect(work.runs).toEqual(['new', 'paused']);
    });

    it('runs the latest missed tick once, and each tick once in the cluster', async () => {
      const web = await start({}, idle);
      const { nextRunAt } = await web.schedules.upsert('r', { every: 100 }, web.work.run, [1]);
      await until(() => Date.now() > +nextRunAt + 500);
      const ticks = [];
      await web.jobs.pause('work');
      for (const { work } of await Promise.all([start(), start()])) {
        work.behaviour = () => ticks.push(+currentTask().scheduledFor);
      }
      await web.jobs.resume('work');
      await until(() => ticks.length >= 8);
      await web.schedules.remove('r');
      expect(new Set(ticks).size).toBe(ticks.length);
      expect(Math.min(...ticks)).toBeGreaterThanOrEqual(+nextRunAt + 500);
    });

    it('runs beside many that are due together', async () => {
      const { work, schedules, advance } = await start({}, idle);
      const timing = { cron: '0 0 1 1 *', zone: 'UTC' };
      await Promise.all(
        Array.from({ length: 600 }, (_, n) => schedules.upsert(`t${n}`, timing, work.run, [n])),
      );
      const { nextRunAt } = await schedules.get('t0');
      await advance(+nextRunAt - Date.now() + DAY);
      expect(new Set(work.runs).size).toBe(600);
      expect(work.runs).toHaveLength(600);
    });

    it("ticks with its method's options of today", async () => {
      const old = await start({ queue: 'old', name: 'Reports.send', priority: 1 }, idle);
      await old.schedules.upsert('r', { every: '1h' }, old.work.run, ['acme']);
      await old.app.close();
      const today = { formerNames: ['Reports.send'], priority: 2, dedupeKey: (tenant) => tenant };
      const { jobs, schedules, advance } = await start(today, idle);
      await jobs.pause('work');
      await advance('200m');
      const job = { name: 'Work.run', queue: 'work' };
      expect((await jobs.list()).items).toMatchObject([{ ...job, priority: 2 }]);
      expect(await schedules.get('r')).toMatchObject(job);
    });

    it('is refused if it is invalid, never comes, or has no durable method', async () => {
      const { work, schedules } = await start({}, idle);
      const upsert = (timing, method = work.run) => schedules.upsert('r', timing, method, []);
      await expect(upsert({ cron: '0 0 25 * * *' })).rejects.toThrow("'r'");
      await expect(upsert({ cron: '0 0 0 30 2 *' })).rejects.toThrow('never');
      await expect(upsert({ cron: '@daily', zone: 'Mars/Base' })).rejects.toThrow('zone');
      await expect(upsert({ cron: '@daily', every: '1h' })).rejects.toThrow('Keep one');
      await expect(upsert({})).rejects.toThrow('cron');
      await expect(upsert({ every: '1h' }, work.recover)).rejects.toThrow(
        'needs a @Durable method',
      );
      expect((await schedules.list()).items).toEqual([]);
    });
  });
}

/** For a store on a server. PGlite reads the clock of its process. */
export function describeWrongClock(start: Start) {
  describe('a process whose clock is wrong', () => {
    it("begins a stored schedule by the store's clock", async () => {
      const { work, schedules } = await start({}, idle);
      const now = Date.now();
      const wrongClock = jest.spyOn(Date, 'now').mockReturnValue(now + 3_600_000);
      const stored = schedules.upsert('r', { every: '1m' }, work.run, []);
      const { nextRunAt } = await stored.finally(() => wrongClock.mockRestore());
      expect(+nextRunAt - now).toBeGreaterThan(59_000);
      expect(+nextRunAt - now).toBeLessThan(600_000);
    });
  });
}
