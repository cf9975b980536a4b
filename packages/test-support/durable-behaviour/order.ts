import { describe, expect, it } from '@jest/globals';
import { Durable, RetryLater } from 'nestjs-async/durable';
import { eventually, latch, until } from '../waiting.js';
import type { Start } from './start.js';

const one = { workers: false, queues: { work: { concurrency: 1 } } };

export function describeOrder(start: Start) {
  describe('the order of starts', () => {
    it('is by priority, and then by when the jobs became due, across methods', async () => {
      class Other {
        @Durable('work') async run(name: string): Promise<void> {
          runs.push(name);
        }
      }
      const method = { priority: (name) => ({ high: 9, low: -1 })[name] ?? 0 };
      const { app, add, work, advance } = await start(method, one, [Other]);
      const { runs } = work;
      await add('low');
      await add('a');
      await app.get(Other).run('b');
      await add('c');
      await add('high');
      await advance();
      expect(runs).toEqual(['high', 'a', 'b', 'c', 'low']);
      await expect(start({ priority: 1.5 })).rejects.toThrow('Work.run: @Durable.priority');
    });

    it('puts a job that comes back behind those that were due before', async () => {
      const { add, work, jobs } = await start({}, { ...one, workers: true });
      work.behaviour = (name) => name !== 'healthy' && Promise.reject(new RetryLater(0));
      await Promise.all([add('a'), add('b'), add('c')]);
      await until(() => work.runs.length > 6);
      expect(await jobs.finished(await add('healthy'))).toMatchObject({ state: 'completed' });
      await jobs.cancelAll({ queue: 'work' });
    });

    it('is not held up by jobs whose method or class this process lacks', async () => {
      class Parcel {}
      class Added {
        @Durable('work') async run(): Promise<void> {}
      }
      const next = await start({}, { ...one, classes: [Parcel] }, [Added]);
      const added = next.app.get(Added);
      await Promise.all(
        Array.from({ length: 300 }, () => [added.run(), next.add(new Parcel())]).flat(),
      );

      const old = await start();
      await old.jobs.finished(await old.add('known'));
      await old.advance();
      expect(old.work.runs).toEqual(['known']);
      expect(await old.jobs.count({ state: 'waiting' })).toBe(600);
    });

    it('gives back the jobs that were claimed ahead, if the quick ones turn slow', async () => {
      const first = await start({}, { queues: { work: { concurrency: 1 } } });
      const gate = latch();
      first.work.behaviour = (n) => n === 100 && gate.opened;
      await Promise.all(Array.from({ length: 200 }, (_, n) => first.work.run(n)));
      await until(() => first.work.runs.length === 101);
      const second = await start();
      await until(() => second.work.runs.length === 99);
      await until(async () => (await second.jobs.count({ state: 'completed' })) === 199);
      await eventually(
        async () => expect(await second.jobs.count({ state: 'running' })).toBe(1),
        10_000,
      );
      gate.open();
    });
  });
}
