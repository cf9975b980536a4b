import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { resultOf } from 'nestjs-async/durable';
import { eventually, latch, until } from '@nestjs-async/test-support';
import type { Suite } from '../engines.js';
import { Approved, fail } from '../support.js';

const NEVER = { timeout: 'never' };

export const wakeUpsSuite: Suite = (open) =>
  describe('a wake-up', () => {
    it('is not lost if a join is stored during the read that its last child has caused', async () => {
      const { start, children, jobs, engine } = await open({ workers: true });
      const hasRead = latch();
      const read = engine.workflows.inboxes.bind(engine.workflows);
      jest.spyOn(engine.workflows, 'inboxes').mockImplementationOnce(async (requests) => {
        const inboxes = await read(requests);
        expect([requests[0].groups, inboxes[0].version]).toEqual([[], 1]);
        hasRead.open();
        // The callback ends in these, with no I/O.
        for (let turns = 0; turns < 20; turns++) await nextTurn();
        return inboxes;
      });
      const id = await start((flow) => flow.join(() => children.work().then(() => hasRead.opened)));
      await until(async () => ['delayed', 'completed'].includes((await jobs.get(id)).state));
      expect(await jobs.get(id)).toMatchObject({ state: 'completed', result: { completed: 1 } });
    });

    it.each([
      ['a join', (flow, call) => flow.join(call)],
      ['a child', (_flow, call) => resultOf(call())],
    ])('comes after a retry, for %s that lost a race and then failed', async (_, use) => {
      const { start, run, children, jobs } = await open();
      children.effect = () => fail(new Error('Down.'));
      const id = await start(async (flow) => {
        const work = use(flow, () => children.work());
        await Promise.race([work, flow.waitFor(Approved, NEVER)]);
        await flow.sleep('1h');
        await work;
      });
      await jobs.signal(id, new Approved());
      await run('2h');
      expect((await jobs.get(id)).state).toBe('dead');

      children.effect = () => {};
      await jobs.retry(id);
      await run();
      expect((await jobs.get(id)).state).toBe('completed');
    });

    it('needs no more reads of a store that has forgotten what it has told of', async () => {
      const { start, jobs, steps, engine } = await open({ workers: true });
      const [hasRead, gate] = [latch(), latch()];
      steps.effect = () => gate.opened;
      const read = engine.workflows.inboxes.bind(engine.workflows);
      const reads = jest.spyOn(engine.workflows, 'inboxes').mockImplementation(async (requests) => {
        hasRead.open();
        return (await read(requests)).map((inbox) => ({ ...inbox, version: 0, signals: [] }));
      });
      const id = await start(async () => {
        for (let step = 0; step < 30; step++) await steps.echo();
      });
      await until(() => steps.log.length === 1);
      await jobs.signal(id, new Approved());
      await hasRead.opened;
      gate.open();
      expect((await jobs.finished(id)).state).toBe('completed');
      // Each heartbeat may tell of it again.
      expect(reads.mock.calls.length).toBeLessThan(10);
    });

    it('survives slow calls, lost replies and writes that are sent twice', async () => {
      const { start, jobs, steps, children, flows, engine } = await open({ workers: true });
      const mishaps = fc.sample(
        fc.oneof(
          { weight: 6, arbitrary: fc.tuple(fc.nat(3), fc.nat(3)) },
          fc.constantFrom('twice', 'twice', 'reply lost', 'not sent'),
        ),
        { seed: Number(process.env.SEED ?? 1), numRuns: 1_000 },
      );
      const struck = new Set();
      let calls = 0;
      const outage = () => fail(Object.assign(new Error('Reset.'), { code: 'ECONNRESET' }));
      const trips = async (count) => {
        while (count-- > 0) await engine.ping();
      };
      for (const [part, name] of [
        [engine.workflows, 'checkpoint'],
        [engine.workflows, 'inboxes'],
        [engine.workflows, 'entries'],
        [engine.workflows, 'signal'],
        [engine.worker, 'settle'],
        [engine.writer, 'add'],
      ]) {
        const send = part[name].bind(part);
        jest.spyOn(part, name).mockImplementation(async (...args) => {
          // What the test itself sends has nobody to send it again.
          if (!isUnreliable) return send(...args);
          const mishap = mishaps[calls++ % mishaps.length];
          if (typeof mishap === 'string') struck.add(mishap);
          if (mishap === 'not sent') outage();
          if (mishap === 'twice') await send(...args);
          if (Array.isArray(mishap)) await trips(mishap[0]);
          const answer = await send(...args);
          if (Array.isArray(mishap)) await trips(mishap[1]);
          return mishap === 'reply lost' ? outage() : answer;
        });
      }
      let isUnreliable = false;

      steps.effect = async (id) => {
        const send = (by) => jobs.signal(id, new Approved(by), { dedupeKey: by });
        for (const by of ['ann', 'bob']) await until(() => send(by).catch(() => false));
      };
      const body = async (flow, role) => {
        if (role === 'child') return (await flow.sleep(1), 'done');
        const [{ completed }, child] = await Promise.all([
          flow.join(async () => {
            for (const each of [1, 2, 3]) await children.work(`${flow.id} ${each}`);
            await trips(role % 8);
          }),
          resultOf(flows.run('child')),
        ]);
        const sending = steps.other(flow.id);
        const got = [await flow.waitFor(Approved, NEVER), await flow.waitFor(Approved, NEVER)];
        await sending;
        return [completed, child, ...got.map(({ by }) => by)];
      };
      const ids = await Promise.all(Array.from({ length: 30 }, (_, index) => start(body, index)));
      isUnreliable = true;

      const results = () => Promise.all(ids.map(async (id) => (await jobs.get(id)).result));
      const expected = ids.map(() => [3, 'done', 'ann', 'bob']);
      await eventually(async () => expect(await results()).toEqual(expected), 100_000);
      isUnreliable = false;
      expect(struck.size).toBe(3);
      expect([children.log.length, steps.log.length]).toEqual([90, 30]);
    }, 120_000);
  });
