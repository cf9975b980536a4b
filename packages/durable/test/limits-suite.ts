import { describe, expect, it } from '@jest/globals';
import { latch, until } from '@nestjs-async/test-support';
import { Gone, starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { Durable, RetryLater } from 'nestjs-async/durable';

const idle = { workers: false };
const range = (length: number) => Array.from({ length }, (_, index) => index);
/** A job is named by its key and a number, such as `a1`. */
const key = (name: string) => name[0];

export function describeLimits(store) {
  const start = starterFor(store);

  describe('orderKey', () => {
    it('holds through a retry and a delay, and is freed by a dead or cancelled job', async () => {
      const delay = (name) => (name === 'c1' ? '1d' : 0);
      const { add, work, jobs, advance } = await start({ orderKey: key, delay }, idle);
      work.behaviour = (name) => {
        if (name === 'a1' && work.runs.filter((run) => run === name).length === 1)
          throw new Error();
        if (name === 'b1') throw new Gone();
      };
      const ids = {};
      for (const name of ['a1', 'b1', 'c1', 'a2', 'b2', 'c2']) ids[name] = await add(name);
      await advance();
      expect(work.runs.splice(1)).toEqual(['b1', 'b2']);
      expect(await jobs.get(ids['a2'])).toMatchObject({ state: 'waiting', waitingFor: 'order' });

      await jobs.cancel(ids['c1']);
      await advance('2h');
      expect(work.runs).toEqual(['a1', 'c2', 'a1', 'a2']);
    });

    it('is freed by a cancelled job only once its body has stopped', async () => {
      const { add, work, jobs } = await start({ orderKey: key });
      const gate = latch();
      work.behaviour = (name) => name === 'a1' && gate.opened;
      const [first, second] = [await add('a1'), await add('a2')];
      await until(() => work.runs.length === 1);
      await jobs.cancel(first);
      expect(await jobs.delete(first)).toBe(false);
      await jobs.finished(await add('b1'));
      expect(work.runs).toEqual(['a1', 'b1']);
      gate.open();
      expect(await jobs.finished(second)).toMatchObject({ state: 'completed' });
    });

    it('spans the methods that give it one name', async () => {
      class Other {
        @Durable('other', { orderKey: { key, name: 'hooks' } })
        async run(name: string): Promise<void> {
          runs.push(name);
        }
      }
      const method = { orderKey: { key, name: 'hooks' } };
      const { app, add, work, advance } = await start(method, idle, [Other]);
      const { runs } = work;
      await Promise.all([add('a1'), app.get(Other).run('a2'), add('a3'), app.get(Other).run('a4')]);
      await advance();
      expect(runs).toEqual(['a1', 'a2', 'a3', 'a4']);
    });
  });

  describe('concurrencyLimit', () => {
    it('holds for each key over all processes, and follows a deploy', async () => {
      const gate = latch();
      const nodes = [];
      const runs = () => nodes.flatMap(({ work }) => work.runs).sort();
      const deploy = async (max) => {
        const node = await start({ concurrencyLimit: { max, key } }, idle);
        node.work.behaviour = () => gate.opened;
        nodes.push(node);
        void node.jobs.runDue();
        return node;
      };
      const web = await start({ concurrencyLimit: { max: 2, key } }, idle);
      const ids = await Promise.all(['a1', 'a2', 'a3', 'a4', 'b1'].map((name) => web.add(name)));
      await Promise.all([deploy(2), deploy('2')]);
      await until(() => runs().length >= 3);
      expect(await web.jobs.get(ids[2])).toMatchObject({
        state: 'waiting',
        waitingFor: 'concurrency',
      });
      expect(runs()).toEqual(['a1', 'a2', 'b1']);

      await deploy(3);
      await until(() => runs().length >= 4);
      expect(runs()).toEqual(['a1', 'a2', 'a3', 'b1']);
      gate.open();
    });

    it('lets keys take turns', async () => {
      const options = { ...idle, queues: { work: { concurrency: 1 } } };
      const { work, jobs, add } = await start({ concurrencyLimit: { max: 2, key } }, options);
      await Promise.all(range(2_000).map((n) => work.run(`a${n}`)));
      await Promise.all(range(3).map((n) => add(`b${n}`)));
      work.behaviour = (name) => name === 'b2' && jobs.pause('work');
      await jobs.runDue();
      expect(work.runs.slice(0, 10)).toEqual(expect.arrayContaining(['b0', 'b1', 'b2']));
    });

    it('gives the next place to the most urgent job, whenever that was called', async () => {
      const priority = (name) => ({ low: -10, urgent: 10 })[name] ?? 0;
      const { add, work, jobs } = await start({ concurrencyLimit: { max: 1 }, priority });
      const gate = latch();
      work.behaviour = () => gate.opened;
      await add('first');
      await until(() => work.runs.length === 1);
      await Promise.all(range(60).map((n) => add(n)));
      const low = await add('low');
      await add('urgent');
      gate.open();
      await jobs.finished(low);
      expect(work.runs).toEqual(['first', 'urgent', ...range(60), 'low']);
    });

    it('lets a queue with one job take its turn beside a queue with a backlog', async () => {
      const concurrencyLimit = { max: 1, name: 'provider' };
      class Other {
        @Durable('other', { concurrencyLimit, priority: 1 }) async run(): Promise<void> {
          work.runs.push('other');
        }
      }
      const { app, add, work, jobs } = await start({ concurrencyLimit }, {}, [Other]);
      const gate = latch();
      work.behaviour = () => gate.opened;
      const ids = await Promise.all(range(100).map((n) => add(n)));
      await until(() => work.runs.length === 1);
      await app.get(Other).run();
      await until(async () => (await jobs.list()).items[0].waitingFor === 'concurrency');
      gate.open();
      await jobs.finished(ids.at(-1));
      expect(work.runs.slice(0, 10)).toContain('other');
    });

    it('is shared by name, and a paused queue keeps no place', async () => {
      const concurrencyLimit = { max: 1, name: 'provider' };
      class Other {
        @Durable('other', { concurrencyLimit }) async run(name: string): Promise<void> {
          runs.push(name);
        }
      }
      const { app, add, work, jobs, advance } = await start({ concurrencyLimit }, idle, [Other]);
      const { runs } = work;
      await app.get(Other).run('other');
      await add('work');
      await jobs.pause('other');
      await advance();
      expect(runs).toEqual(['work']);
      await jobs.resume('other');
      await advance();
      expect(runs).toEqual(['work', 'other']);
    });
  });

  describe('rateLimit', () => {
    const rateLimit = { max: 10, per: '10h', key };

    it('spreads the starts of each key, by priority, and counts retries', async () => {
      const priority = (name) => (name === 'a9' ? 1 : 0);
      const { add, work, jobs, advance } = await start({ rateLimit, priority }, idle);
      await jobs.pause('work');
      const ids = await Promise.all([...range(10).map((n) => add(`a${n}`)), add('b0')]);
      // The time in which no worker takes them earns the jobs no burst.
      await advance('100h');
      await jobs.resume('work');
      await advance();
      expect(work.runs).toEqual(['a9', 'b0']);
      expect(await jobs.get(ids[0])).toMatchObject({
        state: 'waiting',
        waitingFor: 'rate',
        attempts: [],
      });

      work.behaviour = (name) => name === 'a0' && Promise.reject(new Error());
      await advance('200m');
      expect(work.runs.slice(2)).toEqual(['a0', 'a1', 'a2']);
      await advance('9h');
      expect(work.runs.slice(5)).toEqual(['a3', 'a4', 'a5', 'a6', 'a7', 'a8', 'a0', 'a0']);
    });

    it('gives no token to a job whose queue has no free slot', async () => {
      const shared = { name: 'provider', max: 1, per: '1h' };
      class Busy {
        @Durable('busy') block(): Promise<void> {
          return gate.opened;
        }
        @Durable('busy', { rateLimit: shared }) async run(): Promise<void> {}
      }
      const gate = latch();
      const queues = { work: {}, busy: { concurrency: 1 } };
      const { app, add, jobs } = await start({ rateLimit: shared }, { queues }, [Busy]);
      await app.get(Busy).block();
      await until(async () => (await jobs.count({ state: 'running' })) === 1);
      await Promise.all(range(5).map(() => app.get(Busy).run()));
      expect(await jobs.finished(await add(1))).toMatchObject({ state: 'completed' });
      gate.open();
    });

    it('holds its whole key for the time that RetryLater asks for', async () => {
      const { add, work, advance } = await start(
        { rateLimit: { max: 1_000, per: '1s', key } },
        {
          ...idle,
          queues: { work: { concurrency: 1 } },
        },
      );
      work.behaviour = () => work.runs.length === 1 && Promise.reject(new RetryLater('1h'));
      for (const name of ['a1', 'a2', 'a3', 'b1']) await add(name);
      await advance('59m');
      expect(work.runs).toEqual(['a1', 'b1']);
      await advance('2m');
      expect(work.runs.slice(2).sort()).toEqual(['a1', 'a2', 'a3']);
    });

    it('serves a small tenant beside a large one that waits for the same provider', async () => {
      const method = {
        orderKey: (name) => name,
        concurrencyLimit: { max: 2, key },
        rateLimit: { max: 1, per: '1h' },
      };
      const { add, work, advance } = await start(method, idle);
      await Promise.all(range(300).map((n) => work.run(`a${n}`)));
      await advance('1m');
      await Promise.all([add('b0'), add('b1')]);
      await advance('4h');
      expect(work.runs).toEqual(['a0', 'a1', 'b0', 'a2', 'b1']);
    });

    it('does not let one rate key keep the places of the others', async () => {
      const method = { concurrencyLimit: { max: 1 }, rateLimit };
      const { add, work, advance } = await start(method, idle);
      await Promise.all([...range(5).map((n) => add(`a${n}`)), add('b0')]);
      await advance();
      expect(work.runs.sort()).toEqual(['a0', 'b0']);
    });
  });

  describe('a limit', () => {
    it('is not kept by the jobs of a method that no process has', async () => {
      const concurrencyLimit = { max: 1, name: 'mail' };
      class Removed {
        runs = 0;
        @Durable('work', { concurrencyLimit }) async run(): Promise<void> {
          this.runs++;
        }
      }
      const old = await start({ concurrencyLimit }, idle, [Removed]);
      await Promise.all(range(20).map(() => old.app.get(Removed).run()));
      const { add, jobs } = await start({ concurrencyLimit });
      expect(await jobs.finished(await add(1))).toMatchObject({ state: 'completed' });
      expect(await jobs.count({ state: 'waiting' })).toBe(20);

      const { app } = await start({ concurrencyLimit }, {}, [Removed]);
      await until(() => app.get(Removed).runs === 20);
    });

    it('strands no job that is stored while its queue is being resumed', async () => {
      const { add, jobs } = await start({ concurrencyLimit: { max: 1, key: (n) => n } });
      for (const round of range(3)) {
        await jobs.pause('work');
        const ids = [];
        const calls = async () => {
          for (const n of range(6)) ids.push(await add(10 * round + n));
        };
        await Promise.all([calls(), jobs.resume('work')]);
        const records = await Promise.all(ids.map((id) => jobs.finished(id, { timeout: '30s' })));
        expect(records.map(({ state }) => state)).toEqual(Array(6).fill('completed'));
      }
    });

    it.each([undefined, null, '', NaN, {}])('refuses the key %p at the call', async (given) => {
      const { add } = await start(
        { rateLimit: { max: 1, per: 1, key: () => given as string } },
        idle,
      );
      await expect(add()).rejects.toThrow('The rateLimit.key of Work.run must be text or a number');
    });

    it.each([
      [{ debounce: { wait: 1 }, dedupeKey: key }, 'Work.run has debounce and dedupeKey'],
      [{ debounce: { wait: 1 }, orderKey: key }, 'Work.run has debounce and orderKey'],
      [{ debounce: { wait: '1m', maxWait: '1s' } }, 'Raise maxWait'],
      [{ rateLimit: { max: 1 } }, 'Work.run: @Durable.rateLimit.per must be'],
      [{ concurrencyLimit: { max: 0 } }, 'Work.run: @Durable.concurrencyLimit.max must be'],
      [{ concurrencyLimit: { max: 2, name: 'shared' } }, "share the concurrencyLimit 'shared'"],
    ])('fails the boot: %j', async (method, message) => {
      class Other {
        @Durable({ concurrencyLimit: { max: 1, name: 'shared' } }) async run(): Promise<void> {}
      }
      await expect(start(method as never, idle, [Other])).rejects.toThrow(message);
    });
  });
}
