import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { JOB_STATES, UNASKED_START_MILLIS } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { attemptOf, HOUR, idsOf, payload, QUEUES, type Store } from './store.js';

export function describeControls(store: Store) {
  describe('cancel, promote, retry and delete', () => {
    it('cancels unfinished jobs only', async () => {
      const { main } = store;
      const dead = await main.addDead();
      const [completed, waiting, delayed] = await main.add({}, {}, { delay: HOUR });
      await main.complete(await main.start());

      const ids = [dead, completed, waiting, delayed, randomUUID()];
      expect(await main.engine.controls.cancel(ids)).toBe(2);
      expect(await main.engine.controls.cancel(ids)).toBe(0);
      const states = (await main.engine.reader.get(ids)).map((job) => job?.state);
      expect(states).toEqual(['dead', 'completed', 'cancelled', 'cancelled', undefined]);
      expect(await main.get(waiting)).toMatchObject({ finishedAt: expect.any(Number) });
      await main.engine.testing.fastForward(HOUR + 1000);
      expect(await main.claim()).toEqual([]);
    });

    it('keeps a running job cancelled, whatever its outcome', async () => {
      const { main } = store;
      const ids = await main.add({}, {});
      const claims = [await main.start(), await main.start()];
      const told = main.watcher.claimsChanged;
      expect(await (await store.join()).engine.controls.cancel(ids)).toBe(2);
      expect(await main.stateOf(ids[0])).toBe('cancelled');
      await until(() => main.watcher.claimsChanged > told);
      expect(await main.statusOf(claims)).toEqual(['finished', 'finished']);

      const attempt = attemptOf(claims[0], 'cancelled');
      expect(await main.complete(claims[0], { attempt })).toBe(false);
      expect(await main.fail(claims[1], { type: 'retry', delay: 0 })).toBe(false);
      expect(await main.get(ids[0])).toMatchObject({ state: 'cancelled', attempts: [attempt] });
      expect(await main.stateOf(ids[1])).toBe('cancelled');
      expect(await main.claim()).toEqual([]);
    });

    it.each(['cancel', 'pause'])('lets no claimed job start after a %s', async (action) => {
      const { main } = store;
      const { engine } = await store.join({ watches: false });
      const ids = await main.add({});
      const askedAt = performance.now();
      const claims = await main.claim();
      await (action === 'cancel'
        ? engine.controls.cancel(ids)
        : engine.controls.controlQueue('mail', { isPaused: true }));

      expect(performance.now() - askedAt).toBeGreaterThanOrEqual(UNASKED_START_MILLIS);
      expect(await main.engine.worker.start(claims)).toEqual([false]);
    });

    it('promotes delayed jobs only', async () => {
      const { main } = store;
      const [delayed, waiting] = await main.add({ delay: HOUR }, {});
      expect(await main.engine.controls.promote([delayed, waiting, randomUUID()])).toBe(1);
      expect(await main.stateOf(delayed)).toBe('waiting');
      expect(idsOf(await main.claim())).toEqual([waiting, delayed]);
    });

    it('retries a dead letter from attempt 1, with its history and its priority', async () => {
      const { main } = store;
      const [id] = await main.add({ priority: 5 });
      await main.fail(await main.start(), { type: 'retry', delay: 0 });
      await main.fail(await main.start());
      expect(await main.get(id)).toMatchObject({ state: 'dead', attempt: 2 });
      const [higher, lower] = await main.add({ priority: 9 }, {});

      expect(await main.engine.controls.retry([id, lower, randomUUID()])).toBe(1);
      expect(await main.engine.controls.retry([id])).toBe(0);
      const job = await main.get(id);
      expect(job).toMatchObject({ state: 'waiting', attempts: [{ attempt: 1 }, { attempt: 2 }] });
      expect(job?.finishedAt).toBeUndefined();
      expect(await main.claim()).toMatchObject([{ id: higher }, { id, attempt: 1 }, { id: lower }]);
    });

    it('deletes every job but a running one', async () => {
      const { main } = store;
      const dead = await main.addDead();
      const ids = await main.add({}, {}, { tags: ['t'] }, { delay: HOUR });
      await main.complete(await main.start());
      const running = await main.start();

      expect(await main.engine.controls.delete([dead, ...ids, randomUUID()])).toBe(4);
      const left = await main.engine.reader.listIds({ states: JOB_STATES }, { limit: 9 });
      expect(left.items).toEqual([running.id]);
      expect(await main.get(dead)).toBeUndefined();
      expect(await main.claim()).toEqual([]);
      expect(await main.complete(running)).toBe(true);
    });

    it('deletes a job that was claimed ahead only once it is given back', async () => {
      const { main } = store;
      const ids = await main.add({});
      const [claim] = await main.claim();
      expect(await main.engine.controls.delete(ids)).toBe(0);
      expect(await main.statusOf([claim])).toEqual(['held']);
      await main.settle(claim, { type: 'requeue' });
      expect(await main.engine.controls.delete(ids)).toBe(1);
      expect(await main.claim()).toEqual([]);
    });

    it('deletes only the jobs that are in the given states', async () => {
      const { main } = store;
      const dead = await main.addDead();
      const [completed, waiting] = await main.add({}, {});
      await main.complete(await main.start());
      const all = [dead, completed, waiting];
      expect(await main.engine.controls.delete(all, { states: ['dead'] })).toBe(1);
      expect(await main.engine.controls.delete(all, { states: ['waiting'] })).toBe(1);
      const left = await main.engine.reader.listIds({ states: JOB_STATES }, { limit: 9 });
      expect(left.items).toEqual([completed]);
    });

    it('leaves a job that no longer meets the terms of an action', async () => {
      const { main } = store;
      const { controls } = main.engine;
      const dead = [await main.addDead()];
      const finishedBefore = (await main.get(dead[0])).finishedAt;
      const [running, delayed] = await main.add({}, { delay: HOUR });
      await main.start();
      expect([
        await controls.retry(dead, { finishedBefore }),
        await controls.delete([...dead, delayed], { finishedBefore }),
        await controls.cancel([running], { states: ['waiting'] }),
        await controls.cancel([delayed], { states: ['running'] }),
        await controls.promote([delayed], { suspension: { runAt: 0, version: 0 } }),
      ]).toEqual([0, 0, 0, 0, 0]);
      expect(await controls.delete(dead, { finishedBefore: finishedBefore + 1 })).toBe(1);
      expect(await controls.cancel([running, delayed], { states: ['running'] })).toBe(1);
    });

    it('frees the id of a cancelled job when its worker is evicted', async () => {
      const { main } = store;
      const job = { id: 'a', isChosenId: true, queue: 'fleeting' };
      await main.add(job);
      const doomed = await store.join();
      await doomed.start('fleeting');
      await main.engine.controls.cancel(['a']);
      expect(await main.get('a')).toMatchObject({ state: 'cancelled', isStopping: true });
      await main.evict(doomed);
      await main.add(job);
      expect(await main.stateOf('a')).toBe('waiting');
    });

    it('takes waiting and delayed jobs for the same when it deletes', async () => {
      const { main } = store;
      const [waiting, delayed] = await main.add({}, { delay: HOUR });
      expect(
        await main.engine.controls.delete([waiting, delayed], { states: ['dead', 'completed'] }),
      ).toBe(0);
      expect(await main.engine.controls.delete([waiting], { states: ['delayed'] })).toBe(1);
      expect(await main.engine.controls.delete([delayed], { states: ['waiting'] })).toBe(1);
    });

    it.each(['completed', 'cancelled'])(
      'keeps no value of a %s job in a queue that keeps nothing',
      async (state) => {
        const { main } = store;
        const [id] = await main.add({ queue: 'fleeting' });
        const claim = await main.start('fleeting');
        await main.save(claim, { progress: payload('half') });
        if (state === 'cancelled') await main.engine.controls.cancel([id]);
        await main.save(claim, { progress: payload('more') });
        await main.complete(claim, { progress: payload('all'), result: payload('secret') });
        const job = (await main.get(id))!;
        expect(job.state).toBe(state);
        expect([job.call, job.progress, job.result]).toEqual([undefined, undefined, undefined]);
      },
    );
  });

  describe('controls', () => {
    it('names the queues that any process has declared', async () => {
      const name = randomUUID();
      const producer = await store.join({ watches: false });
      await producer.declare({ queues: [{ name, keepFinished: HOUR }] });
      const names = await store.main.engine.reader.queueNames();
      expect(names).toEqual(expect.arrayContaining([...QUEUES, name]));
      expect(new Set(names).size).toBe(names.length);
    });

    it('pauses one queue in every process, and lets running jobs finish', async () => {
      const { main } = store;
      const [, held, elsewhere] = await main.add({}, {}, { queue: 'other' });
      const running = await main.start();
      const { engine } = await store.join({ watches: false });
      await engine.controls.controlQueue('mail', { isPaused: true });

      await until(() => main.watcher.controls.get('mail')?.isPaused);
      expect(await main.get(held)).toMatchObject({ state: 'waiting', waitingFor: 'resume' });
      expect(await main.claim()).toEqual([]);
      expect(await main.complete(running)).toBe(true);
      expect((await main.start('other')).id).toBe(elsewhere);

      await engine.controls.controlQueue('mail', { isPaused: false });
      await until(() => !main.watcher.controls.get('mail')?.isPaused);
      expect((await main.start()).id).toBe(held);
    });

    it('changes only the controls that are given, and tells a new process at once', async () => {
      const { main } = store;
      await main.engine.controls.controlQueue('mail', { concurrency: 3 });
      await main.engine.controls.controlQueue('mail', { isPaused: true });
      const { watcher } = await store.join();
      expect(watcher.controls.get('mail')).toEqual({ isPaused: true, concurrency: 3 });
      expect((await main.statsOf()).controls).toEqual({ isPaused: true, concurrency: 3 });

      await main.engine.controls.controlQueue('mail', { concurrency: null });
      await until(() => typeof watcher.controls.get('mail')?.concurrency !== 'number');
      expect(watcher.controls.get('mail')?.isPaused).toBe(true);
    });

    it('clears every job and control, and goes on working', async () => {
      const { main } = store;
      const keys = { dedupe: 'k' };
      await main.addDead();
      const [old] = await main.add({ keys }, { delay: HOUR });
      await main.engine.controls.controlQueue('mail', { isPaused: true, concurrency: 2 });
      await main.engine.testing.clear();

      expect(await main.engine.reader.count({ states: JOB_STATES })).toBe(0);
      expect(await main.get(old)).toBeUndefined();
      const { controls } = await main.statsOf();
      expect([controls.isPaused ?? false, controls.concurrency ?? null]).toEqual([false, null]);
      const [id] = await main.add({ keys });
      expect([(await main.start()).id, id === old]).toEqual([id, false]);
    });
  });
}
