import { describe, expect, it } from '@jest/globals';
import { HOUR, idsOf, MINUTE, newJob, payload, type Store } from './store.js';

export function describeKeys(store: Store) {
  describe('a dedupe key', () => {
    const keys = { dedupe: 'k' };

    it('drops duplicates for as long as its job is unfinished', async () => {
      const { main } = store;
      const [id, twin, other] = await main.add({ keys }, { keys }, { keys: { dedupe: 'other' } });
      expect([twin, other === id]).toEqual([id, false]);

      const claim = await main.start();
      expect(await main.add({ keys })).toEqual([id]);
      await main.fail(claim, { type: 'retry', delay: HOUR });
      expect(await main.add({ keys })).toEqual([id]);
      expect(idsOf(await main.claim())).toEqual([other]);
    });

    it('makes the chosen id of a duplicate lead to the other job', async () => {
      const { main } = store;
      const [id] = await main.add({ keys }, { keys, id: 'order:7', isChosenId: true });
      await main.complete(await main.start());
      expect(await main.add({ keys, id: 'order:7', isChosenId: true })).toEqual([id]);
      expect(await main.get('order:7')).toMatchObject({ id, state: 'completed' });
    });

    it('lets one of many simultaneous calls through', async () => {
      const callers = [store.main, await store.join(), await store.join()];
      const ids = await Promise.all([...callers, ...callers].map((each) => each.add({ keys })));
      expect(new Set(ids.flat()).size).toBe(1);
      expect(idsOf(await store.main.claim())).toEqual(ids[0]);
    });

    it('is free once its job is completed, dead, cancelled or deleted', async () => {
      const { main } = store;
      const ends = [
        async () => main.complete(await main.start()),
        async () => main.fail(await main.start()),
        (id: string) => main.engine.controls.cancel([id]),
        (id: string) => main.engine.controls.delete([id]),
        () => {},
      ];
      for (const end of ends) {
        const job = newJob({ keys });
        expect(await main.engine.writer.add([job])).toEqual([job.id]);
        await end(job.id);
      }
    });

    it('stores the next job after a cancel, and starts it once the cancelled one has stopped', async () => {
      const { main } = store;
      const [cancelled] = await main.add({ keys });
      const claim = await main.start();
      await main.engine.controls.cancel([cancelled]);
      const [next, twin] = await main.add({ keys }, { keys });
      expect([next === cancelled, twin]).toEqual([false, next]);
      expect(await main.claim()).toEqual([]);

      await main.complete(claim);
      expect(await main.add({ keys })).toEqual([next]);
      expect(idsOf(await main.claim())).toEqual([next]);
    });

    it('starts that job also if the worker of the cancelled one dies', async () => {
      const { main } = store;
      const dead = await store.join();
      const ids = await main.add({ keys });
      await dead.start();
      await main.engine.controls.cancel(ids);
      const next = await main.add({ keys });
      await main.evict(dead);
      expect(idsOf(await main.claim())).toEqual(next);
    });

    it('passes to a follow-up that comes after a duplicate in the same write', async () => {
      const { main } = store;
      const [caller] = await main.add({ keys });
      const followUp = newJob({ keys, caller });
      const ids = await main.engine.writer.add([newJob({ keys }), followUp, newJob({ keys })]);
      expect(ids).toEqual([caller, followUp.id, followUp.id]);
    });

    it('passes from a job to its follow-up', async () => {
      const { main } = store;
      const [caller] = await main.add({ keys });
      const claim = await main.start();
      const [child, second] = await main.add({ keys, caller }, { keys, caller });
      expect([child === caller, second]).toEqual([false, child]);

      await main.complete(claim);
      expect(await main.add({ keys })).toEqual([child]);
      expect(idsOf(await main.claim())).toEqual([child]);
    });

    it('leads from the id of an announced duplicate to the job that does its work', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: HOUR });
      const duplicate = newJob({ keys, isAnnounced: true });
      await main.engine.writer.add([duplicate]);

      expect(await main.get(duplicate.id)).toMatchObject({ id });
      expect(await main.engine.controls.promote([duplicate.id])).toBe(1);
      expect(await main.engine.controls.cancel([duplicate.id])).toBe(1);
      expect(await main.stateOf(id)).toBe('cancelled');

      // A relay that has crashed sends it again.
      expect(await main.engine.writer.add([duplicate])).toEqual([id]);
      expect(await main.claim()).toEqual([]);
    });

    it('keeps a dead letter dead while another job holds it', async () => {
      const { main } = store;
      const dead = await main.addDead({ keys });
      const [newer] = await main.add({ keys });
      expect(await main.engine.controls.retry([dead])).toBe(0);

      await main.engine.controls.cancel([newer]);
      expect(await main.engine.controls.retry([dead])).toBe(1);
      expect(await main.add({ keys })).toEqual([dead]);
    });
  });

  it.each([{ dedupe: 'k' }, { debounce: { key: 'k' } }])(
    'retries the newest of the dead letters with %j, which then holds the key',
    async (keys) => {
      const { main } = store;
      const ids = [await main.addDead({ keys }), await main.addDead({ keys })];
      expect(await main.engine.controls.retry(ids)).toBe(1);
      expect(await main.statesOf(ids)).toEqual(['dead', 'waiting']);
      expect(await main.engine.reader.neededKeys(ids)).toEqual([
        { id: ids[0], key: 'k', position: expect.any(Number), holders: [ids[1]] },
      ]);
    },
  );

  describe('a debounce key', () => {
    const keys = { debounce: { key: 'k' } };

    it('gives the waiting job the payload, tags, priority and delay of the last call', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: 10 * MINUTE, tags: ['old'] });
      await main.skip(8 * MINUTE);
      const last = { call: payload('last'), tags: ['new'], priority: 2 };
      const announced = newJob({ keys, delay: 10 * MINUTE, isAnnounced: true, ...last });
      expect(await main.engine.writer.add([announced])).toEqual([id]);

      expect(await main.get(announced.id)).toMatchObject({ id, state: 'delayed', ...last });
      expect(await main.engine.reader.count({ states: ['delayed'], tag: 'old' })).toBe(0);
      expect(await main.engine.reader.count({ states: ['delayed'], tag: 'new' })).toBe(1);
      expect(await main.engine.testing.fastForward(HOUR)).toBeGreaterThan(9 * MINUTE);
      expect(await main.claim()).toMatchObject([{ id, call: last.call, priority: 2 }]);
    });

    it('puts off a job that is due and has not started', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: MINUTE });
      await main.engine.testing.fastForward(HOUR);
      await main.engine.worker.catchUp();

      expect(await main.add({ keys, delay: MINUTE, call: payload('last') })).toEqual([id]);
      expect(await main.claim()).toEqual([]);
      await main.engine.testing.fastForward(HOUR);
      expect(await main.claim()).toMatchObject([{ id, call: payload('last') }]);
    });

    it('does not give a call to a job that was cancelled after it was claimed', async () => {
      const { main } = store;
      const [cancelled] = await main.add({ keys });
      const [claim] = await main.claim();
      await main.engine.controls.cancel([cancelled]);
      const [next] = await main.add({ keys });
      await main.settle(claim, { type: 'requeue' });

      expect(await main.stateOf(cancelled)).toBe('cancelled');
      expect((await main.start()).id).toBe(next);
    });

    it('makes the job due at `maxWait` at the latest', async () => {
      const { main } = store;
      const call = { keys: { debounce: { key: 'k', maxWait: 15 * MINUTE } }, delay: 10 * MINUTE };
      const [id] = await main.add(call);
      await main.skip(9 * MINUTE);
      await main.add(call);

      const passed = await main.engine.testing.fastForward(HOUR);
      expect(passed).toBeGreaterThan(5 * MINUTE);
      expect(passed).toBeLessThanOrEqual(6 * MINUTE + 1);
      expect(idsOf(await main.claim())).toEqual([id]);
    });

    it('makes a new job due at `maxWait` too, if its delay is longer', async () => {
      const { main } = store;
      await main.add({ keys: { debounce: { key: 'k', maxWait: 15 * MINUTE } }, delay: HOUR });
      expect(Math.round((await main.engine.testing.fastForward(HOUR)) / MINUTE)).toBe(15);
    });

    it('gives a call that comes after `maxWait` to the job that has not started', async () => {
      const { main } = store;
      const call = { keys: { debounce: { key: 'k', maxWait: 15 * MINUTE } }, delay: 20 * MINUTE };
      const [id] = await main.add(call);
      await main.engine.testing.fastForward(HOUR);
      await main.engine.worker.catchUp();

      expect(await main.add({ ...call, call: payload('last') })).toEqual([id]);
      expect(await main.claim()).toMatchObject([{ id, call: payload('last') }]);
    });

    it('cancels a job that waits for its retry when a new call comes', async () => {
      const { main } = store;
      const [failed] = await main.add({ keys });
      await main.fail(await main.start(), { type: 'retry', delay: HOUR });
      const [next] = await main.add({ keys, call: payload('last') });

      expect(await main.stateOf(failed)).toBe('cancelled');
      expect(await main.claim()).toMatchObject([{ id: next, attempt: 1, call: payload('last') }]);
    });

    it('cancels a job that fails while a later call is waiting', async () => {
      const { main } = store;
      const [failed] = await main.add({ keys });
      const claim = await main.start();
      const next = await main.add({ keys });
      const fail = () => main.fail(claim, { type: 'retry', delay: HOUR });
      expect([await fail(), await fail()]).toEqual([true, true]);

      expect(await main.get(failed)).toMatchObject({
        state: 'cancelled',
        attempt: 1,
        attempts: [{ outcome: 'failed' }],
      });
      expect(idsOf(await main.claim())).toEqual(next);
    });

    it('runs a job that was handed back before the later call', async () => {
      const { main } = store;
      const [first] = await main.add({ keys });
      const [claim] = await main.claim();
      const [second] = await main.add({ keys });
      await main.settle(claim, { type: 'requeue' });

      const claims = await main.claim();
      expect(idsOf(claims)).toEqual([first]);
      await main.complete(claims[0]);
      expect(idsOf(await main.claim())).toEqual([second]);
    });

    it('never lets a workflow give way', async () => {
      const { main } = store;
      const job = { keys, isWorkflow: true };
      const [first] = await main.add(job);
      const claim = await main.start();
      await main.add(job);
      await main.fail(claim, { type: 'retry', delay: 0 });
      expect(idsOf(await main.claim())).toEqual([first]);
    });

    it('stores a call that comes during a run, and starts it when that job has finished', async () => {
      const { main } = store;
      const [first] = await main.add({ keys });
      const running = await main.start();
      const [second, third] = await main.add({ keys }, { keys, call: payload('last') });
      expect([second === first, third]).toEqual([false, second]);

      expect(await main.claim()).toEqual([]);
      await main.complete(running);
      expect(await main.start()).toMatchObject({ id: second, call: payload('last') });
    });

    it('keeps a dead letter dead while another job holds it', async () => {
      const { main } = store;
      const dead = await main.addDead({ keys });
      await main.add({ keys, delay: HOUR });
      expect(await main.engine.controls.retry([dead])).toBe(0);
    });
  });
}
