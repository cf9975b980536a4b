import { describe, expect, it } from '@jest/globals';
import { currentTask } from 'nestjs-async';
import { currentJob, enqueued, JobNotFoundError, RetryLater } from 'nestjs-async/durable';
import { UnstorableArgumentError, withJobOptions } from 'nestjs-async/durable';
import { clearDurableJobs } from 'nestjs-async/testing';
import { latch, until } from '../waiting.js';
import { Declined, Gone, type Start } from './start.js';

const idle = { workers: false };

export function describeHistory(start: Start) {
  describe('a handle', () => {
    it('leads from another process to the state, progress and result', async () => {
      const web = await start({ tags: (order) => [`order:${order}`], priority: '5' }, idle);
      const id = await web.add(7);
      expect(await web.jobs.get(id)).toMatchObject({
        id,
        name: 'Work.run',
        queue: 'work',
        state: 'waiting',
        waitingFor: 'no-worker',
        priority: 5,
        tags: ['order:7'],
        attempts: [],
        finishedAt: undefined,
      });
      await web.jobs.pause('work');

      const { work } = await start();
      const gate = latch();
      work.behaviour = async () => {
        for (let row = 1; row <= 50_000; row++) currentJob().setProgress(row);
        await gate.opened;
        currentJob().setProgress({ done: true });
        currentJob().setResult({ id: currentTask().id, at: new Date(0), size: 1n });
      };
      const finished = web.jobs.finished(id);
      await web.jobs.resume('work');
      await until(async () => (await web.jobs.get(id)).progress === 50_000);
      expect(await web.jobs.get(id)).toMatchObject({
        state: 'running',
        attempts: [{ attempt: 1, outcome: 'running' }],
      });
      gate.open();
      expect(await finished).toMatchObject({
        state: 'completed',
        progress: { done: true },
        result: { id, at: new Date(0), size: 1n },
        attempts: [{ outcome: 'completed', startedAt: expect.any(Date) }],
        finishedAt: expect.any(Date),
      });
    });

    it('is that of the job which does the work, for a dropped duplicate', async () => {
      const { add } = await start({ dedupeKey: () => 'one' }, idle);
      expect(await add(1)).toBe(await add(2));
    });

    it('is refused for a call that stored no job', async () => {
      await expect(enqueued(Promise.resolve())).rejects.toThrow(
        /A mock and an @Async.*async function around.*proxyOf\(this\)/,
      );
      expect(() => currentJob()).toThrow('outside a durable job');
    });

    it('is waited for no longer than the caller wants', async () => {
      const { add, jobs } = await start({}, idle);
      const id = await add(1);
      await expect(jobs.finished(id, { timeout: 20 })).rejects.toMatchObject({
        name: 'TimeoutError',
      });
      const controller = new AbortController();
      const waiting = jobs.finished(id, { signal: controller.signal });
      controller.abort('left');
      await expect(waiting).rejects.toBe('left');
      await expect(jobs.finished(crypto.randomUUID())).rejects.toThrow(JobNotFoundError);
      await expect(jobs.finished("no' id")).rejects.toThrow(JobNotFoundError);
      expect(await jobs.get(` ${id.toUpperCase()} `)).toMatchObject({ id });
    });
  });

  describe('the history', () => {
    it('has each attempt with its error and causes, and whether @Recover ran', async () => {
      const { add, work, jobs, advance } = await start({}, idle);
      const inner = new AggregateError([new RangeError('v6'), new TypeError('v4')]);
      work.behaviour = () => Promise.reject(new Declined('no', { cause: inner }));
      const id = await add(1);
      await advance();
      expect(await jobs.get(id)).toMatchObject({ state: 'delayed', recovered: false });
      await advance('2h');

      const errors = [{ name: 'RangeError' }, { name: 'TypeError', message: 'v4' }];
      const error = { name: 'Declined', cause: { name: 'AggregateError', errors } };
      expect(await jobs.get(id)).toMatchObject({
        state: 'completed',
        recovered: true,
        error,
        attempts: [1, 2, 3].map((attempt) => ({ attempt, outcome: 'failed', error })),
      });
      const [{ lastHour }] = await jobs.queueStats();
      expect(lastHour).toEqual({ completed: 0, recovered: 1, retried: 2, dead: 0 });
    });

    it('keeps the last 20 runs of a job that RetryLater has put off, with no attempt spent', async () => {
      const { add, work, jobs, advance } = await start({}, idle);
      work.behaviour = () => work.runs.length < 23 && Promise.reject(new RetryLater('1m'));
      const id = await add(1);
      await advance('30s');
      expect(work.runs).toHaveLength(1);
      await advance('1h');
      const { state, attempts } = await jobs.get(id);
      expect([state, attempts.length]).toEqual(['completed', 20]);
      expect(attempts.slice(-2)).toMatchObject([
        { attempt: 1, outcome: 'postponed' },
        { attempt: 1, outcome: 'completed' },
      ]);
    });

    it('is listed by queue, name, state, tag, time and error, in pages', async () => {
      const { add, work, jobs, advance } = await start({ tags: (n) => `it's ${n % 2}` }, idle);
      work.behaviour = (n) => n === 3 && Promise.reject(new Gone());
      const ids = [await add(0), await add(1), await add(2), await add(3)];
      await advance();
      ids.push(await add(4));
      const find = async (query) => (await jobs.list(query)).items.map(({ id }) => ids.indexOf(id));

      expect(await find({ queue: 'work', name: 'Work.run', since: '1h' })).toEqual([4, 3, 2, 1, 0]);
      expect(await find({ tag: "it's 1" })).toEqual([3, 1]);
      expect(await find({ tag: "it's 0", state: ' Completed' })).toEqual([2, 0]);
      expect(await find({ state: ['dead', 'waiting'] })).toEqual([4, 3]);
      expect([await find({ error: Gone }), await find({ error: 'Gone' })]).toEqual([[3], [3]]);
      expect(await find({ since: new Date(Date.now() + 60_000) })).toEqual([]);
      expect(await find({ name: 'Other.run' })).toEqual([]);
      const { next } = await jobs.list({ limit: '2' });
      expect(await find({ limit: 2, after: next })).toEqual([2, 1]);
      expect(await jobs.count({ state: 'completed' })).toBe(3);
      await expect(find({ state: 'failed' })).rejects.toThrow("one of 'waiting'");
      await expect(find({ tags: 'x' })).rejects.toThrow("no option 'tags'");
    });

    it('keeps nothing with keepFinished 0, but for dead letters', async () => {
      const { add, work, jobs } = await start({}, { queues: { work: { keepFinished: 0 } } });
      work.behaviour = (n) => n === 2 && Promise.reject(new Gone());
      const ids = [await add(1), await add(2)];
      expect(await Promise.all(ids.map((id) => jobs.finished(id)))).toMatchObject([
        { state: 'completed' },
        { state: 'dead' },
      ]);
      expect(await jobs.get(ids[0])).toBeUndefined();
      expect((await jobs.list()).items).toMatchObject([{ id: ids[1] }]);
    });

    it('keeps a cancelled job, and so its id, until its body has stopped', async () => {
      const { work, jobs } = await start({}, { keepFinished: 0 });
      const gate = latch();
      work.behaviour = () => gate.opened;
      const report = withJobOptions(work, { id: 'report' });
      await report.run('first');
      await until(() => work.runs.length === 1);
      await jobs.cancel('report');
      await report.run('dropped');
      const seen = [await jobs.get('report'), await jobs.count(), await jobs.delete('report')];
      gate.open();
      expect(seen).toMatchObject([{ state: 'cancelled' }, 1, false]);

      await until(async () => (await jobs.get('report')) === undefined);
      await report.run('second');
      await until(() => work.runs.length === 2);
      expect(work.runs).toEqual(['first', 'second']);
    });

    it('completes a job whose result cannot be stored, and reports that', async () => {
      const { add, work, jobs, advance, uncaught } = await start({}, idle);
      work.behaviour = () => currentJob().setResult({ stream() {} });
      const id = await add(1);
      await advance();
      expect(await jobs.get(id)).toMatchObject({ state: 'completed', result: undefined });
      expect(uncaught).toHaveLength(1);
      expect(uncaught[0].error).toBeInstanceOf(UnstorableArgumentError);
      expect(uncaught[0].error).toMatchObject({ path: 'result.stream' });
    });

    it('is emptied by clearDurableJobs', async () => {
      const { app, add, work, jobs, schedules, advance } = await start({}, idle);
      await add(1);
      await schedules.upsert('nightly', { every: '1d' }, work.run, [2]);
      await jobs.pause('work');
      await clearDurableJobs(app);
      await add(3);
      await advance('2d');
      expect(work.runs).toEqual([3]);
    });
  });
}
