import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import {
  attemptOf,
  failure,
  HOUR,
  idsOf,
  MINUTE,
  newJob,
  payload,
  settlement,
  type Store,
} from './store.js';

export function describeClaims(store: Store) {
  describe('adding and claiming', () => {
    it('hands a job to another process as it was stored', async () => {
      const call = { payload: '["é😀 \\u0000 \\" / \\\\",[],{}]', classes: ['class Money'] };
      const job = newJob({ call, priority: -7, scheduledFor: 1_800_000_000_123 });
      const producer = await store.join({ watches: false });

      expect(await producer.engine.writer.add([job])).toEqual([job.id]);
      expect(await store.main.claim(5, 'other')).toEqual([]);
      expect(await store.main.claim()).toMatchObject([
        { ...job, attempt: 1, crashes: 0, loneCrashes: 0, mustAsk: false, isStarted: false },
      ]);
    });

    it('takes empty lists', async () => {
      const { engine } = store.main;
      expect(await engine.writer.add([])).toEqual([]);
      expect(await engine.worker.start([])).toEqual([]);
      expect(await engine.worker.settle([])).toEqual([]);
      expect(await engine.reader.get([])).toEqual([]);
      expect(await engine.workflows.checkpoint([])).toEqual([]);
      expect(await engine.workflows.inboxes([])).toEqual([]);
      expect(await engine.workflows.signal([], { key: 'Approved', dedupe: 'a' })).toBe(0);
      await engine.worker.save([]);
      await engine.reader.follow([]);
      await engine.schedules.advance([]);
      for (const method of ['cancel', 'promote', 'retry', 'delete'] as const) {
        expect(await engine.controls[method]([])).toBe(0);
      }
    });

    it('changes nothing when a known id is added again, in any state', async () => {
      const { main } = store;
      const job = newJob();
      const addAgain = () => main.engine.writer.add([{ ...job, call: payload('changed') }]);
      await main.engine.writer.add([job]);
      expect(await addAgain()).toEqual([job.id]);
      const claim = await main.start();
      await addAgain();
      await main.complete(claim);
      await addAgain();

      expect(claim.call).toEqual(job.call);
      expect(await main.claim()).toEqual([]);
      expect(await main.stateOf(job.id)).toBe('completed');
    });

    it('hands out by priority, and then in the order of adding', async () => {
      const priorities = [0, -1_000_000, 5, 0, 1_000_000, 5, -1, 0];
      const ids = await store.main.add(...priorities.map((priority) => ({ priority })));

      const claims = [...(await store.main.claim(3)), ...(await store.main.claim())];
      expect(idsOf(claims)).toEqual([4, 2, 5, 0, 3, 7, 6, 1].map((index) => ids[index]));
    });

    it('puts a retry behind the jobs that were due before it', async () => {
      const { main } = store;
      const [retried, waiting] = await main.add({}, {});
      await main.fail(await main.start(), { type: 'retry', delay: 0 });
      const [later] = await main.add({});

      expect(idsOf(await main.claim())).toEqual([waiting, retried, later]);
    });

    it('orders by when jobs became due, also if no worker was there to see it', async () => {
      await store.main.stop();
      const producer = await store.join({ watches: false });
      const [delayed, first] = await producer.add({ delay: 500 }, {});
      await until(async () => (await producer.stateOf(delayed)) === 'waiting');
      const [last] = await producer.add({});

      expect(idsOf(await (await store.join()).claim())).toEqual([first, delayed, last]);
    });

    it('gives each job to one of several processes', async () => {
      const workers = [store.main, await store.join(), await store.join()];
      const ids = await store.main.add(...Array.from({ length: 150 }, () => ({})));
      const taken: string[] = [];
      await Promise.all(
        workers.map((worker) =>
          until(async () => taken.push(...idsOf(await worker.claim(7, 'mail', 3))) >= ids.length),
        ),
      );
      expect(taken.sort()).toEqual([...ids].sort());
    });

    it('holds a job back until its delay or its instant', async () => {
      const { main } = store;
      const runAt = Date.now() + 400 * 24 * HOUR;
      const [soon, late, past] = await main.add({ delay: HOUR }, { runAt }, { runAt: 1000 });
      expect(idsOf(await main.claim())).toEqual([past]);
      expect(await main.get(late)).toMatchObject({ state: 'delayed', runAt });

      expect(await main.engine.testing.fastForward(MINUTE)).toBe(MINUTE);
      expect(await main.claim()).toEqual([]);
      const passed = await main.engine.testing.fastForward(24 * HOUR);
      expect(passed).toBeGreaterThan(58 * MINUTE);
      expect(passed).toBeLessThanOrEqual(59 * MINUTE + 1);
      expect(idsOf(await main.claim())).toEqual([soon]);
    });

    it('tells the watcher of due jobs, again and again, until it is unwatched', async () => {
      const { watcher } = store.main;
      const producer = await store.join({ watches: false });
      await producer.add({ queue: 'other', delay: 50 });
      await until(() => watcher.woken.filter((queue) => queue === 'other').length >= 3);

      await store.main.engine.worker.unwatch();
      watcher.woken.length = 0;
      const next = await store.join();
      await producer.add({});
      await until(() => next.watcher.woken.includes('mail'));
      expect(watcher.woken).toEqual([]);
    });

    it('watches a queue that is declared later', async () => {
      const { main } = store;
      await main.declare({ queues: [{ name: 'Lazy/a.b-c', keepFinished: HOUR }] });
      main.watcher.served.push('Lazy/a.b-c');
      const ids = await (await store.join({ watches: false })).add({ queue: 'Lazy/a.b-c' });

      await until(() => main.watcher.woken.includes('Lazy/a.b-c'));
      expect(idsOf(await main.claim(5, 'Lazy/a.b-c'))).toEqual(ids);
    });

    it('starts as many jobs as there are free slots, and prefetches the rest', async () => {
      const { main } = store;
      const ids = await main.add({}, {}, { priority: 1 }, {}, {});
      const claims = await main.claim(4, 'mail', 2);

      expect(idsOf(claims)).toEqual([ids[2], ids[0], ids[1], ids[3]]);
      expect(claims.map(({ isStarted }) => isStarted)).toEqual([true, true, false, false]);
      expect(claims.map(({ token }) => token)).toEqual(Array(4).fill(main.lastToken));
      expect(await main.statesOf(ids)).toEqual([
        'running',
        'waiting',
        'running',
        'waiting',
        'waiting',
      ]);
      const running = { state: 'running', worker: main.id, startedAt: expect.any(Number) };
      expect(await main.get(ids[0])).toMatchObject(running);

      expect(await main.engine.worker.start([claims[2]])).toEqual([true]);
      expect(await main.get(ids[1])).toMatchObject(running);
      expect(await main.statsOf()).toMatchObject({ running: 3, waiting: 2 });
    });

    it('prefetches only a few megabytes, and leaves the rest in their order', async () => {
      const { main } = store;
      const call = payload('x'.repeat(100_000));
      const ids = await main.add(...Array(60).fill({ call }), {});
      const first = await main.claim(100, 'mail', 2);
      expect(first.length).toBeLessThan(50);
      const all = [...first, ...(await main.claim())];
      expect(idsOf(all)).toEqual(ids);
      expect(all.filter((claim) => claim.call.payload === call.payload).length).toBe(60);
    });

    it('orders the jobs of many methods as one queue', async () => {
      const jobs = Array.from({ length: 40 }, (_, index) => ({
        name: `Mail.m${(index * 7) % 10}`,
      }));
      const ids = await store.main.add(...jobs, { name: 'Mail.m3', priority: 1 });
      const claims = [...(await store.main.claim(15)), ...(await store.main.claim())];
      expect(idsOf(claims)).toEqual([ids[40], ...ids.slice(0, 40)]);
    });
  });

  describe("an id of the caller's choice", () => {
    it.each(['42', 'order:7/é😀 \' " {a},b %_* \\', 'x'.repeat(200), randomUUID().toUpperCase()])(
      'works wherever an id does: %s',
      async (id) => {
        const { main } = store;
        const { controls, reader } = main.engine;
        expect(await main.add({ id, isChosenId: true, delay: HOUR })).toEqual([id]);
        expect(await controls.promote([id])).toBe(1);
        const claim = await main.start();
        expect([claim.id, await main.statusOf([claim])]).toEqual([id, ['held']]);
        await main.fail(claim);
        expect(await controls.retry([id])).toBe(1);
        expect(await controls.cancel([id])).toBe(1);
        expect((await reader.listIds({ states: ['cancelled'] }, { limit: 9 })).items).toEqual([id]);
        expect(await controls.delete([id])).toBe(1);
      },
    );

    it('adds nothing while a job with it is kept, in any queue', async () => {
      const { main } = store;
      const job = { id: 'a', isChosenId: true };
      const again = { ...job, queue: 'other', call: payload('changed') };
      expect(await main.add(job, again)).toEqual(['a', 'a']);
      await main.complete(await main.start());
      expect(await main.add(again)).toEqual(['a']);

      expect([await main.claim(), await main.claim(9, 'other')]).toEqual([[], []]);
      expect(await main.get('a')).toMatchObject({ state: 'completed', call: payload('hi') });
    });

    it('lets one of many simultaneous calls through', async () => {
      const callers = [store.main, await store.join(), await store.join()];
      await Promise.all(
        [...callers, ...callers].map((each) => each.add({ id: 'a', isChosenId: true })),
      );
      expect(idsOf(await store.main.claim())).toEqual(['a']);
    });

    it('is not completed by a repeated outcome of the job that had it before', async () => {
      const { main } = store;
      const job = { id: 'sync', isChosenId: true, queue: 'fleeting' };
      await main.add(job);
      const first = await main.start('fleeting');
      await main.complete(first);
      await main.add(job);
      expect([await main.complete(first), await main.stateOf('sync')]).toEqual([false, 'waiting']);

      await main.fail(await main.start('fleeting'));
      expect([await main.complete(first), await main.stateOf('sync')]).toEqual([false, 'dead']);
    });

    it('is free again once its job has expired or is deleted', async () => {
      const { main } = store;
      const job = { id: 'a', isChosenId: true, queue: 'fleeting' };
      await main.add(job);
      await main.complete(await main.start('fleeting'));
      await main.add({ ...job, call: payload('second') });
      expect(await main.get('a')).toMatchObject({
        state: 'waiting',
        call: payload('second'),
        attempts: [],
      });

      await main.engine.controls.delete(['a']);
      await main.add({ ...job, call: payload('third') });
      expect(await main.claim(9, 'fleeting')).toMatchObject([{ id: 'a', call: payload('third') }]);
    });
  });

  describe('settling', () => {
    it('shows a started job as running, with what it has saved', async () => {
      const { main } = store;
      const [id] = await main.add({ tags: ['a', 'b'], priority: 3 });
      expect(await main.get(id)).toMatchObject({
        ...{ id, queue: 'mail', name: 'Mail.send', call: payload('hi'), tags: ['a', 'b'] },
        ...{ state: 'waiting', waitingFor: 'worker', priority: 3, attempt: 1, recovered: false },
      });
      const claim = await main.start();
      await main.save(claim, { progress: payload('half') });
      await main.save(claim, { isAlone: false });

      const job = await main.get(id);
      expect(job).toMatchObject({ progress: payload('half') });
      expect(job).toMatchObject({ state: 'running', startedAt: expect.any(Number), attempts: [] });
      expect(job?.waitingFor).toBeUndefined();
      expect(await main.statusOf([claim])).toEqual(['held']);
    });

    it('learns of an unasked start from `save`', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const [claim] = await main.claim();
      const startedAt = Date.now();
      await main.save(claim, { startedAt });
      expect(await main.get(id)).toMatchObject({ state: 'running', startedAt });
    });

    it('keeps the history through a retry, and drops the error on success', async () => {
      const { main } = store;
      const [id] = await main.add({});
      expect(await main.fail(await main.start(), { type: 'retry', delay: HOUR })).toBe(true);
      expect(await main.get(id)).toMatchObject({ state: 'delayed', attempt: 2, error: failure() });
      expect(await main.claim()).toEqual([]);

      await main.engine.testing.fastForward(2 * HOUR);
      const claim = await main.start();
      const saved = { progress: payload('all'), result: payload('done') };
      expect(await main.complete(claim, saved)).toBe(true);

      const job = await main.get(id);
      expect(job).toMatchObject({ state: 'completed', finishedAt: expect.any(Number), ...saved });
      expect(job?.attempts).toMatchObject([
        { attempt: 1, outcome: 'failed', error: failure() },
        { attempt: 2, outcome: 'completed', worker: main.id },
      ]);
      expect([job?.attempt, job?.error, job?.startedAt]).toEqual([2, undefined, undefined]);
      expect(job?.worker).toBeUndefined();
    });

    it('keeps the error of a job that was recovered', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const error = { ...failure('TypeError'), cause: failure(), errors: [] };
      await main.complete(await main.start(), { error, recovered: true });
      expect(await main.get(id)).toMatchObject({ state: 'completed', recovered: true, error });
    });

    it('keeps only the latest attempts', async () => {
      const { main } = store;
      const [id] = await main.add({});
      for (let count = 0; count < MAX_ATTEMPTS_KEPT + 2; count++) {
        await main.fail(await main.start(), { type: 'retry', delay: 0 });
      }
      const numbers = (await main.get(id))?.attempts.map(({ attempt }) => attempt);
      expect(numbers).toEqual(Array.from({ length: MAX_ATTEMPTS_KEPT }, (_, index) => index + 3));
    });

    it('spends no attempt on a snooze', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const claim = await main.start();
      const attempt = attemptOf(claim, 'postponed');
      await main.settle(claim, { type: 'snooze', delay: HOUR }, { attempt });
      expect(await main.get(id)).toMatchObject({ state: 'delayed', attempts: [attempt] });

      await main.engine.testing.fastForward(2 * HOUR);
      expect(await main.claim()).toMatchObject([{ id, attempt: 1, crashes: 0 }]);
    });

    it.each([0, 4])('puts requeued jobs of priority %i back in their places', async (priority) => {
      const { main } = store;
      const ids = await main.add(...Array.from({ length: 8 }, () => ({ priority })));
      const claims = await main.claim(6);
      await main.engine.worker.settle(
        claims.map((claim) => settlement(claim, { type: 'requeue' })),
      );

      const again = await main.claim();
      expect(idsOf(again)).toEqual(ids);
      expect(again[0]).toMatchObject({ attempt: 1, crashes: 0 });
      expect(await main.get(ids[0])).toMatchObject({ attempts: [] });
    });

    it('settles different outcomes of several queues in one call', async () => {
      const { main } = store;
      const ids = await main.add({}, {}, { queue: 'other' });
      const claims = [...(await main.claim()), ...(await main.claim(1, 'other'))];
      const settled = await main.engine.worker.settle([
        settlement(claims[0], { type: 'dead' }, { error: failure() }),
        settlement(claims[1], { type: 'retry', delay: HOUR }, { error: failure() }),
        settlement(claims[2], { type: 'completed' }),
      ]);
      expect(settled).toEqual([true, true, true]);
      const jobs = await main.engine.reader.get(ids);
      expect(jobs.map((job) => job?.state)).toEqual(['dead', 'delayed', 'completed']);
    });

    it.each([{ type: 'completed' }, { type: 'dead' }, { type: 'retry', delay: HOUR }] as const)(
      'takes a repeated $type, whose answer was lost, as the same one',
      async (outcome) => {
        const { main } = store;
        const [id] = await main.add({});
        const claim = await main.start();
        const rest = { attempt: attemptOf(claim, 'failed'), error: failure() };
        await main.settle(claim, outcome, rest);
        const once = await main.get(id);

        expect(await main.settle(claim, outcome, rest)).toBe(true);
        expect(await main.get(id)).toEqual(once);
      },
    );
  });
}
