import { describe, expect, it } from '@jest/globals';
import { resultOf, withJobOptions } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import type { Orm } from '../orms.js';
import { latch, until } from '../waiting.js';
import { pairsOf } from './pairs.js';
import { Gone, type Start } from './start.js';

const idle = { workers: false };
const reminders = { delay: '1d', tags: () => ['reminder'] };
const rollBack = () => Promise.reject(new Error('changed my mind'));
const ignoreRollback = (error) => expect(error.message).toBe('changed my mind');

/** @param orm on the database of the jobs, or of the outbox that `start` gives its module */
export function describeControlsInTransactions(
  start: Start,
  orm: () => Orm,
  { hasOneConnection = false, hasPGliteOutbox = false } = {},
) {
  const commit = (work) => trackTransaction(orm().begin, work);
  const undo = (work) => commit(async (tx) => (await work(tx), rollBack())).catch(ignoreRollback);

  describe('controls in a transaction', () => {
    it("refuse a method's name without its class", async () => {
      const { jobs } = await start(reminders, idle);
      const cancel = () => jobs.cancelAll({ name: 'run', tag: 'reminder' });
      await expect(commit(cancel)).rejects.toThrow("Use the full name: 'Work.run'.");
    });

    it('name the tag or the id of a signal that finds no workflow', async () => {
      class Paid {}
      const { jobs, uncaught, advance } = await start({}, { ...idle, classes: [Paid] });
      await commit(async () => {
        await jobs.signal({ tag: 'order:7' }, new Paid());
        await jobs.signal('checkout-8', new Paid());
      });
      await advance();
      await until(() => uncaught.length === 2);
      expect(uncaught.map(({ error }) => String(error))).toEqual([
        expect.stringContaining("It was sent to the tag 'order:7'."),
        expect.stringContaining("It was sent to the id 'checkout-8'."),
      ]);
    });

    it('happen if and only if it commits, and answer either way', async () => {
      const { add, work, jobs, advance } = await start({ delay: (_, wait) => wait }, idle);
      work.behaviour = (name) => name === 'dead' && Promise.reject(new Gone());
      const ids = [await add('dead')];
      await advance();
      for (const name of ['cancel', 'promote', 'delete']) ids.push(await add(name, '1d'));
      const states = () => Promise.all(ids.map(async (id) => (await jobs.get(id))?.state));
      const act = async () => {
        const actions = ['retry', 'cancel', 'promote', 'delete'];
        const all = () => Promise.all(actions.map((action, index) => jobs[action](ids[index])));
        expect([await all(), await all()]).toEqual([Array(4).fill(true), Array(4).fill(false)]);
        expect(await jobs.cancel('none')).toBe(false);
        expect(await jobs.get(ids[0])).toMatchObject({ state: 'dead' });
      };
      await undo(act);
      expect(await states()).toEqual(['dead', 'delayed', 'delayed', 'delayed']);
      await commit(act);
      expect(await states()).toEqual(['waiting', 'cancelled', 'waiting', undefined]);
    });

    it.each(['1h', 0])(
      'answer and act as they do outside of one, with keepFinished %s',
      async (keepFinished) => {
        const options = { keepFinished, queues: { work: { concurrency: 200 } } };
        const { work, jobs } = await start({ tags: (id) => id }, options);
        const call = (id, delay = 0) => withJobOptions(work, { id, delay }).run(id);
        const states = ['waiting', 'running', 'stopping'];
        if (keepFinished) states.push('none', 'delayed', 'cancelled', 'dead');
        const { idsIn, compare } = pairsOf(states, {
          cancel: (id) => jobs.cancel(id),
          promote: (id) => jobs.promote(id),
          retry: (id) => jobs.retry(id),
          delete: (id) => jobs.delete(id),
          deleteCancelled: (tag) => jobs.deleteAll({ tag, state: 'cancelled' }),
          call: (id) => call(id, '1d').then(() => 'called'),
        });
        const add = (state, delay?) => Promise.all(idsIn(state).map((id) => call(id, delay)));
        const gate = latch();
        work.behaviour = (id) => (id.startsWith('dead') ? Promise.reject(new Gone()) : gate.opened);
        try {
          await Promise.all(['running', 'stopping', 'dead'].map((state) => add(state)));
          const [running, dead] = [2 * idsIn('running').length, idsIn('dead').length];
          await until(async () => (await jobs.count({ state: 'dead' })) === dead);
          await until(async () => (await jobs.count({ state: 'running' })) === running);
          await jobs.pause('work');
          await Promise.all([add('waiting'), add('cancelled'), add('delayed', '1d')]);
          await jobs.cancelAll({ ids: [...idsIn('stopping'), ...idsIn('cancelled')] });
          await compare(commit, async (id) => (await jobs.get(id))?.state);
        } finally {
          gate.open();
        }
      },
    );

    it.each([
      ['dedupe key', { dedupeKey: () => 'customer' }],
      ['debounce key', { delay: undefined, debounce: { wait: '1d' } }],
      ['chosen id', {}],
    ])(
      'reach only the jobs that a filter matches, after a call with a taken %s',
      async (by, keys) => {
        const method = { delay: '1d', tags: (order) => `order:${order}`, ...keys };
        const { work, jobs } = await start(method, idle);
        const call = (order) =>
          withJobOptions(work, { id: by === 'chosen id' ? 'one' : undefined }).run(order);
        const outcomes = async (around) => {
          const found = [];
          for (const action of ['cancelAll', 'deleteAll', 'promoteAll']) {
            for (const tag of ['order:1', 'order:2']) {
              for (const isStored of [true, false]) {
                if (isStored) await call(1);
                await around(async () => {
                  if (!isStored) await call(1);
                  await call(2);
                  await jobs[action]({ tag });
                });
                const left = (await jobs.list()).items.map(({ state, tags }) => [state, tags]);
                found.push(`${action} ${tag} ${isStored}: ${left.join()}`);
                await jobs.deleteAll({ queue: 'work' });
              }
            }
          }
          return found;
        };
        expect(await outcomes(commit)).toEqual(await outcomes((work) => work()));
      },
    );

    it('reach the holder of a dedupe key by the id of a duplicate, and not by its state', async () => {
      const method = { dedupeKey: () => 'one', delay: (wait) => wait };
      const { add, jobs } = await start(method, idle);
      const holder = await add(0);
      await commit(() => add('1d').then(() => jobs.cancelAll({ state: 'delayed' })));
      expect(await jobs.get(holder)).toMatchObject({ state: 'waiting' });
      await commit(async () => jobs.cancelAll({ ids: [await add('1d')] }));
      expect(await jobs.get(holder)).toMatchObject({ state: 'cancelled' });
    });

    it('apply in order with its after-commit calls', async () => {
      const method = { enqueue: 'after-commit', tags: (name) => name } as const;
      const { add, work, jobs, advance } = await start(method);
      await commit(async (tx) => {
        const [id] = [await add('by id'), await add('by tag'), await add('kept')];
        await trackTransaction(orm().savepoint(tx), async () => {
          await add('undone');
          expect(await jobs.cancelAll({ queue: 'work' })).toBe(4);
          await rollBack();
        }).catch(ignoreRollback);
        expect([await jobs.cancel(id), await jobs.deleteAll({ tag: 'by tag' })]).toEqual([true, 1]);
        expect(await jobs.cancelAll({ tag: 'later' })).toBe(0);
        await add('later');
      });
      await commit(() => add('alone').then(() => jobs.cancel('none')));
      await advance();
      expect([work.runs.sort(), await jobs.count()]).toEqual([['alone', 'kept', 'later'], 4]);
    });

    it("report a call whose id belongs to another method's job", async () => {
      const apps = [await start({}, idle), await start({ name: 'Other.run' }, idle)];
      const [first, second] = apps.map(({ work }) => withJobOptions(work, { id: 'order:5' }));
      await first.run(1);
      let result;
      await commit(() => void (result = resultOf(second.run(2))));
      const message = "Other.run was not stored: its id 'order:5' belongs to a job of Work.run";
      await expect(result).rejects.toThrow(message);
      const reports = () => apps.flatMap(({ uncaught }) => uncaught);
      await until(() => reports().length > 0);
      expect(reports()).toMatchObject([
        { error: { message: expect.stringContaining(message) }, task: { args: [2] } },
      ]);
    });

    it("report a call whose id belongs to another tenant's job", async () => {
      let tenant = 'a';
      const { work, uncaught } = await start({}, { ...idle, tenant: () => tenant });
      const call = () => withJobOptions(work, { id: 'order:5' }).run(tenant);
      await call();
      tenant = 'b';
      let result;
      await commit(() => void (result = resultOf(call())));
      await expect(result).rejects.toThrow('belongs to a job of another tenant');
      await until(() => uncaught.length > 0);
      expect(uncaught).toMatchObject([{ task: { args: ['b'] } }]);
    });

    it('leave a pause and a concurrency to take effect whatever the outcome', async () => {
      const { jobs } = await start({}, idle);
      let changes;
      await undo(() => {
        changes = Promise.all([jobs.pause('work'), jobs.setConcurrency('work', 3)]);
        // They need a connection of their own to take effect at once.
        return hasOneConnection ? undefined : changes;
      });
      await changes;
      expect(await jobs.queueStats()).toMatchObject([{ isPaused: true, concurrency: 3 }]);
    });

    it('apply in order with its calls, also if none is awaited', async () => {
      const { work, jobs, advance } = await start({ ...reminders, dedupeKey: () => 'one' }, idle);
      await commit(() => work.run('old'));
      const replace = () => {
        void jobs.cancelAll({ tag: 'reminder' });
        void work.run('new');
      };
      await undo(replace);
      expect(await jobs.count({ state: 'delayed' })).toBe(1);
      await commit(replace);
      await advance('2d');
      expect(work.runs).toEqual(['new']);
    });

    it('retry no dead letter whose key another job holds, and say so', async () => {
      const { add, work, jobs, advance } = await start({ dedupeKey: () => 'one' }, idle);
      work.behaviour = () => Promise.reject(new Gone());
      const addDead = () => add().then((id) => advance().then(() => id));
      const [older, newer, holder] = [await addDead(), await addDead(), await add()];
      await undo(async () => {
        await jobs.cancel(holder);
        await add();
        expect(await jobs.retry(newer)).toBe(false);
      });
      await commit(async () => {
        expect(await jobs.retry(newer)).toBe(false);
        await jobs.cancel(holder);
        expect([await jobs.retryAll(), await jobs.retry(older)]).toEqual([1, false]);
      });
      expect((await jobs.list({ state: 'dead' })).items).toMatchObject([{ id: older }]);
    });

    it('free an id for the next call', async () => {
      const { work, jobs, advance } = await start(reminders, idle);
      const reminder = withJobOptions(work, { id: 'reminder' });
      await reminder.run('old');
      await commit(async () => {
        expect(await jobs.delete('reminder')).toBe(true);
        await reminder.run('new');
        expect(await jobs.promoteAll({ tag: 'reminder' })).toBe(1);
      });
      await advance();
      expect(work.runs).toEqual(['new']);
    });

    it('reach its own jobs, which then never start', async () => {
      const { add, work, jobs } = await start({ tags: (name) => [name] });
      const [cancelled, last] = await commit(async () => {
        const ids = [await add('cancelled'), await add('last'), await add('deleted')];
        expect([await jobs.cancel(ids[0]), await jobs.deleteAll({ tag: 'deleted' })]).toEqual([
          true,
          1,
        ]);
        return ids;
      });
      await jobs.finished(last);
      expect(await jobs.get(cancelled)).toMatchObject({ state: 'cancelled', attempts: [] });
      expect([work.runs, await jobs.count()]).toEqual([['last'], 2]);
    });

    it('keep its own job from starting when a later call takes the id', async () => {
      const { work, jobs } = await start();
      const reminder = withJobOptions(work, { id: 'reminder' });
      await commit(async () => {
        await reminder.run('deleted');
        await jobs.delete('reminder');
        await reminder.run('new');
      });
      await jobs.finished('reminder');
      expect(work.runs).toEqual(['new']);
    });

    it('see what its earlier controls have done', async () => {
      const { add, jobs } = await start(reminders, idle);
      await add(1);
      await commit(async () => {
        await add(2);
        expect(await jobs.cancelAll({ tag: 'reminder' })).toBe(2);
        expect(await jobs.promoteAll()).toBe(0);
        expect(await jobs.deleteAll({ state: 'cancelled' })).toBe(2);
      });
      expect(await jobs.count()).toBe(0);
    });

    it('go with a savepoint that is rolled back', async () => {
      const { add, work, jobs, advance } = await start(reminders, idle);
      const [kept, cancelled] = [await add('kept'), await add('cancelled')];
      await commit(async (tx) => {
        await trackTransaction(orm().savepoint(tx), async () => {
          await add('undone');
          expect(await jobs.cancelAll({ tag: 'reminder' })).toBe(3);
          await rollBack();
        }).catch(ignoreRollback);
        expect(await trackTransaction(orm().savepoint(tx), () => jobs.cancel(cancelled))).toBe(
          true,
        );
        expect(await jobs.promoteAll({ ids: [kept, cancelled] })).toBe(1);
      });
      await advance('2d');
      expect(work.runs).toEqual(['kept']);
    });

    it('cover every change of a stored schedule', async () => {
      const { work, schedules } = await start({ tags: (tag) => tag }, idle);
      const upsert = (key, every) => schedules.upsert(key, { every }, work.run, [key]);
      for (const key of ['edited', 'paused', 'resumed', 'removed', 'tagged'])
        await upsert(key, '1h');
      await schedules.pause('resumed');
      const before = await schedules.list();
      const change = async () => {
        expect(await upsert('edited', '2h')).toMatchObject({ every: 7_200_000, isPaused: false });
        await upsert('new', '3h');
        const answers = [
          schedules.pause('new'),
          schedules.pause('paused'),
          schedules.resume('resumed'),
        ];
        answers.push(schedules.remove('removed'), schedules.pause('removed'));
        expect(await Promise.all(answers)).toEqual([true, true, true, true, false]);
        expect(await schedules.removeAll({ tag: 'tagged' })).toBe(1);
      };
      await undo(change);
      expect(await schedules.list()).toEqual(before);
      await commit(change);
      expect((await schedules.list()).items).toMatchObject([
        { key: 'edited', every: 7_200_000 },
        { key: 'new', isPaused: true },
        { key: 'paused', isPaused: true },
        { key: 'resumed', isPaused: false },
      ]);
    });
  });

  describe('finished in a transaction', () => {
    const refusal = /finished\(\) was awaited in .* after the transaction/;
    const soon = { timeout: '3s' };

    it('refuses to wait for a job that the transaction changes', async () => {
      const { add, jobs } = await start({ ...reminders, dedupeKey: () => 'one' }, idle);
      const [id, duplicate] = [await add(), await commit(() => add())];
      const acts = [
        () => jobs.cancel(id),
        () => jobs.promote(duplicate),
        () => void jobs.deleteAll({ tag: 'reminder' }),
      ];
      for (const act of acts) {
        await undo(async () => {
          await act();
          for (const each of [id, duplicate])
            await expect(jobs.finished(each, soon)).rejects.toThrow(refusal);
        });
      }
    });

    it.each(['in-transaction', 'after-commit'] as const)(
      'waits for its own %s job only after the commit',
      async (enqueue) => {
        const { add, jobs } = await start({ enqueue });
        const ends = await commit(async () => {
          const id = await add();
          await expect(jobs.finished(id, soon)).rejects.toThrow(refusal);
          const state = jobs.finished(id).then((job) => job.state);
          await expect(state).rejects.toThrow(refusal);
          return [jobs.finished(id), state];
        });
        expect(await Promise.all(ends)).toMatchObject([{ state: 'completed' }, 'completed']);
      },
    );

    // The wait needs the connection that the transaction holds.
    if (hasOneConnection || hasPGliteOutbox) return;
    it('waits for any other job', async () => {
      const { add, jobs } = await start({ delay: (wait) => wait });
      const [other, cancelled] = [await add(0), await add('1d')];
      await jobs.finished(other);
      await commit(async () => {
        await jobs.cancel(cancelled);
        expect(await jobs.finished(other, soon)).toMatchObject({ state: 'completed' });
      });
    });
  });

  describe('resultOf in a transaction', () => {
    it('is awaited after the commit, and refuses a wait that could never end', async () => {
      const { work } = await start({}, { keepFinished: 0 });
      const { result } = await commit(() => ({ result: resultOf(work.run('committed')) }));
      expect(await result).toBeUndefined();
      expect(work.runs).toEqual(['committed']);

      await expect(commit(() => resultOf(work.run()))).rejects.toThrow('after the transaction');
      let undone;
      await undo(() => void (undone = resultOf(work.run())));
      await expect(undone).rejects.toThrow('rolled back');
    });

    it('passes a cancel on to the job that it has stored, and not to an earlier one', async () => {
      const { add, work, jobs } = await start();
      const child = (dedupeKey) => withJobOptions(work, { delay: '1d', dedupeKey }).run();
      await child('taken');
      const [committed, ended] = [latch(), latch()];
      work.behaviour = async () => {
        const results = await commit(() => [resultOf(child('taken')), resultOf(child('free'))]);
        committed.open();
        await Promise.allSettled(results);
        ended.open();
      };
      const id = await add();
      await committed.opened;
      await jobs.cancel(id);
      await ended.opened;
      const { items } = await jobs.list({ order: 'oldest' });
      expect(items.map(({ state }) => state)).toEqual(['delayed', 'cancelled', 'cancelled']);
    });
  });
}
