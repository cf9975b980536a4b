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
  { hasOneConnection = false } = {},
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
