import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import {
  JOB_STATES,
  type Claim,
  type OutcomeCount,
  type StoredJobFilter,
} from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { failure, HOUR, idsOf, payload, QUEUES, type Store } from './store.js';

const states = JOB_STATES;

export function describeLookUps(store: Store) {
  /** The ids that match, after a check that `list`, `listIds` and `count` agree. */
  async function find(filter: Partial<StoredJobFilter>) {
    const { engine } = store.main;
    const whole = { states, ...filter };
    const { items, next } = await engine.reader.list(whole, { limit: 100 });
    expect(await engine.reader.listIds(whole, { limit: 100 })).toEqual({
      items: idsOf(items),
      next,
    });
    expect([await engine.reader.count(whole), next]).toEqual([items.length, undefined]);
    const oldest = await engine.reader.listIds(whole, { limit: 100, order: 'oldest' });
    expect(oldest.items).toEqual(idsOf(items).toReversed());
    return idsOf(items);
  }

  describe('look-ups', () => {
    it('answers a ping, and takes an unknown error for an outage', async () => {
      expect(await store.main.engine.ping()).toEqual({ backlog: 0 });
      expect(store.main.engine.isOutage(new Error('Something new'))).toBe(true);
    });

    it('reads the call only if it is asked for', async () => {
      const { reader } = store.main.engine;
      const ids = await store.main.add({});
      const callsOf = async (withCall?: boolean) => [
        (await reader.get(ids, { withCall }))[0]?.call,
        (await reader.list({ states }, { limit: 1, withCall })).items[0].call,
      ];
      expect(await callsOf()).toEqual([undefined, undefined]);
      expect(await callsOf(true)).toEqual([payload('hi'), payload('hi')]);
    });

    it('gives `undefined` in the place of an unknown id', async () => {
      const [id] = await store.main.add({});
      const jobs = await store.main.engine.reader.get([randomUUID(), id]);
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
      await main.engine.controls.cancel([cancelled]);
      const [delayed] = await main.add({ delay: HOUR });
      const [waiting] = await main.add({ queue: 'other', tags: ['ab'] });

      const byState = { waiting, delayed, cancelled, running, completed, dead };
      expect(await find({})).toEqual(Object.values(byState));
      for (const state of states) expect(await find({ states: [state] })).toEqual([byState[state]]);
      expect(await find({ states: [] })).toEqual([]);
      expect(await find({ queue: 'other' })).toEqual([waiting]);
      expect(await find({ queue: 'nowhere' })).toEqual([]);
      expect(await find({ name: 'Mail.other' })).toEqual([completed]);
      expect(await find({ name: ['Mail.other', 'Mail.send'] })).toEqual(await find({}));
      expect(await find({ name: ['Mail.other', 'Mail.send'], tag: 'a' })).toEqual([running, dead]);
      expect(await find({ name: ['Mail.none', 'Mail.other'] })).toEqual([completed]);
      expect(await find({ tag: 'a' })).toEqual([running, dead]);
      expect(await find({ tag: ['a'] })).toEqual([running, dead]);
      expect(await find({ tag: ['a', 'b:*'] })).toEqual([running]);
      expect(await find({ tag: ['ab', 'a'] })).toEqual([]);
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

    it('filters by when a job finished', async () => {
      const { main } = store;
      const [late, early] = await main.add({}, {}, { delay: HOUR });
      const claims = await main.claim();
      await main.fail(claims[1]);
      const failedAt = (await main.get(early))!.finishedAt!;
      await until(() => Date.now() > failedAt + 1);
      await main.complete(claims[0]);
      const finishedAt = (await main.get(late))!.finishedAt!;

      expect(await find({ finishedBefore: finishedAt })).toEqual([early]);
      expect(await find({ finishedBefore: finishedAt + HOUR })).toEqual([early, late]);
    });

    it.each(['newest', 'oldest'] as const)('pages over all states, the %s first', async (order) => {
      const { main } = store;
      const ids = [];
      for (const queue of ['mail', 'other', 'mail', 'other']) {
        ids.push(await main.addDead({ queue }), ...(await main.add({ queue, delay: HOUR })));
      }
      const seen = [];
      let after: string | undefined;
      do {
        const page = await main.engine.reader.list({ states }, { limit: 3, after, order });
        seen.push(...idsOf(page.items));
        after = page.next;
      } while (after !== undefined);
      expect(seen).toEqual(order === 'oldest' ? ids : ids.toReversed());
    });

    it('pages through jobs that change or go meanwhile', async () => {
      const { engine } = store.main;
      const ids = await store.main.add(...Array.from({ length: 9 }, () => ({})));
      const seen = [];
      let after: string | undefined;
      do {
        const page = await engine.reader.listIds({ states: ['waiting'] }, { limit: 3, after });
        expect(page.items).toHaveLength(3);
        seen.push(...page.items);
        await engine.controls.cancel(page.items.slice(0, 1));
        await engine.controls.delete(page.items.slice(1));
        await store.main.add({});
        after = page.next;
      } while (after !== undefined);
      expect(seen.sort()).toEqual([...ids].sort());
    });

    it('refuses a position that it cannot have given', async () => {
      const { engine } = store.main;
      const page = { limit: 5, after: "'; nonsense" };
      await expect(engine.reader.list({ states }, page)).rejects.toThrow('after');
      await expect(engine.reader.deadLetters(undefined, page)).rejects.toThrow('after');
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

      const page = await main.engine.reader.deadLetters(undefined, { limit: 1 });
      const rest = await main.engine.reader.deadLetters(undefined, { limit: 2, after: page.next });
      expect(page.items).toMatchObject([{ id: last, state: 'dead', error: failure() }]);
      expect([idsOf(rest.items).sort(), rest.next]).toEqual([[first, second].sort(), undefined]);
      expect(idsOf((await main.engine.reader.deadLetters('other', { limit: 9 })).items)).toEqual([
        first,
      ]);
      expect(await main.engine.reader.deadLetterGroups()).toEqual([
        { queue: 'mail', name: 'Mail.send', error: 'Error', count: 2 },
        { queue: 'other', name: 'Mail.send', error: 'TypeError', count: 1 },
      ]);

      await main.engine.controls.retry([first]);
      await main.engine.controls.delete([second]);
      expect(await main.engine.reader.deadLetterGroups()).toMatchObject([
        { queue: 'mail', count: 1 },
      ]);
    });

    it('counts the jobs of every queue that any process has', async () => {
      const { main } = store;
      const producer = await store.join({ watches: false });
      await producer.declare({ queues: [{ name: 'alpha', keepFinished: HOUR }] });
      await producer.add({ queue: 'undeclared', delay: HOUR });
      await main.addDead();
      await main.add({}, {}, {}, {});
      await main.complete(await main.start());
      await main.complete(await main.start(), { recovered: true, error: failure() });
      await main.fail(await main.start(), { type: 'retry', delay: HOUR });
      await main.start();
      await main.add({}, { priority: 1 }, { name: 'Mail.other' });
      await until(async () => (await main.statsOf()).oldestWaiting > 0);

      const expected = [...QUEUES, 'alpha', 'undeclared'].sort();
      const names = (await main.engine.reader.queues()).map(({ queue }) => queue);
      expect(names.filter((name) => expected.includes(name))).toEqual(expected);
      expect(await main.statsOf('alpha')).toMatchObject({
        waiting: 0,
        running: 0,
        dead: 0,
        oldestWaiting: 0,
        backlog: [],
      });
      const stats = await main.statsOf();
      expect(stats).toMatchObject({ waiting: 3, delayed: 1, running: 1, dead: 1 });
      expect(stats.backlog.toSorted((a, b) => a.waiting - b.waiting)).toEqual([
        { name: 'Mail.other', waiting: 1, limited: 0 },
        { name: 'Mail.send', waiting: 2, limited: 0 },
      ]);
    });

    it('adds up the outcomes that heartbeats report', async () => {
      const { main } = store;
      const name = `Mail.${randomUUID()}`;
      const counted = (queue: string, outcome: OutcomeCount['outcome'], count: number) => ({
        queue,
        name,
        outcome,
        count,
      });
      await main.heartbeat([counted('mail', 'completed', 2), counted('mail', 'dead', 1)]);
      await main.heartbeat([counted('other', 'retried', 7)]);
      await (await store.join()).heartbeat([counted('mail', 'completed', 3)]);
      await main.skip(72 * HOUR);

      const outcomes = (await main.engine.reader.outcomes(5)).filter((each) => each.name === name);
      expect(outcomes.sort((a, b) => a.count - b.count)).toEqual([
        counted('mail', 'dead', 1),
        counted('mail', 'completed', 5),
        counted('other', 'retried', 7),
      ]);
    });
  });

  describe('following a job', () => {
    async function subscribe() {
      const changes: (string | undefined)[] = [];
      const { reader } = (await store.join({ watches: false })).engine;
      await reader.subscribe((id) => changes.push(id));
      const isToldOf = async (id: string, change: () => Promise<unknown>) => {
        changes.length = 0;
        await change();
        await until(() => changes.includes(id));
      };
      return { reader, isToldOf };
    }

    it('tells another process of each change of its state or progress', async () => {
      const { main } = store;
      const { controls } = main.engine;
      const { reader, isToldOf } = await subscribe();
      const [id] = await main.add({ delay: HOUR });
      await reader.follow([id, randomUUID()]);

      let claim!: Claim;
      const start = async () => (claim = await main.start());
      await isToldOf(id, () => controls.promote([id]));
      await isToldOf(id, start);
      await isToldOf(id, () => main.save(claim, { progress: payload('half') }));
      await isToldOf(id, () => main.fail(claim));
      await isToldOf(id, () => controls.retry([id]));
      await isToldOf(id, () => controls.cancel([id]));
      expect(await main.stateOf(id)).toBe('cancelled');
    });

    it.each(['follow', 'isWatched', 'a duplicate'])(
      'tells of its end and keeps its result in a queue that keeps nothing, after %s',
      async (route) => {
        const { main } = store;
        const { reader, isToldOf } = await subscribe();
        const job = { queue: 'fleeting', keys: { dedupe: 'k' } };
        const [id] = await main.add({ ...job, isWatched: route === 'isWatched' });
        const [claim] = await main.claim(1, 'fleeting');
        if (route === 'follow') await reader.follow([id]);
        if (route === 'a duplicate') await main.add({ ...job, isWatched: true });

        await isToldOf(id, () => main.complete(claim, { result: payload('done') }));
        expect(await main.get(id)).toMatchObject({
          state: 'completed',
          isExpired: true,
          result: payload('done'),
        });
      },
    );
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
      await main.engine.controls.cancel([cancelled]);

      await until(async () => (await isGone(completed)) && (await isGone(cancelled)));
      expect(await find({})).toEqual([kept, dead]);
      expect(await find({ tag: 't' })).toEqual([kept, dead]);
      await until(async () => (await main.get(completed)) === undefined);
    });

    it('are removed after `keepDead`, if they are dead', async () => {
      const { main } = store;
      const kept = await main.addDead();
      const removed = await main.addDead({ queue: 'mortal', tags: ['t'] });

      await until(async () => (await main.get(removed)) === undefined);
      expect(await find({})).toEqual([kept]);
      expect(await main.engine.reader.deadLetterGroups()).toMatchObject([{ queue: 'mail' }]);
      expect(await main.statsOf('mortal')).toMatchObject({ dead: 0 });
    });

    it('are kept for as long as the last firm declaration says', async () => {
      const { main } = store;
      const name = randomUUID();
      const isKeptAfter = async (keepFinished: number, isTentative: boolean) => {
        await main.declare({ queues: [{ name, keepFinished }], isTentative });
        const [id] = await main.add({ queue: name });
        await main.engine.controls.cancel([id]);
        return !(await isGone(id));
      };
      expect(await isKeptAfter(0, true)).toBe(false);
      expect(await isKeptAfter(HOUR, false)).toBe(true);
      expect(await isKeptAfter(0, true)).toBe(true);
      expect(await isKeptAfter(0, false)).toBe(false);
    });

    it('stay as they are when time is fast-forwarded', async () => {
      const { main } = store;
      const [id] = await main.add({});
      await main.complete(await main.start());
      const before = await main.get(id);
      await main.skip(72 * HOUR);

      expect(await main.get(id)).toEqual(before);
    });

    it('are hidden at once if none is kept, but for those who waited', async () => {
      const { main } = store;
      const [id] = await main.add({ queue: 'fleeting' });
      await main.complete(await main.start('fleeting'));

      expect(await find({})).toEqual([]);
      expect(await isGone(id)).toBe(true);
      expect((await main.get(id))?.call).toBeUndefined();
      expect(await main.get(id)).toMatchObject({ state: 'completed', isExpired: true });
    });
  });
}
