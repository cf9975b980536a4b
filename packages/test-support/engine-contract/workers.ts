import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { until } from '../waiting.js';
import { attemptOf, HOUR, idsOf, MINUTE, payload, type Process, type Store } from './store.js';

export function describeWorkers(store: Store) {
  const signsOf = async ({ id }: Process) =>
    (await store.main.heartbeat()).others.find((each) => each.id === id);

  describe('heartbeats', () => {
    it('lists the workers, the oldest first, as they last described themselves', async () => {
      const { main } = store;
      await store.join({ watches: false });
      const joinedAt = Date.now();
      await until(() => Date.now() > joinedAt + 1);
      const other = await store.join();
      await main.add({}, {}, {});
      await other.claim(3, 'mail', 2);
      await other.announce({
        queues: ['late'],
        methods: { 'A.b': 'abc', 'A.c': '' },
        isLeaving: true,
      });

      const workers = await main.engine.reader.workers();
      expect(workers).toMatchObject([
        { ...main.info, running: 0 },
        { ...other.info, running: 2 },
      ]);
      expect(workers[1].lastSeenAt).toBeGreaterThanOrEqual(workers[1].startedAt);
      expect(Math.abs(workers[1].startedAt - Date.now())).toBeLessThan(MINUTE);
    });

    it("gives the other workers' signs, and the store's uptime", async () => {
      const other = await store.join();
      await other.announce({ lease: 1234, isLeaving: true });
      const { others, uptime } = await store.main.heartbeat();
      expect(others).toMatchObject([{ id: other.id, lease: 1234, isLeaving: true, revision: 2 }]);
      await until(
        async () => uptime === Infinity || (await store.main.heartbeat()).uptime > uptime,
      );

      await until(async () => (await signsOf(other))!.silentFor >= 100);
      const beatAt = performance.now();
      await other.heartbeat();
      const { silentFor } = (await signsOf(other))!;
      expect(silentFor).toBeLessThanOrEqual(performance.now() - beatAt + 2);
    });

    it('never takes a silent worker for disconnected', async () => {
      const other = await store.join();
      await other.engine.worker.unwatch();
      await other.heartbeat();
      expect((await signsOf(other))?.isConnected).not.toBe(false);
    });

    if (!store.subject.sharesConnection) {
      it("tells when a worker's connection has closed", async () => {
        const other = await store.join();
        await until(async () => (await signsOf(other))?.isConnected === true);
        await other.stop();
        await until(async () => (await signsOf(other))?.isConnected === false);
        expect(await store.main.engine.reader.workers()).toHaveLength(2);
      });
    }

    it('gives the claims whose answer never arrived, so that they can be handed back', async () => {
      const { main } = store;
      const ids = await main.add({}, {}, { queue: 'other' });
      await main.claim(2, 'mail', 1);
      await (await store.join()).start('other');
      const { claims } = await main.heartbeat();
      expect(idsOf(claims).sort()).toEqual(ids.slice(0, 2).sort());

      const settlements = claims.map((claim) => ({ claim, state: 'waiting' as const }));
      expect(await main.engine.worker.settle(settlements)).toEqual([true, true]);
      expect((await main.heartbeat()).claims).toEqual([]);
      expect(await main.claim()).toMatchObject(
        ids.slice(0, 2).map((id) => ({ id, attempt: 1, crashes: 0 })),
      );
    });

    it('does not let an ended claim touch the next one of the same process', async () => {
      const { main } = store;
      const [id] = await main.add({});
      const first = await main.start();
      await main.settle(first, { type: 'requeue' });
      const second = await main.start();

      expect(await main.statusOf([first, second])).toEqual(['lost', 'held']);
      expect(await main.fail(first)).toBe(false);
      expect(await main.stateOf(id)).toBe('running');
    });
  });

  describe('evicting a worker', () => {
    /** A job that was running on a worker which is then evicted. */
    async function crash() {
      const dead = await store.join();
      const [id] = await store.main.add({});
      const stale = await dead.start();
      await dead.save(stale, { isAlone: true });
      await store.main.evict(dead);
      return { id, dead, stale };
    }

    it('frees its jobs, and counts a crash for those that were running', async () => {
      const { main } = store;
      const dead = await store.join();
      const ids = await main.add(...Array.from({ length: 8 }, () => ({})));
      const [started, alone, asked, unasked, fetched, cancelled] = await dead.claim(6, 'mail', 2);
      await dead.save(alone, { isAlone: true });
      await dead.engine.worker.start([asked, cancelled]);
      await dead.save(unasked, { startedAt: Date.now() });
      await main.engine.controls.cancel([cancelled.id]);
      const alive = await main.start();
      await main.evict(dead);
      await main.evict(dead);

      const freed = (id: string, crashes: number, loneCrashes: number) => ({
        id,
        attempt: 1,
        mustAsk: true,
        crashes,
        loneCrashes,
      });
      expect(await main.claim()).toMatchObject([
        freed(started.id, 1, 0),
        freed(alone.id, 1, 1),
        freed(asked.id, 1, 0),
        freed(unasked.id, 1, 0),
        freed(fetched.id, 0, 0),
        { id: ids[7], mustAsk: false },
      ]);
      expect((await main.get(started.id))?.attempts).toMatchObject([
        { attempt: 1, outcome: 'crashed', worker: dead.id },
      ]);
      expect((await main.get(fetched.id))?.attempts).toEqual([]);
      expect(await main.stateOf(cancelled.id)).toBe('cancelled');
      expect(await main.statusOf([alive])).toEqual(['held']);
      expect(idsOf(await main.engine.reader.workers())).toEqual([main.id]);
      expect(await dead.complete(cancelled)).toBe(false);
    });

    it('leaves one that has not been silent for long enough', async () => {
      const { main } = store;
      const other = await store.join();
      await main.add({});
      const claim = await other.start();
      await main.engine.worker.evict(other.id, HOUR);
      await main.evict({ id: randomUUID() });

      expect(await signsOf(other)).toBeDefined();
      expect(await other.statusOf([claim])).toEqual(['held']);
    });

    it('counts no crash when a worker that is leaving signs off', async () => {
      const { main } = store;
      const leaving = await store.join();
      const [id] = await main.add({});
      await leaving.start();
      await leaving.announce({ isLeaving: true });
      await leaving.evict(leaving);

      expect(await signsOf(leaving)).toBeUndefined();
      expect(await main.claim()).toMatchObject([{ id, attempt: 1, crashes: 0 }]);
    });

    it('fences off a worker that was only stalled, and registers it anew', async () => {
      const { main } = store;
      const { id, dead, stale } = await crash();
      const claim = await main.start();

      expect(await dead.statusOf([stale])).toEqual(['lost']);
      expect(await dead.engine.worker.start([stale])).toEqual([false]);
      await dead.save(stale, { progress: payload('stale') });
      expect(await dead.fail(stale)).toBe(false);
      expect((await main.get(id))?.progress).toBeUndefined();
      expect(await main.statusOf([claim])).toEqual(['held']);
      expect(await main.engine.reader.workers()).toContainEqual(
        expect.objectContaining({ ...dead.info }),
      );
    });

    it('loses no job that a worker claims before it knows that it was evicted', async () => {
      const { main } = store;
      const dead = await store.join();
      await main.evict(dead);
      const ids = await main.add({});
      await dead.claim(1, 'mail', 1);

      for (const other of (await main.heartbeat()).others) await main.evict(other);
      const claimed: string[] = [];
      await until(async () => claimed.push(...idsOf(await main.claim())) > 0);
      expect(claimed).toEqual(ids);
    });

    it("counts a late success, and tells the job's new holder", async () => {
      const { main } = store;
      const { id, dead, stale } = await crash();
      const claim = await main.start();

      expect(await dead.complete(stale, { result: payload('late') })).toBe(true);
      expect(await main.statusOf([claim])).toEqual(['finished']);
      expect(await main.fail(claim)).toBe(false);
      expect(await main.get(id)).toMatchObject({ state: 'completed', result: payload('late') });
      expect((await main.heartbeat()).claims).toEqual([]);
    });

    it.each([{ type: 'retry', delay: HOUR }, { type: 'dead' }] as const)(
      'counts a success that comes after a $type of the next claim',
      async (outcome) => {
        const { main } = store;
        const { id, dead, stale } = await crash();
        await main.fail(await main.start(), outcome);

        expect(await dead.complete(stale)).toBe(true);
        await main.engine.testing.fastForward(HOUR + 1000);
        expect(await main.claim()).toEqual([]);
        expect(await main.stateOf(id)).toBe('completed');
        expect(await main.engine.reader.deadLetterGroups()).toEqual([]);
      },
    );

    it('keeps the first of two successes', async () => {
      const { main } = store;
      const { id, dead, stale } = await crash();
      await main.complete(await main.start(), { result: payload('first') });
      expect(await dead.complete(stale, { result: payload('late') })).toBe(false);
      expect(await main.get(id)).toMatchObject({ result: payload('first') });
    });

    it('counts crashes anew after a retry', async () => {
      const { main } = store;
      const { id } = await crash();
      await main.fail(await main.start(), { type: 'retry', delay: 0 });
      expect(await main.claim()).toMatchObject([{ id, attempt: 2, crashes: 0, loneCrashes: 0 }]);
    });

    it('counts crashes anew after a snooze, if the job had run', async () => {
      const { main } = store;
      const { id } = await crash();
      const snooze = { type: 'snooze', delay: 0 } as const;
      await main.settle((await main.claim())[0], snooze);
      const [snoozed] = await main.claim();
      expect(snoozed).toMatchObject({ id, crashes: 1 });
      await main.settle(snoozed, snooze, { attempt: attemptOf(snoozed, 'postponed') });
      expect(await main.claim()).toMatchObject([{ id, attempt: 1, crashes: 0 }]);
    });
  });
}
