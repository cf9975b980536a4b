import { describe, expect, it } from '@jest/globals';
import type { Claim } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { attemptOf, HOUR, payload, type Store } from './store.js';

export function describeLeases(store: Store) {
  describe('leases', () => {
    // One test, because it has to wait for a lease to run out.
    it("frees a dead worker's jobs, and fences that worker off", async () => {
      const { main } = store;
      const dead = await store.join();
      const ids = await main.add(...Array.from({ length: 8 }, () => ({})));
      const claims = await dead.claim(7);
      const [started, alone, unasked, fetched, late, stale, cancelled] = claims;
      await dead.engine.start([started, alone, late, stale, cancelled]);
      await dead.engine.save(alone, { isAlone: true });
      await dead.engine.save(unasked, { startedAt: Date.now() });
      await main.engine.cancel([cancelled.id]);
      await dead.engine.unwatch();
      const alive = await main.start();

      const freed = new Map<string, Claim>();
      await until(async () => {
        expect(await main.engine.renew([alive])).toEqual(['held']);
        await main.engine.renew([...freed.values()]);
        for (const claim of await main.engine.claim('mail', 10)) freed.set(claim.id, claim);
        return freed.size >= 6;
      });

      const counts = (crashes: number, loneCrashes: number) => ({
        ...{ attempt: 1, mustAsk: true },
        ...{ crashes, loneCrashes },
      });
      expect([...freed.keys()].sort()).toEqual(ids.slice(0, 6).sort());
      expect(freed.get(started.id)).toMatchObject(counts(1, 0));
      expect(freed.get(alone.id)).toMatchObject(counts(1, 1));
      expect(freed.get(unasked.id)).toMatchObject(counts(1, 0));
      expect(freed.get(fetched.id)).toMatchObject(counts(0, 0));
      expect((await main.get(started.id))?.attempts).toMatchObject([{ outcome: 'crashed' }]);
      expect((await main.get(fetched.id))?.attempts).toEqual([]);
      expect(await main.stateOf(cancelled.id)).toBe('cancelled');

      // The worker was only stalled, and comes back.
      expect(await dead.engine.renew([stale])).toEqual(['lost']);
      expect(await dead.engine.start([fetched])).toEqual([false]);
      await dead.engine.save(stale, { progress: payload('stale') });
      expect(await dead.fail(stale)).toBe(false);
      expect((await main.get(stale.id))?.progress).toBeUndefined();
      expect(await main.engine.renew([freed.get(stale.id)!])).toEqual(['held']);

      // Its success still counts, and the job's new holder is told.
      expect(await dead.complete(late, { result: payload('late') })).toBe(true);
      expect(await main.engine.renew([freed.get(late.id)!])).toEqual(['finished']);
      expect(await main.fail(freed.get(late.id)!)).toBe(false);
      expect(await main.get(late.id)).toMatchObject({
        state: 'completed',
        result: payload('late'),
      });
      expect(await dead.complete(cancelled)).toBe(false);

      // A retry counts crashes anew.
      await main.fail(freed.get(alone.id)!, { type: 'retry', delay: 0 });
      await main.fail(freed.get(started.id)!, { type: 'retry', delay: HOUR });
      expect(await main.claim()).toMatchObject([
        { id: alone.id, attempt: 2, crashes: 0, loneCrashes: 0 },
      ]);

      // So does a snooze, if the job had run.
      const snooze = { type: 'snooze', delay: 0 } as const;
      await main.settle(freed.get(unasked.id)!, snooze);
      const [snoozed] = await main.claim();
      expect(snoozed).toMatchObject({ id: unasked.id, crashes: 1 });
      await main.settle(snoozed, snooze, { attempt: attemptOf(snoozed, 'postponed') });
      expect(await main.claim()).toMatchObject([{ id: unasked.id, attempt: 1, crashes: 0 }]);

      // A success that comes while the job waits again finishes it too.
      expect(await dead.complete(started)).toBe(true);
      await main.engine.fastForward(HOUR + 1000);
      expect((await main.claim()).map(({ id }) => id)).not.toContain(started.id);
      expect(await main.stateOf(started.id)).toBe('completed');
    });

    it('does not let an ended claim touch the next one of the same process', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const first = await main.start();
      await main.settle(first, { type: 'requeue' });
      const second = await main.start();

      expect(await main.engine.renew([first, second])).toEqual(['lost', 'held']);
      expect(await main.fail(first)).toBe(false);
      expect(await main.stateOf(id)).toBe('running');
    });
  });
}
