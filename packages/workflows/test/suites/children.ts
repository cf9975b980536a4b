import { describe, expect, it, jest } from '@jest/globals';
import { enqueued, resultOf, withJobOptions } from 'nestjs-async/durable';
import { latch, until } from '@nestjs-async/test-support';
import type { Suite } from '../engines.js';
import { fail, failingFor } from '../support.js';

const counts = (some) => ({ completed: 0, recovered: 0, dead: 0, cancelled: 0, ...some });
const range = (length) => Array.from({ length }, (_, index) => index);

export const childrenSuite: Suite = (open, inTransaction) =>
  describe('jobs from a body', () => {
    it('stores a plain call once, detached, although a crash repeats it', async () => {
      const { finish, children, jobs, crashAt } = await open();
      crashAt((write) => (write === 2 ? 'before' : undefined));
      const job = await finish(async (flow) => {
        const { id } = await enqueued(withJobOptions(children, { tags: ['mine'] }).work('a'));
        await flow.sleep('1h');
        return id;
      }, '2h');

      expect(children.log).toEqual(['a']);
      expect(await jobs.get(job.result as string)).toMatchObject({
        tags: ['mine'],
        parent: undefined,
      });
    });

    it.each([
      ['a child', (_flow, call) => resultOf(call())],
      ['a join', (flow, call) => flow.join(call)],
    ])(
      "fails for %s whose id belongs to another method's job, and leaves that job",
      async (_, use) => {
        const { finish, run, children, jobs } = await open();
        const named = withJobOptions(children, { id: 'order:5' });
        await withJobOptions(children, { id: 'order:5', delay: '30d' }).later('a');
        const job = await finish((flow) => use(flow, () => named.work('b')), '1d');
        expect(job).toMatchObject({ state: 'dead', children: undefined });
        expect(job.error.message).toContain("its id 'order:5' belongs to a job of");
        expect(await jobs.get('order:5')).toMatchObject({ state: 'delayed', parent: undefined });
        expect((await jobs.list({ parent: job.id })).items).toEqual([]);

        await jobs.delete('order:5');
        await jobs.retry(job.id);
        await run();
        expect([(await jobs.get(job.id)).state, children.log]).toEqual(['completed', ['b']]);
      },
    );

    it("awaits the job that has a child's id under the method's former name", async () => {
      const { finish, children, engine } = await open();
      const named = withJobOptions(children, { id: 'order:5', delay: '1m' });
      const add = engine.writer.add.bind(engine.writer);
      jest
        .spyOn(engine.writer, 'add')
        .mockImplementationOnce(([job]) => add([{ ...job, name: 'Jobs.before' }]));
      await named.work('old');
      expect((await finish(() => resultOf(named.work('new')), '1h')).result).toBe('old');
    });

    it.each(['24h', 0])(
      'awaits children in its own slot, which are kept for %s',
      async (keepFinished) => {
        const { start, run, children, flows, steps } = await open({
          queues: { default: { concurrency: 1 } },
          keepFinished,
        });
        await start(async (flow, depth) => {
          if (depth === 'inner') return resultOf(children.work(new Date(7)));
          const [date, { total }] = await Promise.all([
            resultOf(flows.run('inner')),
            flow.join(() => Promise.all(range(3).map((each) => children.work(each)))),
          ]);
          await steps.echo([date.getTime(), total]);
        });
        await run();
        expect(steps.log).toEqual(['echo 7,3']);
      },
    );

    it('learns of a child that is dead, cancelled, deleted, a duplicate or too slow', async () => {
      const { start, run, children, jobs } = await open();
      children.effect = () => fail(new RangeError('Bad.'));
      await children.later('duplicate');
      const id = await start(async () => {
        const outcomes = await Promise.allSettled([
          resultOf(children.work()),
          ...['cancelled', 'deleted', 'duplicate'].map((key) => resultOf(children.later(key))),
          resultOf(children.later('slow'), { timeout: '1m' }),
        ]);
        return outcomes.map(({ value, reason }: never) => value ?? reason['name']);
      });
      await run();
      expect((await jobs.get(id)).waitingFor).toBe('children');
      const [, cancelled, deleted] = await jobs.steps(id);
      await jobs.cancel(cancelled.jobId);
      await jobs.delete(deleted.jobId);
      await run('2h');

      expect((await jobs.get(id)).result).toEqual([
        'RangeError',
        'JobCancelledError',
        'JobCancelledError',
        'duplicate',
        'TimeoutError',
      ]);
      expect(children.log.filter((each) => each === 'duplicate')).toHaveLength(1);
    });

    it('dies with a child that it does not catch, and retries it when it is retried', async () => {
      const { finish, run, children, jobs, steps } = await open();
      children.effect = () => fail(new Error('Down.'));
      const { id, error } = await finish(
        async () => (await steps.reserve('a'), resultOf(children.work('b'))),
      );
      expect(error.message).toBe('Down.');
      children.effect = (value) => value;
      await jobs.retry(id);
      await run();
      expect([(await jobs.get(id)).result, steps.log]).toEqual(['b', ['reserve a']]);
    });

    it('gets an error, and no undefined, for a result that could not be stored', async () => {
      const { finish, children } = await open();
      children.effect = () => new (class Entity {})();
      const { result } = await finish(() => resultOf(children.work()).catch(String));
      expect(result).toContain('Jobs.work has completed, but has no result.');
    });

    it('wakes for a child that ends while it suspends', async () => {
      const { start, children, jobs, engine } = await open({ workers: true });
      const settle = engine.worker.settle.bind(engine.worker);
      const spy = jest.spyOn(engine.worker, 'settle').mockImplementation(async (settlements) => {
        if (settlements.some(({ suspension }) => suspension)) {
          spy.mockRestore();
          await jobs.cancelAll({ name: 'Jobs.later' });
        }
        return settle(settlements);
      });
      const id = await start((flow) => flow.join(() => children.later('a'), { tolerate: 1 }));
      expect((await jobs.finished(id)).result).toEqual(counts({ total: 1, cancelled: 1 }));
    });

    it.each([
      ['a call', (_flow, call) => call()],
      ['a join', (flow, call) => flow.join(call)],
    ])('holds no slot and spends no attempt while the store is too full for %s', async (_, use) => {
      const { start, run, jobs, children, engine } = await open();
      const id = await start((flow) => use(flow, () => children.work('a')));
      const full = Object.assign(new Error('It is full.'), { isStoreFull: true });
      const add = jest.spyOn(engine.writer, 'add').mockRejectedValue(full);
      await run('3s');
      expect(await jobs.steps(id)).toMatchObject([{ attempts: 0, failures: [] }]);

      add.mockRestore();
      await run('1s');
      expect((await jobs.get(id)).state).toBe('completed');
      expect(children.log).toEqual(['a']);
    });

    it('counts a child once that two workers have completed', async () => {
      const first = await open();
      const second = await open({}, { keepsJobs: true });
      const [reached, gate] = [latch(), latch()];
      first.children.effect = () => (reached.open(), gate.opened);
      const bodyOn =
        ({ children }) =>
        (flow) =>
          flow.join(async () => (await children.work('twice'), children.later('slow')));
      second.flows.body = bodyOn(second);
      const id = await first.start(bodyOn(first));
      const running = first.run();
      await reached.opened;
      await until(async () => (await first.jobs.get(id)).waitingFor === 'children');
      await second.engine.worker.evict((await first.jobs.workers())[0].id, 0);
      await second.run();
      gate.open();
      await running;

      expect([first.children.log, second.children.log]).toEqual([['twice'], ['twice']]);
      expect(await first.jobs.get(id)).toMatchObject({
        state: 'delayed',
        children: counts({ total: 2, completed: 1 }),
      });
      await second.run('1h');
      expect((await first.jobs.get(id)).result).toEqual(counts({ total: 2, completed: 2 }));
    });

    it('ends a join that has no child', async () => {
      const { finish } = await open();
      expect((await finish((flow) => flow.join(() => {}))).result).toEqual(counts({ total: 0 }));
    });

    it('ends a join once, after its callback, although its children have ended before', async () => {
      const { start, children, jobs, steps } = await open({ workers: true });
      const id = await start(async (flow) => {
        const { completed } = await flow.join(async () => {
          await children.work(1);
          await until(
            async () => (await jobs.count({ name: 'Jobs.work', state: 'completed' })) === 1,
          );
          await children.work(2);
        });
        await steps.echo(completed);
      });
      await jobs.finished(id);
      expect(steps.log).toEqual(['echo 2']);
    });

    it('counts each child once, if the callback runs again in another order after they have expired', async () => {
      const { start, run, children, steps } = await open({ keepFinished: 0 });
      const rounds = [
        ['a', 'same', 'same'],
        ['same', 'b', 'same', 'a', 'same'],
      ];
      await start(async (flow) => {
        const { total, completed } = await flow.join(async () => {
          for (const value of rounds.shift()) await children.work(value);
          if (rounds.length > 0) throw new Error('The cursor broke.');
        });
        await steps.echo([total, completed]);
      });
      await run('1m');
      expect(steps.log).toEqual(['echo 5,5']);
      expect(children.log.sort()).toEqual(['a', 'b', 'same', 'same', 'same']);
    });

    it("follows a transaction in a join's callback", async () => {
      const { finish, children } = await open();
      const job = await finish((flow) =>
        flow.join(async () => {
          await inTransaction(() => children.work('kept'));
          await inTransaction(() => children.work('lost').then(() => fail(new Error()))).catch(
            () => {},
          );
        }),
      );
      expect([job.result, children.log]).toEqual([counts({ total: 1, completed: 1 }), ['kept']]);
    });

    it('dies of more dead children than it tolerates, and retries only those of that join', async () => {
      const { finish, run, children, jobs } = await open();
      children.effect = (value) => (value.startsWith('bad') ? fail(new Error('Down.')) : value);
      const all = (values) => () => Promise.all(values.map((value) => children.work(value)));
      const { id, error } = await finish(async (flow) => [
        await flow.join(all(['a', 'bad 1']), { tolerate: '1' }),
        await flow.join(all(['b', 'bad 2', 'bad 3']), { tolerate: 1 }),
      ]);
      expect(error).toMatchObject({
        name: 'JoinFailedError',
        message: expect.stringContaining('2 are dead'),
      });
      expect((await jobs.steps(id))[1]).toMatchObject({ state: 'failed', children: { dead: 2 } });

      children.effect = failingFor('bad 3', () => new Error('Down.'));
      await jobs.retry(id);
      await run();
      expect((await jobs.get(id)).result).toEqual([
        counts({ total: 2, completed: 1, dead: 1 }),
        counts({ total: 3, completed: 2, dead: 1 }),
      ]);
      expect(children.log.slice(5).sort()).toEqual(['bad 2', 'bad 3']);
    });

    it("leaves an earlier join's dead child at a retry, also if its id was chosen", async () => {
      const { finish, run, children, jobs } = await open();
      children.effect = () => fail(new Error('Down.'));
      const one = (id) => () => withJobOptions(children, { id }).work(id);
      const { id } = await finish(async (flow) => {
        await flow.join(one('tolerated'), { tolerate: 1 });
        await flow.join(one('needed'));
      });
      children.effect = (value) => value;
      await jobs.retry(id);
      await run();
      expect(children.log).toEqual(['tolerated', 'needed', 'needed']);
      expect((await jobs.get(id)).state).toBe('completed');
    });

    it('shows a running join, and a cancel reaches its children before its undos', async () => {
      const { start, run, children, jobs, steps, flows } = await open();
      const id = await start(async (flow, name) => {
        await steps.reserve(name);
        if (name === 'child') return flow.sleep('1d');
        await children.later('detached');
        await flow.join(() =>
          Promise.all([children.work(), children.later('a'), flows.run('child')]),
        );
      }, 'parent');
      await run();
      const running = counts({ total: 3, completed: 1 });
      expect(await jobs.get(id)).toMatchObject({ waitingFor: 'children', children: running });
      expect((await jobs.steps(id))[2]).toMatchObject({
        kind: 'join',
        state: 'waiting',
        children: running,
      });
      expect((await jobs.list({ parent: id })).items).toHaveLength(3);

      await jobs.cancel(id);
      await run('2h');
      expect(await jobs.get(id)).toMatchObject({ state: 'cancelled', children: { cancelled: 2 } });
      expect(steps.log.slice(2)).toEqual(['release child child', 'release parent parent']);
      expect(children.log).toEqual([undefined, 'detached']);
    });

    it('has one entry and one wake-up for a large join', async () => {
      const { start, jobs, children, engine } = await open();
      let runs = 0;
      const id = await start((flow) => {
        runs++;
        return flow.join(async () => {
          for (const each of range(3_000))
            await withJobOptions(children, { delay: '1h' }).work(each);
        });
      });
      await jobs.runDue();
      await jobs.promoteAll({ name: 'Jobs.work' });
      await jobs.runDue();
      expect((await jobs.get(id)).result).toEqual(counts({ total: 3_000, completed: 3_000 }));
      expect(runs).toBe(2);
      expect((await engine.workflows.entries(id)).map(({ key }) => key)).toEqual([
        '#start',
        'join#1',
      ]);
    });

    it('names a resultOf that it cannot follow', async () => {
      const { finish, children, steps } = await open();
      const inJoin = await finish((flow) => flow.join(() => resultOf(children.work())));
      expect(inJoin.error.message).toContain("resultOf() was called in a join's callback");
      const late = await finish(async () => {
        const call = children.work();
        await steps.echo();
        await resultOf(call);
      });
      expect(late.error.message).toContain('needs the @Durable call itself');
    });
  });
