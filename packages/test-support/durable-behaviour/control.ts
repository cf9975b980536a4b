import { describe, expect, it, jest } from '@jest/globals';
import { currentTask, TaskExecutor } from 'nestjs-async';
import { Durable, JobCancelledError } from 'nestjs-async/durable';
import { nextTurn } from 'nestjs-async/internal';
import { settled } from 'nestjs-async/testing';
import { latch, until } from '../waiting.js';
import { aborted, Declined, Gone, type Start } from './start.js';

const idle = { workers: false };
const range = (length: number) => Array.from({ length }, (_, index) => index);

export function describeControl(start: Start) {
  describe('cancel and promote', () => {
    it('keeps a waiting or a delayed job from running, and runs another early', async () => {
      const { add, work, jobs, advance } = await start({ delay: (n) => (n ? '1d' : 0) }, idle);
      const [waiting, delayed, early] = [await add(0), await add(1), await add(2)];
      expect([await jobs.cancel(waiting), await jobs.cancel(delayed)]).toEqual([true, true]);
      expect([await jobs.promote(early), await jobs.promote(delayed)]).toEqual([true, false]);
      await advance();
      expect(work.runs).toEqual([2]);
      await advance('2d');
      expect(work.runs).toEqual([2]);
      expect([await jobs.cancel(waiting), await jobs.cancel(early)]).toEqual([false, false]);
      expect(await jobs.finished(waiting)).toMatchObject({ state: 'cancelled' });
    });

    it('aborts a job in another process, which is neither retried nor recovered', async () => {
      const [web, worker] = [await start({}, idle), await start()];
      let reason;
      worker.work.behaviour = async () => {
        await aborted();
        reason = currentTask().signal.reason;
        throw new Declined();
      };
      const id = await web.add(1);
      await until(() => worker.work.runs.length === 1);
      expect(await web.jobs.cancel(id)).toBe(true);
      await until(() => reason);
      await worker.advance('1d');
      expect(reason).toBeInstanceOf(JobCancelledError);
      expect([worker.work.runs, worker.uncaught]).toEqual([[1], []]);
      const attempts = [{ outcome: 'cancelled' }];
      expect(await web.jobs.get(id)).toMatchObject({ state: 'cancelled', attempts });
    });
  });

  it('survives cancels that race with claims, when nothing is kept', async () => {
    const { add, jobs, advance, uncaught } = await start({}, { keepFinished: 0 });
    await Promise.all(range(40).map(async (n) => jobs.cancel(await add(n))));
    await advance();
    expect([await jobs.count(), uncaught]).toEqual([0, []]);
  });

  it('runs no @Recover for a job that fails just after a cancel', async () => {
    const [web, worker] = [await start({}, idle), await start({}, idle)];
    worker.work.behaviour = () => {
      const { id, attempt } = currentTask();
      const failure = () => Promise.reject(new Declined());
      return attempt === 3 ? web.jobs.cancel(id).then(failure) : failure();
    };
    await web.add(1);
    await worker.advance('3h');
    expect(worker.work.runs).toEqual([1, 1, 1]);
  });

  describe('bulk actions', () => {
    it('act on what the filter matches, and keep the ids', async () => {
      const { add, work, jobs, advance } = await start({ tags: (n) => [`n:${n % 2}`] }, idle);
      work.behaviour = () => Promise.reject(new Gone());
      const ids = await Promise.all(range(6).map((n) => add(n)));
      await advance();
      expect(await jobs.deadLetterGroups()).toEqual([
        { queue: 'work', name: 'Work.run', error: 'Gone', count: 6 },
      ]);
      work.behaviour = () => {};
      expect(await jobs.deleteAll({ tag: 'n:0' })).toBe(3);
      expect(await jobs.retryAll({ error: 'Other' })).toBe(0);
      expect(await jobs.retryAll()).toBe(3);
      await advance();
      const { items } = await jobs.list({ state: 'completed' });
      expect(items.map(({ id }) => id)).toEqual([ids[5], ids[3], ids[1]]);
    });

    it('delete no waiting job that runs, in a backlog of quick ones', async () => {
      const { add, work, jobs, app } = await start({}, { queues: { work: { concurrency: 1 } } });
      const [reached, gate] = [latch(), latch()];
      work.behaviour = (index) => index === 100 && (reached.open(), gate.opened);
      await jobs.pause('work');
      await Promise.all(range(400).map((index) => add(index)));
      await jobs.resume('work');
      await reached.opened;

      const deleted = await jobs.deleteAll({ queue: 'work', state: 'waiting' });
      gate.open();
      await settled(app, { timeout: '50s' });
      expect([deleted, work.runs]).toEqual([299, range(101)]);
      expect(await jobs.count({ state: 'completed' })).toBe(101);
    });

    it('go past one step, and refuse an empty filter', async () => {
      const { work, jobs } = await start({}, idle);
      await Promise.all(range(1_100).map((n) => work.run(n)));
      await expect(jobs.cancelAll({})).rejects.toThrow('empty filter');
      await expect(jobs.deleteAll({ tag: undefined })).rejects.toThrow('empty filter');
      await expect(jobs.cancelAll({ queue: 'work', tag: undefined })).rejects.toThrow(
        'tag must be',
      );
      expect(await jobs.cancelAll({ queue: 'work' })).toBe(1_100);
      expect(await jobs.deleteAll({ state: 'cancelled' })).toBe(1_100);
      expect(await jobs.count()).toBe(0);
    });
  });

  describe('a queue', () => {
    it('stays paused for a process that boots later, until it is resumed', async () => {
      const web = await start({}, idle);
      await web.jobs.pause('work');
      const id = await web.add(1);
      const worker = await start();
      await worker.advance();
      expect(worker.work.runs).toEqual([]);
      expect(await web.jobs.get(id)).toMatchObject({ state: 'waiting', waitingFor: 'resume' });
      expect(await web.jobs.queueStats()).toMatchObject([{ isPaused: true, ready: 1 }]);
      await web.jobs.resume('work');
      expect(await web.jobs.finished(id)).toMatchObject({ state: 'completed' });
      await expect(web.jobs.pause('wrok')).rejects.toThrow("Known queues: 'work'");
    });

    it('starts no job of a backlog of quick ones once pause has resolved', async () => {
      const [web, worker] = [await start({}, idle), await start()];
      const paused = latch<Promise<void>>();
      worker.work.behaviour = (n) => {
        if (n === 200) paused.open(web.jobs.pause('work'));
        return new Promise((end) => setTimeout(end, 5));
      };
      await Promise.all(range(1_000).map((n) => web.work.run(n)));
      await paused.opened;
      const before = worker.work.runs.length;
      await worker.advance();
      expect(worker.work.runs).toHaveLength(before);

      await web.jobs.resume('work');
      await worker.advance();
      expect(worker.work.runs.toSorted((a, b) => a - b)).toEqual(range(1_000));
    });

    it('takes its slots from setConcurrency, in every process and after a restart', async () => {
      const web = await start({}, idle);
      await web.jobs.setConcurrency('work', '2');
      const { work, runtime } = await start();
      const gate = latch();
      work.behaviour = () => gate.opened;
      await Promise.all(range(12).map((n) => web.add(n)));
      await until(async () => (await web.jobs.count({ state: 'running' })) >= 2);
      expect(runtime.executors.find('durable:work').limits.maxPoolSize).toBe(2);
      expect(await web.jobs.count({ state: 'waiting' })).toBe(10);

      await web.jobs.setConcurrency('work', 11);
      await until(() => work.runs.length === 11);
      await web.jobs.setConcurrency('work', null);
      await until(() => runtime.executors.find('durable:work').limits.maxPoolSize === 8);
      gate.open();
    });

    it('is still polled after a test has faked the timers and restored them', async () => {
      jest.useFakeTimers({ doNotFake: ['Date', 'nextTick', 'queueMicrotask', 'setImmediate'] });
      const { add, work } = await start({ delay: 600 }).finally(() => jest.useRealTimers());
      await add('later');
      await until(() => work.runs.length > 0, 20_000);
      expect(work.runs).toEqual(['later']);
    });

    it('is served only by the processes that list it', async () => {
      class Exports {
        @Durable('exports') async run(): Promise<void> {}
      }
      const { app, add, jobs } = await start({}, { workers: 'exports' }, [Exports]);
      await add(1);
      await app.get(Exports).run();
      await settled(app, { timeout: '40s' });
      expect((await jobs.list()).items).toMatchObject([
        { queue: 'exports', state: 'completed' },
        { queue: 'work', state: 'waiting' },
      ]);
      await expect(start({}, { workers: ['exprots'] })).rejects.toThrow("'exprots'");
    });

    it('is reported at the timeout, and stalled, if its jobs ignore theirs', async () => {
      const options = { queues: { work: { concurrency: 1 } } };
      const { add, work, jobs, uncaught } = await start({ timeout: 10 }, options);
      expect(await jobs.health()).toMatchObject({ ok: true, outboxBacklog: 0 });
      const gate = latch();
      work.behaviour = () => gate.opened;
      const id = await add(1);
      await add(2);
      await until(() => uncaught.length > 0);
      expect(uncaught).toMatchObject([{ error: { name: 'TaskTimeoutError' }, task: { id } }]);
      expect(await jobs.health()).toMatchObject({
        ok: false,
        isReachable: true,
        stalledQueues: ['work'],
      });
      expect(work.runs).toEqual([1]);
      gate.open();
    });
  });

  describe('a key', () => {
    const debounce = { key: (id) => id, wait: '30s', maxWait: '100s' };

    it('of a debounce runs the last call, and not later than maxWait', async () => {
      const { add, work, advance } = await start({ debounce }, idle);
      const seen = [];
      work.behaviour = (...args) => seen.push(args.join());
      for (const version of range(7)) {
        await add('a', version);
        await advance('21s');
      }
      expect(seen).toEqual(['a,4']);
      await add('b', 0);
      await advance('31s');
      expect(seen).toEqual(['a,4', 'a,6', 'b,0']);
    });

    it('of a debounce runs by maxWait under calls that never pause', async () => {
      const { add, work } = await start({ debounce: { wait: '200ms', maxWait: '200ms' } });
      const deadline = Date.now() + 40_000;
      while (work.runs.length < 2 && Date.now() < deadline) await add('again').then(nextTurn);
      expect(work.runs.length).toBeGreaterThanOrEqual(2);
    });

    it('of a debounce runs once more after a call during the run, and never beside it', async () => {
      const { add, work, jobs } = await start({ debounce: { wait: 1 } });
      const gate = latch();
      work.behaviour = () => gate.opened;
      await add('first');
      await until(() => work.runs.length === 1);
      await add('second');
      const id = await add('third');
      await until(async () => (await jobs.get(id)).state === 'waiting');
      expect(work.runs).toEqual(['first']);
      gate.open();
      await jobs.finished(id);
      expect(work.runs).toEqual(['first', 'third']);
    });

    it('of a dedupe is passed on to the follow-up of its job', async () => {
      const { add, work, advance } = await start({ dedupeKey: () => 'sync' }, idle);
      work.behaviour = (page) => page < 3 && Promise.all([add(page + 1), add('duplicate')]);
      await add(1);
      await advance();
      expect(work.runs).toEqual([1, 2, 3]);
    });

    it('of a dedupe is passed on through a task that its job starts', async () => {
      const { app, add, work, advance } = await start({ dedupeKey: () => 'sync' }, idle);
      work.behaviour = (page) => page < 3 && app.get(TaskExecutor).submit(() => add(page + 1));
      await add(1);
      await advance();
      expect(work.runs).toEqual([1, 2, 3]);
    });

    it('of a dedupe holds against a dead letter that is retried', async () => {
      const { add, work, jobs, advance } = await start({ dedupeKey: () => 'one' }, idle);
      work.behaviour = (data) => data === 'older' && Promise.reject(new Gone());
      const dead = await add('older');
      await advance();
      await add('newer');
      expect(await jobs.retry(dead)).toBe(false);
      await advance();
      expect(work.runs).toEqual(['older', 'newer']);
    });
  });
}
