import { hostname } from 'node:os';
import { describe, expect, it } from '@jest/globals';
import { latch, until } from '../waiting.js';
import { Gone, type Start } from './start.js';

const idle = { workers: false };

export function describeOperators(start: Start) {
  describe('an operator', () => {
    it("shows that no worker has the class of a job's argument", async () => {
      class Parcel {}
      const { add, jobs } = await start({}, { workers: false, classes: [Parcel] });
      const id = await add(new Parcel());
      const worker = await start();
      await until(async () => (await worker.jobs.health()).unservedJobs.length === 1);
      await until(async () => (await jobs.get(id)).waitingFor === 'no-worker');
      expect(await jobs.queueStats()).toMatchObject([{ backlog: { noWorker: 1, slot: 0 } }]);

      await start({}, { classes: [Parcel] });
      expect(await jobs.finished(id)).toMatchObject({ state: 'completed' });
    });

    it('sees the workers, and which one ran an attempt or is missing', async () => {
      const { add, jobs } = await start({}, idle);
      const id = await add(1);
      expect(await jobs.workers()).toEqual([]);
      expect(await jobs.get(id)).toMatchObject({ waitingFor: 'no-worker' });
      expect(await jobs.queueStats()).toMatchObject([{ backlog: { noWorker: 1, slot: 0 } }]);
      await jobs.pause('work');

      const { app, work } = await start({}, { queues: { work: { concurrency: 1 } } });
      const gate = latch();
      work.behaviour = () => gate.opened;
      await jobs.resume('work');
      await until(() => work.runs.length === 1);
      expect(await jobs.get(await add(2))).toMatchObject({ waitingFor: 'worker' });
      expect(await jobs.queueStats()).toMatchObject([{ backlog: { noWorker: 0, slot: 1 } }]);
      const workers = await jobs.workers();
      const [startedAt, lastSeenAt] = [expect.any(Date), expect.any(Date)];
      const own = { host: hostname(), pid: process.pid, queues: ['work'], running: 1 };
      expect(workers).toEqual([{ id: expect.any(String), startedAt, lastSeenAt, ...own }]);
      const attempts = [{ worker: workers[0].id }];
      expect(await jobs.get(id)).toMatchObject({ attempts });
      gate.open();
      expect(await jobs.finished(id)).toMatchObject({ attempts });
      await app.close();
      expect(await jobs.workers()).toEqual([]);
    });

    it.each(['run', 'work.RUN', 'Work. run'])("is told the full name for '%s'", async (name) => {
      const { add, jobs } = await start({}, idle);
      await add(1);
      for (const call of ['list', 'count', 'cancelAll', 'deleteAll', 'retryAll', 'promoteAll']) {
        await expect(jobs[call]({ name })).rejects.toThrow("Use the full name: 'Work.run'.");
      }
      expect(await jobs.cancelAll({ name: 'Other.run' })).toBe(0);
      expect(await jobs.cancelAll({ name: 'Work.run' })).toBe(1);
    });

    it("may use such a name if another service's worker or jobs have it", async () => {
      const { jobs } = await start({}, idle);
      const other = await start({ name: 'run', queue: 'other', delay: '1d' });
      await until(async () => (await jobs.workers()).length === 1);
      expect(await jobs.count({ name: 'run' })).toBe(0);
      await other.add(1);
      await other.app.close();
      expect(await jobs.cancelAll({ name: 'run', tag: 'none' })).toBe(0);
      expect(await jobs.cancelAll({ name: 'run' })).toBe(1);
    });

    it('pauses one process, and the others go on', async () => {
      const [paused, other] = [await start(), await start()];
      await paused.jobs.pause('work', { local: true });
      for (const n of [1, 2, 3]) await paused.jobs.finished(await paused.add(n));
      expect([paused.work.runs, other.work.runs]).toEqual([[], [1, 2, 3]]);
      expect(await other.jobs.queueStats()).toMatchObject([{ isPaused: false }]);

      await other.app.close();
      await paused.jobs.resume('work', { local: true });
      await paused.jobs.finished(await paused.add(4));
      await expect(paused.jobs.pause('wrok', { local: true })).rejects.toThrow("'wrok'");
    });

    it('sees that no worker serves a queue which the only one has paused for itself', async () => {
      const [paused, web, other] = [
        await start(),
        await start({}, idle),
        await start({ name: 'Other.run', queue: 'other' }),
      ];
      const unservedAre = async (count: number) => {
        for (const { jobs } of [paused, web, other]) {
          await until(async () => (await jobs.health()).unservedJobs.length === count);
        }
      };
      await paused.jobs.pause('work', { local: true });
      const id = await web.add(1);
      await until(async () => (await web.jobs.get(id)).waitingFor === 'no-worker');
      expect((await web.jobs.queueStats()).at(-1).backlog).toMatchObject({ noWorker: 1, slot: 0 });
      expect(await web.jobs.workers()).toMatchObject([{ queues: [] }, { queues: ['other'] }]);
      await unservedAre(1);

      await paused.jobs.resume('work', { local: true });
      await web.jobs.finished(id);
      await until(async () => (await web.jobs.workers())[0].queues.includes('work'));
      await unservedAre(0);
    });

    it('sees a stored schedule that is due while there is no worker', async () => {
      const { work, jobs, schedules } = await start({}, idle);
      await schedules.upsert('later', { every: '1h' }, work.run, [1]);
      await schedules.upsert('paused', { every: '100ms' }, work.run, [2]);
      await schedules.pause('paused');
      await schedules.upsert('due', { every: '100ms' }, work.run, [3]);
      await until(async () => (await jobs.health()).unservedJobs.length > 0);
      const unservedJobs = [{ queue: 'work', name: 'Work.run' }];
      expect(await jobs.health()).toMatchObject({ ok: true, unservedJobs });
      expect(await jobs.queueStats()).toMatchObject([{ ready: 0, backlog: { noWorker: 1 } }]);
      await jobs.pause('work');
      expect(await jobs.queueStats()).toMatchObject([{ backlog: { noWorker: 0 } }]);
      await jobs.resume('work');

      await start();
      expect(await jobs.health()).toMatchObject({ unservedJobs: [] });
      expect(await jobs.queueStats()).toMatchObject([{ backlog: { noWorker: 0 } }]);
    });

    it('lists the oldest first, by finish time, and with arguments only if asked', async () => {
      const { add, jobs, advance } = await start({}, idle);
      const ids = [await add('a', new Date(0)), await add('b')];
      await advance();
      await add('c');
      expect((await jobs.list()).items[0]).not.toHaveProperty('args');
      const { items } = await jobs.list({ order: 'oldest', withArguments: true });
      expect(items.map(({ args }) => args)).toEqual([['a', new Date(0)], ['b'], ['c']]);
      const later = new Date(Date.now() + 60_000);
      expect((await jobs.list({ finishedBefore: later })).items).toMatchObject(
        ids.toReversed().map((id) => ({ id })),
      );
      expect(await jobs.deleteAll({ finishedBefore: '1h' })).toBe(0);
    });

    it('acts only on the ids that were confirmed, if they are still in that state', async () => {
      const { add, work, jobs, advance } = await start({}, idle);
      work.behaviour = () => Promise.reject(new Gone());
      const [first, retried, other] = [await add(1), await add(2), await add(3)];
      await advance();
      await jobs.retry(retried);
      const ids = [first, retried, 'none'];
      const page = await jobs.list({ ids, limit: 1, order: 'oldest', withArguments: true });
      expect(page.items).toMatchObject([{ args: [1] }]);
      expect(await jobs.list({ ids, order: 'oldest', after: page.next })).toMatchObject({
        items: [{ id: retried }],
        next: undefined,
      });
      expect([await jobs.count({ ids }), await jobs.deleteAll({ ids: [] })]).toEqual([2, 0]);
      expect(await jobs.deleteAll({ ids, state: 'dead' })).toBe(1);
      expect((await jobs.list()).items).toMatchObject([{ id: other }, { id: retried }]);
      await expect(jobs.count({ ids: Array(1_001).fill('x') })).rejects.toThrow('at most 1000 ids');
    });

    it("sees how each method's attempts have ended", async () => {
      const { add, work, jobs, advance } = await start({}, idle);
      work.behaviour = (error) =>
        error && Promise.reject(error === 'gone' ? new Gone() : new Error());
      await Promise.all([add(), add(), add('gone'), add('again')]);
      await advance();
      expect(await jobs.outcomes({ minutes: '5' })).toEqual([
        { queue: 'work', name: 'Work.run', completed: 2, recovered: 0, retried: 1, dead: 1 },
      ]);
    });

    it('has dead letters removed after keepDead', async () => {
      const { add, work, jobs, uncaught } = await start({}, { queues: { work: { keepDead: 0 } } });
      work.behaviour = () => Promise.reject(new Gone());
      const id = await add(1);
      await until(() => uncaught.length > 0);
      await until(async () => (await jobs.get(id)) === undefined);
      expect((await jobs.deadLetters()).items).toEqual([]);
    });
  });
}
