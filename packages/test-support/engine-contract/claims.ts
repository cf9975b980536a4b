import { describe, expect, it } from '@jest/globals';
import { MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { attemptOf, failure, HOUR, idsOf, MINUTE, newJob, payload, type Store } from './store.js';

export function describeClaims(store: Store) {
  describe('adding and claiming', () => {
    it('hands a job to another process as it was stored', async () => {
      const call = { payload: '["é😀 \\u0000 \\" / \\\\",[],{}]', classes: ['class Money'] };
      const job = newJob({ call, priority: -7, scheduledFor: 1_800_000_000_123 });
      const producer = await store.join({ watches: false });

      expect(await producer.engine.add([job])).toEqual([job.id]);
      expect(await store.main.claim(5, 'other')).toEqual([]);
      expect(await store.main.claim()).toMatchObject([
        { ...job, attempt: 1, crashes: 0, loneCrashes: 0, mustAsk: false },
      ]);
    });

    it('takes empty lists', async () => {
      const { engine } = store.main;
      for (const method of ['add', 'start', 'renew', 'settle', 'get'] as const) {
        expect(await engine[method]([])).toEqual([]);
      }
      for (const method of ['cancel', 'promote', 'retry', 'delete'] as const) {
        expect(await engine[method]([])).toBe(0);
      }
    });

    it('changes nothing when a known id is added again, in any state', async () => {
      const { main } = store;
      const job = newJob();
      const addAgain = () => main.engine.add([{ ...job, call: payload('changed') }]);
      await main.engine.add([job]);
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
        workers.map(({ engine }) =>
          until(async () => taken.push(...idsOf(await engine.claim('mail', 7))) >= ids.length),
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

      expect(await main.engine.fastForward(MINUTE)).toBe(MINUTE);
      expect(await main.claim()).toEqual([]);
      const passed = await main.engine.fastForward(24 * HOUR);
      expect(passed).toBeGreaterThan(58 * MINUTE);
      expect(passed).toBeLessThanOrEqual(59 * MINUTE + 1);
      expect(idsOf(await main.claim())).toEqual([soon]);
    });

    it('tells the watcher of due jobs, again and again, until it is unwatched', async () => {
      const { watcher } = store.main;
      const producer = await store.join({ watches: false });
      await producer.add({ queue: 'other', delay: 50 });
      await until(() => watcher.woken.filter((queue) => queue === 'other').length >= 3);

      await store.main.engine.unwatch();
      watcher.woken.length = 0;
      const next = await store.join();
      await producer.add({});
      await until(() => next.watcher.woken.includes('mail'));
      expect(watcher.woken).toEqual([]);
    });

    it('watches a queue that is declared later', async () => {
      const { main } = store;
      await main.engine.declare(['Lazy/a.b-c'], []);
      main.watcher.served.push('Lazy/a.b-c');
      const ids = await (await store.join({ watches: false })).add({ queue: 'Lazy/a.b-c' });

      await until(() => main.watcher.woken.includes('Lazy/a.b-c'));
      expect(idsOf(await main.claim(5, 'Lazy/a.b-c'))).toEqual(ids);
    });

    it('leaves the jobs that a process cannot run to one that can', async () => {
      const { main } = store;
      const call = { ...payload('new'), classes: ['class Unknown'] };
      const unknown = await main.add(
        ...Array.from({ length: 300 }, () => ({ name: 'Unknown.method' })),
        { call },
      );
      const known = await main.add({}, {});

      expect(idsOf(await main.claim(2))).toEqual(known);
      expect(await main.claim()).toEqual([]);
      await until(() => main.watcher.unknown.includes('mail Unknown.method'));
      expect(await main.get(unknown[0])).toMatchObject({ state: 'waiting', attempts: [] });

      const newer = await store.join({ knowsAll: true });
      const claims = await newer.claim(1000);
      expect(idsOf(claims)).toEqual(unknown);
      expect(claims[0]).toMatchObject({ attempt: 1, crashes: 0 });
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
      await main.engine.save(claim, { progress: payload('half') });
      await main.engine.save(claim, { isAlone: false });

      const job = await main.get(id);
      expect(job).toMatchObject({ progress: payload('half') });
      expect(job).toMatchObject({ state: 'running', startedAt: expect.any(Number), attempts: [] });
      expect(job?.waitingFor).toBeUndefined();
      expect(await main.engine.renew([claim])).toEqual(['held']);
    });

    it('learns of an unasked start from `save`', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const [claim] = await main.claim();
      const startedAt = Date.now();
      await main.engine.save(claim, { startedAt });
      expect(await main.get(id)).toMatchObject({ state: 'running', startedAt });
    });

    it('keeps the history through a retry, and drops the error on success', async () => {
      const { main } = store;
      const [id] = await main.add({});
      expect(await main.fail(await main.start(), { type: 'retry', delay: HOUR })).toBe(true);
      expect(await main.get(id)).toMatchObject({ state: 'delayed', attempt: 2, error: failure() });
      expect(await main.claim()).toEqual([]);

      await main.engine.fastForward(2 * HOUR);
      const claim = await main.start();
      const saved = { progress: payload('all'), result: payload('done') };
      expect(await main.complete(claim, saved)).toBe(true);

      const job = await main.get(id);
      expect(job).toMatchObject({ state: 'completed', finishedAt: expect.any(Number), ...saved });
      expect(job?.attempts).toMatchObject([
        { attempt: 1, outcome: 'failed', error: failure() },
        { attempt: 2, outcome: 'completed' },
      ]);
      expect([job?.attempt, job?.error, job?.startedAt]).toEqual([2, undefined, undefined]);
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

      await main.engine.fastForward(2 * HOUR);
      expect(await main.claim()).toMatchObject([{ id, attempt: 1, crashes: 0 }]);
    });

    it.each([0, 4])('puts requeued jobs of priority %i back in their places', async (priority) => {
      const { main } = store;
      const ids = await main.add(...Array.from({ length: 8 }, () => ({ priority })));
      const claims = await main.claim(6);
      await main.engine.settle(claims.map((claim) => ({ claim, outcome: { type: 'requeue' } })));

      const again = await main.claim();
      expect(idsOf(again)).toEqual(ids);
      expect(again[0]).toMatchObject({ attempt: 1, crashes: 0 });
      expect(await main.get(ids[0])).toMatchObject({ attempts: [] });
    });

    it('settles different outcomes of several queues in one call', async () => {
      const { main } = store;
      const ids = await main.add({}, {}, { queue: 'other' });
      const claims = [...(await main.claim()), ...(await main.claim(1, 'other'))];
      const settled = await main.engine.settle([
        { claim: claims[0], outcome: { type: 'dead' }, error: failure() },
        { claim: claims[1], outcome: { type: 'retry', delay: HOUR }, error: failure() },
        { claim: claims[2], outcome: { type: 'completed' } },
      ]);
      expect(settled).toEqual([true, true, true]);
      const jobs = await main.engine.get(ids);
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
        const { lastHour } = await main.statsOf();
        expect(lastHour.completed + lastHour.dead + lastHour.retried).toBe(1);
      },
    );
  });
}
