import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { JOB_STATES, type StoredJobFilter } from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { failure, HOUR, idsOf, type Store } from './store.js';

const states = JOB_STATES;

export function describeLookUps(store: Store) {
  /** The ids that match, after a check that `list`, `listIds` and `count` agree. */
  async function find(filter: Partial<StoredJobFilter>) {
    const { engine } = store.main;
    const whole = { states, ...filter };
    const { items, next } = await engine.list(whole, { limit: 100 });
    expect(await engine.listIds(whole, { limit: 100 })).toEqual({ items: idsOf(items), next });
    expect([await engine.count(whole), next]).toEqual([items.length, undefined]);
    return idsOf(items);
  }

  describe('look-ups', () => {
    it('answers a ping, and takes an ordinary error for no outage', async () => {
      expect(await store.main.engine.ping()).toEqual({ backlog: 0 });
      expect(store.main.engine.isOutage(new TypeError('A bug'))).toBe(false);
    });

    it('gives `undefined` in the place of an unknown id', async () => {
      const [id] = await store.main.add({});
      const jobs = await store.main.engine.get([randomUUID(), id]);
      expect(jobs.map((job) => job?.id)).toEqual([undefined, id]);
    });

    it('filters by each field, the newest first', async () => {
      const { main } = store;
      const dead = await main.addDead({ tags: ['a'] }, failure('RangeError'));
      const [completed] = await main.add({ name: 'Mail.other' });
      await main.complete(await main.start());
      const [running] = await main.add({ tags: ['a', 'b:*'] });
      await main.start();
      const [cancelled] = await main.add({});
      await main.engine.cancel([cancelled]);
      const [delayed] = await main.add({ delay: HOUR });
      const [waiting] = await main.add({ queue: 'other', tags: ['ab'] });

      const byState = { waiting, delayed, cancelled, running, completed, dead };
      expect(await find({})).toEqual(Object.values(byState));
      for (const state of states) expect(await find({ states: [state] })).toEqual([byState[state]]);
      expect(await find({ states: [] })).toEqual([]);
      expect(await find({ queue: 'other' })).toEqual([waiting]);
      expect(await find({ queue: 'nowhere' })).toEqual([]);
      expect(await find({ name: 'Mail.other' })).toEqual([completed]);
      expect(await find({ tag: 'a' })).toEqual([running, dead]);
      expect(await find({ tag: 'b:*' })).toEqual([running]);
      expect(await find({ tag: 'a', states: ['dead'], queue: 'mail' })).toEqual([dead]);
      expect(await find({ error: 'RangeError' })).toEqual([dead]);
      expect(await find({ error: 'Error' })).toEqual([]);
    });

    it('filters by when a job was created', async () => {
      const { main } = store;
      const [old] = await main.add({ delay: HOUR });
      const storedAt = (await main.get(old))!.createdAt;
      await until(() => Date.now() > storedAt + 1);
      const [recent] = await main.add({});
      const { createdAt } = (await main.get(recent))!;

      expect(await find({ since: createdAt })).toEqual([recent]);
      expect(await find({ until: createdAt })).toEqual([old]);
    });

    it('pages through jobs that change or go meanwhile', async () => {
      const { engine } = store.main;
      const ids = await store.main.add(...Array.from({ length: 9 }, () => ({})));
      const seen = [];
      let after: string | undefined;
      do {
        const page = await engine.listIds({ states: ['waiting'] }, { limit: 3, after });
        expect(page.items).toHaveLength(3);
        seen.push(...page.items);
        await engine.cancel(page.items.slice(0, 1));
        await engine.delete(page.items.slice(1));
        await store.main.add({});
        after = page.next;
      } while (after !== undefined);
      expect(seen.sort()).toEqual([...ids].sort());
    });

    it('refuses a position that it cannot have given', async () => {
      const { engine } = store.main;
      const page = { limit: 5, after: "'; nonsense" };
      await expect(engine.list({ states }, page)).rejects.toThrow('after');
      await expect(engine.deadLetters(undefined, page)).rejects.toThrow('after');
    });

    it('lists dead letters by when they failed, and groups them', async () => {
      const { main } = store;
      const [last] = await main.add({});
      const slow = await main.start();
      const first = await main.addDead({ queue: 'other' }, failure('TypeError'));
      const second = await main.addDead();
      const failedAt = (await main.get(second))!.finishedAt!;
      await until(() => Date.now() > failedAt + 1);
      await main.fail(slow);

      const page = await main.engine.deadLetters(undefined, { limit: 1 });
      const rest = await main.engine.deadLetters(undefined, { limit: 2, after: page.next });
      expect(page.items).toMatchObject([{ id: last, state: 'dead', error: failure() }]);
      expect([idsOf(rest.items).sort(), rest.next]).toEqual([[first, second].sort(), undefined]);
      expect(idsOf((await main.engine.deadLetters('other', { limit: 9 })).items)).toEqual([first]);
      expect(await main.engine.deadLetterGroups()).toEqual([
        { queue: 'mail', name: 'Mail.send', error: 'Error', count: 2 },
        { queue: 'other', name: 'Mail.send', error: 'TypeError', count: 1 },
      ]);

      await main.engine.retry([first]);
      await main.engine.delete([second]);
      expect(await main.engine.deadLetterGroups()).toMatchObject([{ queue: 'mail', count: 1 }]);
    });

    it('counts the jobs and the last hour of every queue that any process has', async () => {
      const { main } = store;
      await (await store.join({ watches: false })).engine.declare(['alpha'], []);
      await main.addDead();
      await main.add({}, {}, {}, {});
      await main.complete(await main.start());
      await main.complete(await main.start(), { recovered: true, error: failure() });
      await main.fail(await main.start(), { type: 'retry', delay: HOUR });
      await main.start();
      await main.add({}, { priority: 1 });
      await until(async () => (await main.statsOf()).oldestWaiting > 0);

      const queues = await main.engine.queues();
      expect(queues.map(({ queue }) => queue)).toEqual([
        'alpha',
        'brief',
        'fleeting',
        'mail',
        'other',
      ]);
      expect(queues[0]).toMatchObject({ waiting: 0, running: 0, dead: 0, oldestWaiting: 0 });
      expect(queues[3]).toMatchObject({
        ...{ waiting: 2, delayed: 1, running: 1, dead: 1 },
        lastHour: { completed: 1, recovered: 1, retried: 1, dead: 1 },
      });
    });
  });

  describe('finished jobs', () => {
    const isGone = async (id: string) => {
      const job = await store.main.get(id);
      return job === undefined || job.isExpired === true;
    };

    it('are kept for `keepFinished`, and dead letters for ever', async () => {
      const { main } = store;
      const brief = { queue: 'brief', tags: ['t'] };
      const dead = await main.addDead(brief);
      const [kept, completed, cancelled] = await main.add({ tags: ['t'] }, brief, brief);
      await main.complete(await main.start());
      await main.complete(await main.start('brief'));
      await main.engine.cancel([cancelled]);

      await until(async () => (await isGone(completed)) && (await isGone(cancelled)));
      expect(await find({})).toEqual([kept, dead]);
      expect(await find({ tag: 't' })).toEqual([kept, dead]);
      await until(async () => (await main.get(completed)) === undefined);
    });

    it('stay as they are when time is fast-forwarded', async () => {
      const { main } = store;
      const [id] = await main.add({});
      await main.complete(await main.start());
      const before = await main.get(id);
      await main.skip(72 * HOUR);

      expect(await main.get(id)).toEqual(before);
      expect((await main.statsOf()).lastHour.completed).toBe(1);
    });

    it('count in the last hour even if none is kept', async () => {
      const { main } = store;
      const [id] = await main.add({ queue: 'fleeting' });
      await main.complete(await main.start('fleeting'));

      expect(await find({})).toEqual([]);
      expect(await isGone(id)).toBe(true);
      expect((await main.get(id))?.call).toBeUndefined();
      expect((await main.statsOf('fleeting')).lastHour.completed).toBe(1);
    });
  });
}
