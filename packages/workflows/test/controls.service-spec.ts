import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { currentTask } from 'nestjs-async';
import { enqueued, resultOf, withJobOptions } from 'nestjs-async/durable';
import pg from 'pg';
import { latch, until } from '@nestjs-async/test-support';
import { usePostgres } from '@nestjs-async/test-support/databases';
import { pairsOf } from '@nestjs-async/test-support/durable-behaviour/pairs';
import { onBothEngines } from './engines.js';
import { Approved, bootWorkflows, fail, failingFor, Refused } from './support.js';

const rollBack = () => Promise.reject(new Error('changed my mind'));

/** Lets `work` happen after the next such action has been decided on, and before it reaches the store. */
function justBefore(controls, action: string, work: () => Promise<unknown>) {
  const spy = jest.spyOn(controls, action).mockImplementationOnce(async (...args) => {
    spy.mockRestore();
    await work();
    return controls[action](...args);
  });
}

onBothEngines((open, inTransaction) => {
  async function openWithDeadLetter() {
    const opened = await open();
    const { steps, finish } = opened;
    const { id, finishedAt } = await finish(async () => {
      await steps.echo('a');
      await steps.echo('b');
      fail(new TypeError('A bug.'));
    });
    return { ...opened, id, finishedBefore: new Date(+finishedAt + 1) };
  }

  it("gives a workflow's tenant to the jobs of its body, its steps and its joins", async () => {
    const tenants = new AsyncLocalStorage<string>();
    const { jobs, steps, children, start, run } = await open({ tenant: () => tenants.getStore() });
    steps.effect = () => children.work('step');
    await tenants.run('a', start, async (flow) => {
      await resultOf(children.work('body'));
      await steps.echo();
      await flow.join(() => children.work('join'));
    });
    await run();
    expect(await jobs.count({ name: 'Jobs.work', tag: 'tenant:a' })).toBe(3);
  });

  describe('retry from a step', () => {
    it('happens if and only if its transaction commits', async () => {
      const { id, jobs, steps, run, statesOf } = await openWithDeadLetter();
      const before = await statesOf(id);
      const retry = async () => {
        const once = () => jobs.retry(id, { from: 'Steps.echo#2' });
        expect([await once(), await once()]).toEqual([true, false]);
      };
      await expect(inTransaction(() => retry().then(rollBack))).rejects.toThrow('changed my mind');
      expect([(await jobs.get(id)).state, await statesOf(id)]).toEqual(['dead', before]);

      await inTransaction(retry);
      await run();
      expect(steps.log).toEqual(['echo a', 'echo b', 'echo b']);
    });

    it('leaves a newer failure as it is, however late that comes', async () => {
      const { id, finishedBefore, jobs, steps, engine, run, statesOf } = await openWithDeadLetter();
      const before = await statesOf(id);
      const retry = () => jobs.retry(id, { from: 'Steps.echo#1', finishedBefore });
      justBefore(engine.controls, 'retry', () => jobs.retry(id).then(() => run()));
      expect([await retry(), await retry()]).toEqual([false, false]);
      await run();
      expect([steps.log, await statesOf(id)]).toEqual([['echo a', 'echo b'], before]);
    });

    it('rewinds nothing if another job holds the key', async () => {
      const { flows, jobs, steps, run, statesOf } = await open();
      flows.body = () => steps.echo('a').then(() => fail(new TypeError('A bug.')));
      const call = (id) => withJobOptions(flows, { id, dedupeKey: 'one' }).run();
      await call('dead').then(() => run());
      await call('holder');
      expect(await jobs.retry('dead', { from: 'Steps.echo#1' })).toBe(false);
      expect(await statesOf('dead')).toEqual(['Steps.echo#1 completed']);
    });
  });

  describe.each(['outside a transaction', 'in a transaction'])(
    'cancel of a dead workflow, %s',
    (where) => {
      const act = (work) => (where === 'in a transaction' ? inTransaction(work) : work());
      const FAILED = ['reserve a', 'echo b', 'echo b', 'echo b'];

      async function openFailing() {
        const opened = await open();
        const { steps, flows } = opened;
        steps.effect = failingFor('b', () => new Error('Down.'));
        flows.body = () => steps.reserve('a').then(() => steps.echo('b'));
        const add = async (id, options = {}) => {
          await withJobOptions(flows, { id, ...options }).run();
          await opened.run('1h');
        };
        const stateOf = async (id) => (await opened.jobs.get(id)).state;
        return { ...opened, add, stateOf };
      }

      it('runs its undos, and does not repeat the failed step', async () => {
        const { add, jobs, steps, run, stateOf } = await openFailing();
        await add('dead');
        await expect(inTransaction(() => jobs.cancel('dead').then(rollBack))).rejects.toThrow();
        expect(await stateOf('dead')).toBe('dead');
        const twice = async () => [await jobs.cancel('dead'), await jobs.cancel('dead')];
        expect(await act(twice)).toEqual([true, false]);
        await run('1h');
        expect([await stateOf('dead'), steps.log]).toEqual([
          'cancelled',
          [...FAILED, 'release a a'],
        ]);
      });

      it.each([
        ['work', 'cancelled', ['release 2 2', 'release 1 1', 'release 0 0']],
        ['fail', 'dead', ['release 2 2', 'release 2 2', 'release 1 1', 'release 0 0']],
      ])(
        'reaches the children that it died of, once, if their undos %s',
        async (undos, state, log) => {
          const { jobs, flows, steps, run, stateOf } = await openFailing();
          if (undos === 'fail') steps.undoEffect = failingFor(2, () => new Error('Down too.'));
          const start = (depth) => withJobOptions(flows, { id: `depth ${depth}` }).run(depth);
          flows.body = async (flow, depth) => {
            await steps.reserve(depth);
            if (depth === 2) await steps.echo('b');
            else await (depth === 1 ? resultOf(start(2)) : flow.join(() => start(1)));
          };
          await start(0);
          await run('1h');
          steps.log.length = 0;
          await act(() => jobs.cancel('depth 0'));
          await run('1h');
          const states = await Promise.all([0, 1, 2].map((depth) => stateOf(`depth ${depth}`)));
          expect([states, steps.log]).toEqual([['cancelled', 'cancelled', state], log]);
        },
      );

      it('reaches a dead child also after a refusal has run its own undos', async () => {
        const { add, jobs, flows, steps, run } = await openFailing();
        steps.effect = failingFor('no', () => new Refused());
        flows.body = async (_flow, isChild) => {
          await steps.reserve(isChild ? 'child' : 'parent');
          if (isChild) throw new TypeError('A bug.');
          await resultOf(flows.run(true)).catch(() => steps.echo('no'));
        };
        await add('parent');
        expect(steps.log.at(-1)).toBe('release parent parent');
        await act(() => jobs.cancel('parent'));
        await run();
        expect(steps.log.at(-1)).toBe('release child child');
      });

      it('goes on with an undo that had spent its attempts', async () => {
        const { add, jobs, steps, run, stateOf } = await openFailing();
        await add('dead');
        steps.undoEffect = () => fail(new Error('Down too.'));
        await jobs.cancel('dead');
        await run('1h');
        expect(await stateOf('dead')).toBe('dead');
        steps.undoEffect = () => {};
        expect(await act(() => jobs.cancel('dead'))).toBe(true);
        await run();
        expect(await stateOf('dead')).toBe('cancelled');
      });

      it('ends one with no step at once, and leaves a plain dead letter', async () => {
        const { add, jobs, flows, children, stateOf } = await openFailing();
        flows.body = children.effect = () => fail(new TypeError('A bug.'));
        await withJobOptions(children, { id: 'plain' }).work();
        await add('empty');
        const both = async () => [await jobs.cancel('empty'), await jobs.cancel('plain')];
        expect(await act(both)).toEqual([true, false]);
        expect([await stateOf('empty'), await stateOf('plain')]).toEqual(['cancelled', 'dead']);
      });

      it('leaves it as it is while another job has its key', async () => {
        const { add, jobs, steps, run, stateOf } = await openFailing();
        await add('older', { dedupeKey: 'one' });
        await add('newer', { dedupeKey: 'one' });
        const both = async () => [await jobs.cancel('newer'), await jobs.cancel('older')];
        expect(await act(both)).toEqual([true, false]);
        await run();
        steps.effect = (value) => value;
        await jobs.retry('older');
        await run();
        expect([await stateOf('newer'), await stateOf('older')]).toEqual([
          'cancelled',
          'completed',
        ]);
      });

      it('takes one whose follow-up has its key', async () => {
        const { jobs, flows, steps, run, stateOf } = await openFailing();
        flows.body = async (flow, key, round) => {
          if (round === 2) return flow.sleep('9d');
          await steps.reserve('a');
          await flows.keyed(key, 2);
          throw new TypeError('A bug.');
        };
        const { id } = await enqueued(flows.keyed('a'));
        await run();
        expect(await act(() => jobs.cancel(id))).toBe(true);
        await run();
        expect([await stateOf(id), steps.log]).toEqual(['cancelled', ['reserve a', 'release a a']]);
      });

      it('is part of cancelAll only if the filter names that state', async () => {
        const { add, jobs, run, stateOf } = await openFailing();
        await add('dead');
        const cancelAll = (filter) => act(() => jobs.cancelAll({ tag: 'flow', ...filter }));
        expect(await cancelAll({})).toBe(0);
        expect(await cancelAll({ ids: ['dead'] })).toBe(0);
        expect(await cancelAll({ state: 'dead', finishedBefore: new Date(1) })).toBe(0);
        await add('delayed', { delay: '9d' });
        expect(await cancelAll({ state: ['delayed', 'dead'] })).toBe(2);
        await run();
        expect([await stateOf('dead'), await stateOf('delayed')]).toEqual([
          'cancelled',
          'cancelled',
        ]);
      });
    },
  );

  describe('a call with the dedupe key of a workflow that is being cancelled', () => {
    /** The first workflow reserves, and then sleeps or dies. Its undo fails once, and so takes a minute. */
    async function openKeyed(isDead = false) {
      const opened = await open();
      const { flows, steps, run } = opened;
      flows.body = async (flow, _key, round) => {
        await steps.reserve(round);
        if (round === 1) await (isDead ? fail(new TypeError('A bug.')) : flow.sleep('9d'));
      };
      steps.undoEffect = jest.fn().mockImplementationOnce(() => fail(new Error('Down.')));
      const { id } = await enqueued(flows.keyed('a', 1));
      await run();
      return { ...opened, id };
    }

    it.each([
      ['waits', 'outside a transaction'],
      ['waits', 'in a transaction'],
      ['is dead', 'outside a transaction'],
      ['is dead', 'in a transaction'],
    ])('starts once, after the undos of one that %s, %s', async (state, where) => {
      const { id, jobs, flows, steps, run } = await openKeyed(state === 'is dead');
      const restart = async () => {
        await jobs.cancel(id);
        for (const round of [2, 3]) await flows.keyed('a', round);
      };
      await (where === 'in a transaction' ? inTransaction(restart) : restart());
      await run();
      expect(steps.log).toEqual(['reserve 1', 'release 1 1']);
      await run('2m');
      expect(steps.log).toEqual(['reserve 1', 'release 1 1', 'release 1 1', 'reserve 2']);
    });

    it.each(['is deleted', 'dies of its undo'])('starts if that one %s', async (end) => {
      const { id, jobs, flows, steps, run } = await openKeyed();
      steps.undoEffect = () => fail(new Error('Down.'));
      await jobs.cancel(id);
      await flows.keyed('a', 2);
      await run();
      if (end === 'is deleted') await jobs.delete(id);
      await run('2m');
      expect(steps.log.at(-1)).toBe('reserve 2');
    });

    it('can be cancelled in turn, and the next one still waits', async () => {
      const { id, jobs, flows, steps, run } = await openKeyed();
      await jobs.cancel(id);
      await jobs.cancel((await enqueued(flows.keyed('a', 2))).id);
      await flows.keyed('a', 3);
      await run('2m');
      expect(steps.log).toEqual(['reserve 1', 'release 1 1', 'release 1 1', 'reserve 3']);
    });
  });

  it('takes a cancel that comes while a dying workflow waits for its other steps', async () => {
    const { start, jobs, steps, run } = await open();
    const [started, bug] = [latch(), latch()];
    steps.effect = async (value) => {
      if (value !== 'slow') return value;
      started.open();
      await once(currentTask().signal, 'abort');
    };
    const id = await start(async () => {
      await steps.reserve('a');
      await Promise.race([steps.echo('slow'), steps.other('quick')]);
      bug.open();
      throw new TypeError('A bug.');
    });
    const running = run();
    await Promise.all([started.opened, bug.opened]);
    expect(await jobs.cancel(id)).toBe(true);
    await running;
    expect([(await jobs.get(id)).state, steps.log.at(-1)]).toEqual(['cancelled', 'release a a']);
  });

  describe('promote with a sleep', () => {
    /** The timeout comes first, so the workflow is due at the same time during both sleeps. */
    const twoSleeps = async (workflow) => {
      const sleeping = async () => {
        await workflow.sleep('2h');
        await workflow.sleep('3h');
      };
      await Promise.all([workflow.waitFor(Approved, { timeout: '1h' }), sleeping()]);
    };

    it('ends that sleep, and no other', async () => {
      const { finish, jobs, run, statesOf } = await open();
      const { id } = await finish(twoSleeps);
      expect(await jobs.promote(id, { sleep: 'sleep#2' })).toBe(false);
      expect(await inTransaction(() => jobs.promote(id, { sleep: 'sleep#1' }))).toBe(true);
      await run();
      expect(await jobs.promote(id, { sleep: 'sleep#1' })).toBe(false);
      expect(await jobs.promote(id, { sleep: 'sleep#2' })).toBe(true);
      await run();
      expect(await statesOf(id)).toContain('sleep#2 completed');
    });

    it.each(['a colleague', 'time'])(
      'leaves the next sleep if %s has just ended it',
      async (who) => {
        const { finish, jobs, engine, run, statesOf } = await open();
        const { id } = await finish(twoSleeps);
        justBefore(engine.controls, 'promote', () =>
          who === 'time' ? run('150m') : jobs.promote(id).then(() => run()),
        );
        expect(await jobs.promote(id, { sleep: 'sleep#1' })).toBe(false);
        await run();
        expect((await statesOf(id)).slice(-2)).toEqual(['sleep#1 completed', 'sleep#2 waiting']);
      },
    );
  });

  describe('controls of a workflow in a transaction', () => {
    it('answer and act as they do outside of one', async () => {
      const { flows, jobs, run } = await open();
      const { idsIn, compare } = pairsOf(['new', 'asleep', 'cancelling', 'dead'], {
        cancel: (id) => jobs.cancel(id),
        promote: (id) => jobs.promote(id),
        retryFrom: (id) => jobs.retry(id, { from: 'sleep#1' }),
        delete: (id) => jobs.delete(id),
        deleteCancelled: (id) => jobs.deleteAll({ ids: [id], state: 'cancelled' }),
        signal: (id) => jobs.signal(id, new Approved()).catch(() => 0),
      });
      const add = (state) =>
        Promise.all(idsIn(state).map((id) => withJobOptions(flows, { id }).run(state)));
      flows.body = async (flow, state) => {
        await flow.sleep(state === 'dead' ? '1m' : '1d');
        fail(new TypeError('A bug.'));
      };
      await Promise.all(['asleep', 'cancelling', 'dead'].map(add));
      await run('1h');
      await jobs.cancelAll({ ids: idsIn('cancelling') });
      await add('new');
      expect(await jobs.count({ state: 'dead' })).toBe(idsIn('dead').length);
      await compare(inTransaction, async (id) => (await jobs.get(id))?.state);
    });

    it('count no plain job as the receiver of a signal', async () => {
      const { flows, children, jobs } = await open();
      await withJobOptions(flows, { tags: 'order:5' }).run();
      await withJobOptions(children, { tags: 'order:5' }).work('plain');
      expect(await inTransaction(() => jobs.signal({ tag: 'order:5' }, new Approved()))).toBe(1);
    });
  });
});

describe('on PostgreSQL, a cancel that has to wait for the row of a dying workflow', () => {
  const url = usePostgres();

  it('runs its undos', async () => {
    const { finish, jobs, steps, run } = await bootWorkflows({ database: url() });
    const { id } = await finish((flow) => steps.reserve('a').then(() => flow.sleep('9d')));
    const worker = new pg.Client(url());
    await worker.connect();
    try {
      await worker.query('BEGIN');
      const ending = JSON.stringify([{ id, state: 'dead' }]);
      await worker.query("SELECT nestjs_async.durable_settle($1, NULL, '{}')", [ending]);
      const cancelled = jobs.cancel(id);
      const blocked = 'SELECT FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))';
      await until(async () => (await worker.query(blocked)).rowCount);
      await worker.query('COMMIT');
      expect(await cancelled).toBe(true);
    } finally {
      await worker.end();
    }
    await run();
    expect(steps.log).toEqual(['reserve a', 'release a a']);
  });
});
