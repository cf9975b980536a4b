import { describe, expect, it } from '@jest/globals';
import { AsyncConfigurationError } from 'nestjs-async';
import { HOUR, idsOf, MINUTE, newJob, payload, type Store } from './store.js';

export function describeKeys(store: Store, hasKeyedLimits: boolean) {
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
        (id: string) => main.engine.cancel([id]),
        (id: string) => main.engine.delete([id]),
        () => {},
      ];
      for (const end of ends) {
        const job = newJob({ keys });
        expect(await main.engine.add([job])).toEqual([job.id]);
        await end(job.id);
      }
    });

    it('passes from a job to its follow-up', async () => {
      const { main } = store;
      const [parent] = await main.add({ keys });
      const claim = await main.start();
      const [child, second] = await main.add({ keys, parent }, { keys, parent });
      expect([child === parent, second]).toEqual([false, child]);

      await main.complete(claim);
      expect(await main.add({ keys })).toEqual([child]);
      expect(idsOf(await main.claim())).toEqual([child]);
    });

    it('leads from the id of an announced duplicate to the job that does its work', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: HOUR });
      const duplicate = newJob({ keys, isAnnounced: true });
      await main.engine.add([duplicate]);

      expect(await main.get(duplicate.id)).toMatchObject({ id });
      expect(await main.engine.promote([duplicate.id])).toBe(1);
      expect(await main.engine.cancel([duplicate.id])).toBe(1);
      expect(await main.stateOf(id)).toBe('cancelled');

      // A relay that has crashed sends it again.
      expect(await main.engine.add([duplicate])).toEqual([id]);
      expect(await main.claim()).toEqual([]);
    });

    it('keeps a dead letter dead while another job holds it', async () => {
      const { main } = store;
      const dead = await main.addDead({ keys });
      const [newer] = await main.add({ keys });
      expect(await main.engine.retry([dead])).toBe(0);

      await main.engine.cancel([newer]);
      expect(await main.engine.retry([dead])).toBe(1);
      expect(await main.add({ keys })).toEqual([dead]);
    });
  });

  describe('a debounce key', () => {
    const keys = { debounce: { key: 'k' } };

    it('gives the waiting job the payload, tags, priority and delay of the last call', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: 10 * MINUTE, tags: ['old'] });
      await main.skip(8 * MINUTE);
      const last = { call: payload('last'), tags: ['new'], priority: 2 };
      const announced = newJob({ keys, delay: 10 * MINUTE, isAnnounced: true, ...last });
      expect(await main.engine.add([announced])).toEqual([id]);

      expect(await main.get(announced.id)).toMatchObject({ id, state: 'delayed', ...last });
      expect(await main.engine.count({ states: ['delayed'], tag: 'old' })).toBe(0);
      expect(await main.engine.count({ states: ['delayed'], tag: 'new' })).toBe(1);
      expect(await main.engine.fastForward(HOUR)).toBeGreaterThan(9 * MINUTE);
      expect(await main.claim()).toMatchObject([
        { id, call: last.call, priority: 2, mustAsk: true },
      ]);
    });

    it('puts off a job that is due and has not started', async () => {
      const { main } = store;
      const [id] = await main.add({ keys, delay: MINUTE });
      await main.engine.fastForward(HOUR);
      await main.engine.catchUp();

      expect(await main.add({ keys, delay: MINUTE, call: payload('last') })).toEqual([id]);
      expect(await main.claim()).toEqual([]);
      await main.engine.fastForward(HOUR);
      expect(await main.claim()).toMatchObject([{ id, call: payload('last') }]);
    });

    it('does not give a call to a job that was cancelled after it was claimed', async () => {
      const { main } = store;
      const [cancelled] = await main.add({ keys });
      const [claim] = await main.claim();
      await main.engine.cancel([cancelled]);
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

      const passed = await main.engine.fastForward(HOUR);
      expect(passed).toBeGreaterThan(5 * MINUTE);
      expect(passed).toBeLessThanOrEqual(6 * MINUTE + 1);
      expect(idsOf(await main.claim())).toEqual([id]);
    });

    it('stores a call that comes during a run, and starts it when that job has finished', async () => {
      const { main } = store;
      const [first] = await main.add({ keys });
      const running = await main.start();
      const [second, third] = await main.add({ keys }, { keys, call: payload('last') });
      expect([second === first, third]).toEqual([false, second]);

      const early = await main.claim();
      expect(await main.engine.start(early)).not.toContain(true);
      for (const claim of early) await main.settle(claim, { type: 'requeue' });
      await main.complete(running);
      expect(await main.start()).toMatchObject({ id: second, call: payload('last') });
    });

    it('keeps a dead letter dead while another job holds it', async () => {
      const { main } = store;
      const dead = await main.addDead({ keys });
      await main.add({ keys, delay: HOUR });
      expect(await main.engine.retry([dead])).toBe(0);
    });
  });

  describe('declaring limits by key', () => {
    it.each([
      { hasOrderKey: true },
      { concurrencyLimit: { name: 'c', max: 2, hasKey: true } },
      { rateLimit: { name: 'r', max: 2, per: 1000, hasKey: true } },
    ])(`${hasKeyedLimits ? 'accepts' : 'refuses'} %j`, async (limit) => {
      const method = { owner: 'Hooks.send', name: 'hook', queue: 'mail', hasOrderKey: false };
      const declared = store.main.engine.declare(['mail'], [{ ...method, ...limit }]);
      if (hasKeyedLimits) return expect(declared).resolves.toBeUndefined();
      await expect(declared).rejects.toThrow(AsyncConfigurationError);
      await expect(declared).rejects.toThrow('Hooks.send');
    });
  });
}
