import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { kindOf } from 'nestjs-async/internal/engine';
import { eventually, until } from '../waiting.js';
import { HOUR, idsOf, METHOD, newJob, payload, type Store } from './store.js';

export function describeKinds(store: Store) {
  describe('jobs that a process cannot run', () => {
    it('are left to one that can', async () => {
      const { main } = store;
      const call = { ...payload('new'), classes: ['class Unknown'] };
      const unknown = await main.add(
        ...Array.from({ length: 300 }, () => ({ name: 'Unknown.method' })),
        { call },
        { setup: 'old' },
      );
      const known = await main.add({}, {});

      expect(idsOf(await main.claim(2))).toEqual(known);
      expect(await main.claim()).toEqual([]);
      expect(await main.get(unknown[0])).toMatchObject({ state: 'waiting', attempts: [] });

      const newer = await store.join({ knowsAll: true });
      const claims = await newer.claim(1000);
      expect(idsOf(claims)).toEqual(unknown);
      expect(claims[0]).toMatchObject({ attempt: 1, crashes: 0 });
    });

    it('are claimed once the answer of `canRun` changes', async () => {
      const { main } = store;
      const ids = await main.add({ name: 'Unknown.method' });
      expect(await main.claim()).toEqual([]);
      main.watcher.woken.length = 0;
      main.watcher.knowsAll = true;

      await until(() => main.watcher.woken.includes('mail'));
      expect(idsOf(await main.claim())).toEqual(ids);
    });

    it('are reported by kind, in any queue, until the last has gone', async () => {
      const { main } = store;
      const due = newJob({
        name: 'Unknown.method',
        call: { ...payload('a'), classes: ['class A', 'class B'] },
      });
      const delayed = newJob({ queue: 'abandoned', setup: 'abc', delay: HOUR });
      const ids = await (await store.join({ watches: false })).add(due, delayed, {});

      await eventually(
        () =>
          expect(
            main.watcher.otherKinds.toSorted((a, b) => a.queue.localeCompare(b.queue)),
          ).toMatchObject([
            { ...kindOf(delayed), isDue: false },
            { ...kindOf(due), isDue: true },
          ]),
        20_000,
      );
      await main.engine.controls.cancel(ids);
      await until(() => main.watcher.otherKinds.length === 0);
    });
  });

  describe('revising jobs', () => {
    const old = { name: 'Mail.former', queue: 'other', setup: 'old' };
    const kind = kindOf(newJob(old));
    const today = { queue: 'mail', name: 'Mail.send', setup: 'new' };

    it('reads the oldest unclaimed jobs of a kind, and changes only those', async () => {
      const { main } = store;
      const { worker } = main.engine;
      const [claimed, first, delayed, third, stranger] = await main.add(
        old,
        { ...old, call: payload('first') },
        { ...old, delay: HOUR },
        old,
        { ...old, name: 'Mail.stranger' },
      );
      await (await store.join({ knowsAll: true })).start('other');
      expect(await worker.jobsOf(kind, 1)).toEqual([{ id: first, call: payload('first') }]);
      expect(idsOf(await worker.jobsOf(kind, 9)).sort()).toEqual([first, delayed, third].sort());
      const { runAt, createdAt } = (await main.get(delayed))!;

      const ids = [claimed, first, delayed, third, stranger, randomUUID()];
      await worker.revise(
        kind,
        ids.map((id) => ({ id, ...today, priority: id === third ? 4 : 0 })),
      );
      expect(await worker.jobsOf(kind, 9)).toEqual([]);
      expect(await main.get(delayed)).toMatchObject({
        queue: 'mail',
        name: 'Mail.send',
        state: 'delayed',
        runAt,
        createdAt,
      });
      expect(await main.get(claimed)).toMatchObject({ queue: 'other', name: 'Mail.former' });
      expect(await main.get(stranger)).toMatchObject({ queue: 'other', name: 'Mail.stranger' });
      expect(await main.statsOf()).toMatchObject({ waiting: 2, delayed: 1 });
      expect(await main.engine.reader.count({ states: ['waiting'], name: 'Mail.send' })).toBe(2);
      expect(await main.claim()).toMatchObject([
        { id: third, queue: 'mail', name: 'Mail.send', priority: 4 },
        { id: first, call: payload('first') },
      ]);
    });

    it('reads only a few megabytes at once', async () => {
      const { main } = store;
      const call = payload('x'.repeat(1_500_000));
      for (let count = 0; count < 6; count++) await main.add({ ...old, call });
      const { length } = await main.engine.worker.jobsOf(kind, 9);
      expect(length).toBeGreaterThanOrEqual(1);
      expect(length).toBeLessThanOrEqual(4);
    });

    it('replaces the keys, but for a dedupe key that another job holds', async () => {
      const { main } = store;
      const [holder] = await main.add({ keys: { dedupe: 'held' } });
      const [first, second] = await main.add({ ...old, keys: { dedupe: 'before' } }, old);
      await main.engine.worker.revise(kind, [
        { id: first, ...today, keys: { dedupe: 'after' } },
        { id: second, ...today, keys: { dedupe: 'held' } },
      ]);

      const [after, held, before] = await main.add(
        ...['after', 'held', 'before'].map((dedupe) => ({ keys: { dedupe } })),
      );
      expect([after, held]).toEqual([first, holder]);
      expect(idsOf(await main.claim())).toEqual([holder, first, second, before]);
    });

    it('puts jobs under a limit, and takes them out of it', async () => {
      const { main } = store;
      const { worker } = main.engine;
      const concurrencyLimit = { name: randomUUID(), max: 1, hasKey: false };
      await main.declare({ methods: [{ ...METHOD, concurrencyLimit }] });
      const keys = { concurrency: `${concurrencyLimit.name}:` };
      const ids = await main.add(old, old, old);

      await worker.revise(
        kind,
        ids.map((id) => ({ id, ...today, keys })),
      );
      expect(idsOf(await main.claim())).toEqual([ids[0]]);
      await worker.revise(
        { ...today, classes: [] },
        ids.map((id) => ({ id, ...today, setup: '' })),
      );
      expect(idsOf(await main.claim())).toEqual(ids.slice(1));
    });
  });
}
