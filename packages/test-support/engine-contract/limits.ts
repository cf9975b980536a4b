import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { AsyncConfigurationError } from 'nestjs-async';
import type { MethodDeclaration } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { attemptOf, HOUR, idsOf, METHOD, MINUTE, type Store } from './store.js';

const times = <Item>(length: number, item: Item) => Array.from({ length }, () => item);

export function describeLimits(store: Store) {
  const { hasKeyedLimits } = store.subject;
  const declare = (limits: Partial<MethodDeclaration>, isTentative = false) =>
    store.main.declare({ methods: [{ ...METHOD, ...limits }], isTentative });

  /** Declares a new limit, and gives the keys of a job under it. */
  async function concurrencyOf(max: number, hasKey = false) {
    const name = randomUUID();
    await declare({ concurrencyLimit: { name, max, hasKey } });
    return { concurrency: `${name}:` };
  }

  async function rateOf(max: number, per: number, hasKey = false) {
    const name = randomUUID();
    await declare({ rateLimit: { name, max, per, hasKey } });
    return { rate: `${name}:` };
  }

  describe('a concurrency limit', () => {
    it('holds across processes and queues, and holds up no other job', async () => {
      const { main } = store;
      const other = await store.join();
      const keys = await concurrencyOf(2);
      const [first, second, third, plain] = await main.add({ keys }, { keys }, { keys }, {});
      const [elsewhere] = await main.add({ keys, queue: 'other' });

      const claims = await main.claim(9, 'mail', 1);
      expect(idsOf(claims)).toEqual([first, second, plain]);
      expect([await other.claim(), await other.claim(9, 'other')]).toEqual([[], []]);
      expect(await main.get(third)).toMatchObject({ state: 'waiting', waitingFor: 'concurrency' });
      expect((await main.statsOf('other')).backlog).toEqual([
        { name: 'Mail.send', waiting: 1, limited: 1 },
      ]);

      await main.complete(claims[0]);
      expect(idsOf(await other.claim())).toEqual([third]);
      expect(await other.claim(9, 'other')).toEqual([]);
      await main.complete(claims[1]);
      expect(idsOf(await other.claim(9, 'other'))).toEqual([elsewhere]);
    });

    it('is not passed by simultaneous claims', async () => {
      const workers = [store.main, await store.join(), await store.join()];
      await store.main.add(...times(30, { keys: await concurrencyOf(4) }));
      const claims = await Promise.all([...workers, ...workers].map((each) => each.claim(3)));
      expect([...claims.flat(), ...(await store.main.claim())]).toHaveLength(4);
    });

    it('gives a free place to the most urgent job', async () => {
      const { main } = store;
      const keys = await concurrencyOf(1);
      const [low, , plain] = await main.add({ keys, priority: -10 }, ...times(60, { keys }));
      const running = await main.start();
      expect(await main.claim()).toEqual([]);
      const [urgent] = await main.add({ keys, priority: 10 });

      await main.complete(running);
      const claims = await main.claim();
      expect(idsOf(claims)).toEqual([urgent]);
      await main.complete(claims[0]);
      expect(idsOf(await main.claim())).toEqual([plain]);
      expect(await main.stateOf(low)).toBe('waiting');
    });

    it.each([
      { type: 'dead' },
      { type: 'retry', delay: HOUR },
      { type: 'snooze', delay: HOUR },
    ] as const)('frees the place after a $type, and tells the watcher', async (outcome) => {
      const { main } = store;
      const other = await store.join();
      const [, next] = await main.add(...times(2, { keys: await concurrencyOf(1) }));
      const claim = await main.start();
      expect(await other.claim()).toEqual([]);
      other.watcher.woken.length = 0;
      await main.fail(claim, outcome);

      await until(() => other.watcher.woken.includes('mail'));
      expect(idsOf(await other.claim())).toEqual([next]);
    });

    it('keeps the place of a cancelled job until its claim ends, here by an eviction', async () => {
      const { main } = store;
      const dead = await store.join();
      const [cancelled, next] = await main.add(...times(2, { keys: await concurrencyOf(1) }));
      await dead.start();
      await main.engine.controls.cancel([cancelled]);
      expect(await main.claim()).toEqual([]);

      await main.evict(dead);
      expect(idsOf(await main.claim())).toEqual([next]);
    });

    it('is what the last firm declaration says, up or down', async () => {
      const { main } = store;
      const name = randomUUID();
      await main.add(...times(20, { keys: { concurrency: `${name}:` } }));
      const placesAfter = async (max: number, isTentative: boolean) => {
        await declare({ concurrencyLimit: { name, max, hasKey: false } }, isTentative);
        const claims = await main.claim();
        for (const claim of claims) await main.complete(claim);
        return claims.length;
      };
      expect(await placesAfter(2, true)).toBe(2);
      expect(await placesAfter(6, false)).toBe(6);
      expect(await placesAfter(1, false)).toBe(1);
      expect(await placesAfter(6, true)).toBe(1);
    });
  });

  describe('a rate limit', () => {
    it('lets the next job through when its time has come, the most urgent first', async () => {
      const { main } = store;
      const keys = await rateOf(1, HOUR);
      const [first, second, plain] = await main.add({ keys }, { keys }, {});
      const claims = await main.claim(9, 'mail', 9);
      expect(idsOf(claims)).toEqual([first, plain]);
      for (const claim of claims) await main.complete(claim);
      expect(await (await store.join()).claim()).toEqual([]);
      expect(await main.get(second)).toMatchObject({ state: 'waiting', waitingFor: 'rate' });
      const [urgent] = await main.add({ keys, priority: 1 });
      expect(await main.claim()).toEqual([]);

      // A start may come a twentieth of the period early.
      const passed = await main.engine.testing.fastForward(24 * HOUR);
      expect(passed).toBeGreaterThan(56 * MINUTE);
      expect(passed).toBeLessThanOrEqual(HOUR + 1);
      expect(idsOf(await main.claim())).toEqual([urgent]);
    });

    it('keeps no token for a job that has not been claimed', async () => {
      const { main } = store;
      const keys = await rateOf(1, HOUR);
      await main.add(...times(20, { keys }));
      const idle = await main.add({ keys, queue: 'other' });
      expect(idsOf(await main.claim(9, 'other'))).toEqual(idle);
      expect(await main.claim()).toEqual([]);
    });

    it('holds every job of its key while one that has run is snoozed', async () => {
      const { main } = store;
      const keys = await rateOf(1000, 1);
      const ids = await main.add({ keys }, { keys }, { keys });
      const running = await main.start();
      const fetched = [];
      await until(async () => fetched.push(...(await main.claim(1))) > 0);
      await main.settle(
        running,
        { type: 'snooze', delay: HOUR },
        { attempt: attemptOf(running, 'postponed') },
      );

      expect(await main.get(ids[2])).toMatchObject({ waitingFor: 'rate' });
      expect(await main.engine.worker.start(fetched)).toEqual([false]);
      await main.settle(fetched[0], { type: 'requeue' });
      expect(await main.claim()).toEqual([]);
      // A start may come a twentieth of the period early.
      const passed = await main.engine.testing.fastForward(24 * HOUR);
      expect(passed).toBeGreaterThan(56 * MINUTE);
      expect(passed).toBeLessThanOrEqual(HOUR + 1);
      const claimed: string[] = [];
      await until(async () => claimed.push(...idsOf(await main.claim())) >= 3);
      expect(claimed.sort()).toEqual(ids.sort());
    });
  });

  describe('declaring limits by key', () => {
    it.each([
      { hasOrderKey: true },
      { concurrencyLimit: { name: 'c', max: 2, hasKey: true } },
      { rateLimit: { name: 'r', max: 2, per: 1000, hasKey: true } },
    ])(`${hasKeyedLimits ? 'accepts' : 'refuses'} %j`, async (limit) => {
      const declared = declare({ owner: 'Hooks.send', name: 'hook', ...limit });
      if (hasKeyedLimits) return expect(declared).resolves.toBeUndefined();
      await expect(declared).rejects.toThrow(AsyncConfigurationError);
      await expect(declared).rejects.toThrow('Hooks.send');
    });
  });

  if (!hasKeyedLimits) return;

  describe('limits by key', () => {
    it('runs the jobs of an order key one at a time, in the order of their calls', async () => {
      const { main } = store;
      const keys = { order: 'a' };
      const [first, second, other] = await main.add(
        { keys },
        { keys, priority: 5 },
        { keys: { order: 'b' } },
      );
      const claims = await main.claim();
      expect(idsOf(claims)).toEqual([first, other]);
      expect(await main.get(second)).toMatchObject({ state: 'waiting', waitingFor: 'order' });

      await main.fail(claims[0], { type: 'retry', delay: HOUR });
      expect(await main.claim()).toEqual([]);
      await main.engine.controls.promote([first]);
      await main.complete(await main.start());
      expect(idsOf(await main.claim())).toEqual([second]);
    });

    it.each(['concurrency', 'rate'] as const)('gives each key its own %s', async (type) => {
      const { main } = store;
      const [limit] = Object.values(
        await (type === 'rate' ? rateOf(1, HOUR, true) : concurrencyOf(1, true)),
      );
      const ids = await main.add(
        ...['a', 'a', 'b', 'b'].map((key) => ({ keys: { [type]: limit + key } })),
      );
      expect(idsOf(await main.claim())).toEqual([ids[0], ids[2]]);
      expect(await main.claim()).toEqual([]);
    });
  });
}
