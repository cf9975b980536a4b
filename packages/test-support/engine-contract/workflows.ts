import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import {
  CANCEL_SIGNAL,
  JOB_STATES,
  PROMOTE_SIGNAL,
  type Claim,
  type Entry,
  type JobState,
  type NewJob,
  type Suspension,
} from 'nestjs-async/internal/engine';
import { until } from '../waiting.js';
import { failure, HOUR, idsOf, MINUTE, newJob, payload, type Store } from './store.js';

const STEP = { key: 'charge#1', data: '"paid"' };
const NO_CHILDREN = { total: 0, completed: 0, recovered: 0, dead: 0, cancelled: 0 };

export function describeWorkflows(store: Store) {
  async function startWorkflow(job: Partial<NewJob> = {}) {
    await store.main.add({ isWorkflow: true, ...job });
    return store.main.start(job.queue);
  }
  async function checkpoint(claim: Claim, ...entries: Entry[]) {
    return (await store.main.engine.workflows.checkpoint([{ claim, entries }]))[0];
  }
  async function inboxOf(id: string, groups: string[] = [], after = 0) {
    return (await store.main.engine.workflows.inboxes([{ id, after, groups }]))[0]!;
  }
  const signalsOf = async (id: string) => (await inboxOf(id)).signals.map(({ key }) => key);
  const signal = (id: string, key = 'Approved') =>
    store.main.engine.workflows.signal([id], { key, dedupe: key });
  const suspend = (claim: Claim, suspension: Partial<Suspension> = {}) =>
    store.main.settle(claim, { type: 'suspend', reason: 'signal', seen: 0, ...suspension });

  it('gives a workflow the error of its last suspension, or none', async () => {
    const { main } = store;
    const claim = await startWorkflow();
    const pause = { type: 'suspend', reason: 'retry', until: 0, seen: 0 } as const;
    await main.settle(claim, pause, { error: failure() });
    expect((await main.get(claim.id))?.error).toEqual(failure());
    await suspend(await main.start());
    expect((await main.get(claim.id))?.error).toBeUndefined();
  });

  describe("a workflow's entries", () => {
    it('keep the order of their first writes, through a change and a deletion', async () => {
      const { main } = store;
      const claim = await startWorkflow();
      expect(claim.hasHistory ?? false).toBe(false);
      const odd = { key: 'é😀 "\\', data: '{"a": "\\u0000 é😀",  "n": 12345678901234567890}' };
      await checkpoint(claim, { key: 'z', data: '1' }, { key: 'b', data: '2' }, odd);
      await checkpoint(
        claim,
        { key: 'a', data: '' },
        { key: 'z', data: '3' },
        { key: 'b', data: null },
      );

      expect(await main.engine.workflows.entries(claim.id)).toEqual([
        { key: 'z', data: '3' },
        odd,
        { key: 'a', data: '' },
      ]);
      expect(await main.engine.workflows.entries(randomUUID())).toEqual([]);
      await main.settle(claim, { type: 'requeue' });
      expect(await main.start()).toMatchObject({ hasHistory: true });
      expect(await main.get(claim.id)).toMatchObject({ isWorkflow: true });
    });

    it('make a workflow of a job that was stored as a plain one', async () => {
      const claim = await startWorkflow({ isWorkflow: false });
      expect(await signal(claim.id)).toBe(0);
      await checkpoint(claim, STEP);
      expect(await store.main.get(claim.id)).toMatchObject({ isWorkflow: true });
      expect(await signal(claim.id)).toBe(1);
    });

    it('are not stored for a lost claim, whatever else is in the call', async () => {
      const { main } = store;
      const [lost, held] = [await startWorkflow(), await startWorkflow()];
      await main.settle(lost, { type: 'requeue' });
      await main.start();
      const { workflows } = main.engine;

      const ages = await workflows.checkpoint(
        [lost, held].map((claim) => ({ claim, entries: [STEP] })),
      );
      expect(ages).toEqual([undefined, expect.any(Number)]);
      expect([await workflows.entries(lost.id), await workflows.entries(held.id)]).toEqual([
        [],
        [STEP],
      ]);
    });

    it('mark the job as running, and count its crashes anew', async () => {
      const { main } = store;
      const [id] = await main.add({ isWorkflow: true });
      for (let round = 0; round < 2; round++) {
        const dead = await store.join();
        const [claim] = await dead.claim();
        await dead.engine.workflows.checkpoint([{ claim, entries: [STEP] }]);
        expect(await main.stateOf(id)).toBe('running');
        await main.evict(dead);
      }
      expect(await main.claim()).toMatchObject([{ id, crashes: 1 }]);
    });

    it('change with a retry, and only if that happens', async () => {
      const { main } = store;
      const { workflows, controls } = main.engine;
      const claim = await startWorkflow();
      await checkpoint(claim, STEP);
      const entries = [
        { ...STEP, data: null },
        { key: 'epoch', data: '2' },
      ];
      expect(await controls.retry([claim.id], { entries })).toBe(0);
      await main.fail(claim);
      const { finishedAt } = await main.get(claim.id);
      expect(await controls.retry([claim.id], { entries, finishedBefore: finishedAt })).toBe(0);
      expect(await workflows.entries(claim.id)).toEqual([STEP]);

      expect(await controls.retry([claim.id], { entries, finishedBefore: finishedAt + 1 })).toBe(1);
      expect(await workflows.entries(claim.id)).toEqual([entries[1]]);
      expect(await main.start()).toMatchObject({ hasHistory: true });
    });

    it.each(['is deleted', 'expires'])(
      'go, with its signals and counts, when the job %s',
      async (end) => {
        const { main } = store;
        const job = {
          id: 'checkout:1',
          isChosenId: true,
          queue: end === 'expires' ? 'fleeting' : 'mail',
        };
        const claim = await startWorkflow(job);
        await checkpoint(claim, STEP);
        await signal(job.id);
        await main.add({ queue: 'other', parent: { id: job.id, group: 'g' } });
        await main.complete(await main.start('other'));
        await main.complete(claim);
        if (end === 'is deleted') await main.engine.controls.delete([job.id]);

        expect((await startWorkflow(job)).hasHistory ?? false).toBe(false);
        expect(await main.engine.workflows.entries(job.id)).toEqual([]);
        expect(await inboxOf(job.id, ['g'])).toMatchObject({
          version: 0,
          signals: [],
          groups: [NO_CHILDREN],
        });
        await signal(job.id);
        expect(await signalsOf(job.id)).toEqual(['Approved']);
      },
    );
  });

  describe("a workflow's inbox", () => {
    it('has each signal once, in order', async () => {
      const { main } = store;
      const { workflows } = main.engine;
      const [id] = await main.add({ isWorkflow: true });
      expect(await inboxOf(id)).toMatchObject({ version: 0, signals: [], groups: [] });
      const value = { ...payload('é'), classes: ['class Approved'] };
      const first = { key: 'Approved', value, dedupe: 'a' };
      expect([await workflows.signal([id], first), await workflows.signal([id], first)]).toEqual([
        1, 1,
      ]);
      const { version } = await inboxOf(id);
      await workflows.signal([id], { key: 'Approved', dedupe: 'b' });

      const inbox = await inboxOf(id);
      const [one, two] = inbox.signals;
      expect(inbox.signals.map((each) => each.value)).toEqual([value, undefined]);
      expect([
        0 < version,
        version < inbox.version,
        0 < one.position,
        one.position < two.position,
      ]).not.toContain(false);
      expect([one.at <= two.at, two.at <= inbox.age]).toEqual([true, true]);
      expect((await inboxOf(id, [], one.position)).signals).toEqual([two]);
      expect(await main.start()).toMatchObject({ hasHistory: true });
      expect(await workflows.inboxes([{ id: randomUUID(), after: 0, groups: [] }])).toEqual([
        undefined,
      ]);
    });

    it('takes a signal while the workflow is unfinished or dead', async () => {
      const { main } = store;
      const dead = await main.addDead({ isWorkflow: true });
      const completed = await startWorkflow();
      await main.complete(completed);
      const [waiting, plain] = await main.add({ isWorkflow: true }, {});

      const ids = [dead, completed.id, waiting, plain, randomUUID()];
      expect(await main.engine.workflows.signal(ids, { key: 'Approved', dedupe: 'a' })).toBe(2);
      expect([await signalsOf(dead), await signalsOf(completed.id)]).toEqual([['Approved'], []]);
      expect(await main.stateOf(dead)).toBe('dead');
    });

    it('gives the same answer for a signal that is sent again after the workflow has finished', async () => {
      const claim = await startWorkflow();
      await signal(claim.id);
      await store.main.complete(claim);
      expect([await signal(claim.id), await signal(claim.id, 'Rejected')]).toEqual([1, 0]);
    });

    it('is shown to the worker of a running workflow', async () => {
      const { main } = store;
      const { id } = await startWorkflow();
      const told = main.watcher.claimsChanged;
      await (
        await store.join({ watches: false })
      ).engine.workflows.signal([id], { key: 'A', dedupe: 'a' });

      await until(() => main.watcher.claimsChanged > told);
      const { version } = await inboxOf(id);
      expect((await main.heartbeat()).claims).toMatchObject([{ id, inboxVersion: version }]);
    });
  });

  describe('a suspended workflow', () => {
    it('sleeps until an age, which counts the time that a test skips', async () => {
      const { main } = store;
      const claim = await startWorkflow();
      const age = (await checkpoint(claim, STEP))!;
      expect(age).toBeLessThan(MINUTE);
      expect(await suspend(claim, { reason: 'sleep', until: age + HOUR })).toBe(true);
      expect(await main.get(claim.id)).toMatchObject({
        state: 'delayed',
        waitingFor: 'sleep',
        attempt: 1,
      });
      expect(await main.claim()).toEqual([]);

      expect(Math.round((await main.engine.testing.fastForward(24 * HOUR)) / MINUTE)).toBe(60);
      const woken = await main.start();
      expect((await inboxOf(claim.id)).age).toBeGreaterThanOrEqual(age + HOUR);
      await suspend(woken, { reason: 'sleep', until: age + 3 * HOUR });
      expect(Math.round((await main.engine.testing.fastForward(24 * HOUR)) / MINUTE)).toBe(120);
    });

    it('waits with no deadline until a signal comes', async () => {
      const { main } = store;
      const claim = await startWorkflow();
      await suspend(claim);
      const job = (await main.get(claim.id))!;
      expect(job).toMatchObject({ state: 'delayed', waitingFor: 'signal' });
      expect(job.runAt - Date.now()).toBeGreaterThan(90 * 365 * 24 * HOUR);
      await main.skip(48 * HOUR);
      expect(await main.claim()).toEqual([]);

      main.watcher.woken.length = 0;
      await signal(claim.id);
      await until(() => main.watcher.woken.includes('mail'));
      expect(await main.get(claim.id)).toMatchObject({ state: 'waiting', waitingFor: 'worker' });
      expect(await main.claim()).toMatchObject([{ id: claim.id, attempt: 1 }]);
      expect((await inboxOf(claim.id)).signals[0].at).toBeGreaterThanOrEqual(48 * HOUR);
    });

    it('is due at once if it has not seen the last signal, and not for a repeat', async () => {
      const { main } = store;
      const claim = await startWorkflow();
      await signal(claim.id);
      await suspend(claim);
      await suspend(await main.start(), { seen: (await inboxOf(claim.id)).version });
      await signal(claim.id);
      expect(await main.claim()).toEqual([]);
    });

    it('is woken by `promote`, which leaves a signal each time', async () => {
      const { main } = store;
      let claim = await startWorkflow();
      for (let round = 0; round < 2; round++) {
        await suspend(claim, {
          reason: 'sleep',
          until: HOUR,
          seen: (await inboxOf(claim.id)).version,
        });
        expect(await main.engine.controls.promote([claim.id])).toBe(1);
        claim = await main.start();
      }
      expect(await signalsOf(claim.id)).toEqual([PROMOTE_SIGNAL, PROMOTE_SIGNAL]);
    });

    it('is the only kind that a signal or `promote` wakes in this way', async () => {
      const { main } = store;
      const [id] = await main.add({ isWorkflow: true, delay: HOUR });
      await signal(id);
      expect(await main.claim()).toEqual([]);
      expect(await main.engine.controls.promote([id])).toBe(1);
      expect(await signalsOf(id)).toEqual(['Approved']);
    });
  });

  describe('cancelling a workflow', () => {
    it('ends one that has done nothing at once', async () => {
      const ids = await store.main.add({ isWorkflow: true });
      expect(await store.main.engine.controls.cancel(ids)).toBe(1);
      expect(await store.main.stateOf(ids[0])).toBe('cancelled');
    });

    it.each(['is claimed', 'has entries'])(
      'signals one that %s, once, and lets it end by itself',
      async (how) => {
        const { main } = store;
        let claim = await startWorkflow();
        const { id } = claim;
        if (how === 'has entries') await checkpoint(claim, STEP).then(() => suspend(claim));
        expect([
          await main.engine.controls.cancel([id]),
          await main.engine.controls.cancel([id]),
        ]).toEqual([1, 0]);
        expect(await signalsOf(id)).toEqual([CANCEL_SIGNAL]);

        if (how === 'has entries') claim = await main.start();
        expect([await main.stateOf(id), ...(await main.statusOf([claim]))]).toEqual([
          'running',
          'held',
        ]);
        expect(await main.settle(claim, { type: 'cancelled' })).toBe(true);
        expect(await main.get(id)).toMatchObject({
          state: 'cancelled',
          finishedAt: expect.any(Number),
        });
      },
    );
  });

  describe("a workflow's children", () => {
    /** A suspended parent, and the fields of a child of its group `g`. */
    async function suspendedParent(queue = 'other') {
      const claim = await startWorkflow();
      await suspend(claim, { reason: 'children' });
      const child = { queue, parent: { id: claim.id, group: 'g', wantsOutcome: true } };
      const group = async () => (await inboxOf(claim.id, ['g'])).groups[0];
      return { id: claim.id, child, group };
    }
    const startChild = () => store.main.start('other');
    const routes: [string, object, (id: string) => Promise<unknown>][] = [
      [
        'completes',
        { completed: 1, result: payload('done') },
        async () => store.main.complete(await startChild(), { result: payload('done') }),
      ],
      [
        'is recovered',
        { recovered: 1 },
        async () => store.main.complete(await startChild(), { recovered: true, error: failure() }),
      ],
      ['dies', { dead: 1, error: failure() }, async () => store.main.fail(await startChild())],
      ['is cancelled', { cancelled: 1 }, (id) => store.main.engine.controls.cancel([id])],
      ['is deleted', { cancelled: 1 }, (id) => store.main.engine.controls.delete([id])],
      [
        'ends itself as cancelled',
        { cancelled: 1 },
        async () => store.main.settle(await startChild(), { type: 'cancelled' }),
      ],
      [
        'is cancelled while it runs',
        { cancelled: 1 },
        async (id) => {
          const claim = await startChild();
          await store.main.engine.controls.cancel([id]);
          await store.main.complete(claim);
        },
      ],
      [
        'succeeds on an evicted worker',
        { completed: 1 },
        async () => {
          const dead = await store.join();
          const stale = await dead.start('other');
          await store.main.evict(dead);
          const claim = await startChild();
          await dead.complete(stale);
          await store.main.complete(claim);
        },
      ],
      [
        'is replaced by a debounced call',
        { cancelled: 1 },
        async () => {
          await store.main.fail(await startChild(), { type: 'retry', delay: HOUR });
          await store.main.add({ queue: 'other', keys: { debounce: { key: 'k' } } });
        },
      ],
      [
        'gives way to a debounced call',
        { cancelled: 1 },
        async () => {
          const claim = await startChild();
          await store.main.add({ queue: 'other', keys: { debounce: { key: 'k' } } });
          await store.main.fail(claim, { type: 'retry', delay: HOUR });
        },
      ],
    ];

    it.each(routes)('wake it when the last one %s', async (route, counts, end) => {
      const { main } = store;
      const { id, child, group } = await suspendedParent();
      const keys = route.includes('debounced') ? { debounce: { key: 'k' } } : undefined;
      const [childId] = await main.add({ ...child, keys });
      expect(await main.get(id)).toMatchObject({ state: 'delayed', waitingFor: 'children' });

      await end(childId);
      expect(await group()).toMatchObject({ ...NO_CHILDREN, total: 1, ...counts });
      expect((await inboxOf(id)).version).toBeGreaterThan(0);
      expect(await main.claim()).toMatchObject([{ id, hasHistory: true }]);
    });

    it('are counted by group, and wake it only when a group is through', async () => {
      const { main } = store;
      const { id } = await suspendedParent();
      const ids = await main.add(
        ...['a', 'b', 'a'].map((group) => ({ queue: 'other', parent: { id, group } })),
      );
      const claims = await main.claim(9, 'other');
      await main.complete(claims[0], { result: payload('unwanted') });
      await main.fail(claims[1], { type: 'retry', delay: HOUR });
      expect([(await inboxOf(id)).version, await main.claim()]).toEqual([0, []]);
      await main.fail(claims[2]);
      await main.fail(claims[2]);

      const { groups } = await inboxOf(id, ['b', 'none', 'a']);
      expect(groups).toEqual([
        { ...NO_CHILDREN, total: 1 },
        NO_CHILDREN,
        { ...NO_CHILDREN, total: 2, completed: 1, dead: 1 },
      ]);
      expect(await main.get(id)).toMatchObject({
        state: 'waiting',
        children: { ...NO_CHILDREN, total: 3, completed: 1, dead: 1 },
      });
      expect([(await main.get(ids[0]))?.parent, (await main.get(ids[0]))?.children]).toEqual([
        id,
        undefined,
      ]);
      const listed = (...states: JobState[]) =>
        main.engine.reader.listIds({ states, parent: id }, { limit: 9, order: 'oldest' });
      expect([(await listed(...JOB_STATES)).items, (await listed('dead')).items]).toEqual([
        ids,
        [ids[2]],
      ]);
      const ofGroup = { states: JOB_STATES, parent: id, group: 'a' };
      const { items } = await main.engine.reader.listIds(ofGroup, { limit: 9, order: 'oldest' });
      expect([items, await main.engine.reader.count(ofGroup)]).toEqual([[ids[0], ids[2]], 2]);
    });

    it('wake it when the last ones end at the same moment', async () => {
      const { main } = store;
      const workers = [main, await store.join(), await store.join()];
      const { id, group } = await suspendedParent();
      await main.add(
        ...Array.from({ length: 12 }, () => ({ queue: 'other', parent: { id, group: 'g' } })),
      );
      const held = [];
      for (const worker of workers) held.push(await worker.claim(4, 'other'));
      await Promise.all(
        workers.flatMap((worker, index) => held[index].map((claim) => worker.complete(claim))),
      );

      expect(await group()).toEqual({ ...NO_CHILDREN, total: 12, completed: 12 });
      expect(idsOf(await main.claim())).toEqual([id]);
    });

    it('count as unfinished again after a retry, and stay counted when they are deleted', async () => {
      const { main } = store;
      const { id, child, group } = await suspendedParent();
      const childId = await main.addDead(child);
      const { version } = await inboxOf(id);
      await main.engine.controls.retry([childId]);
      expect(await group()).toEqual({ ...NO_CHILDREN, total: 1 });

      await main.complete(await startChild());
      await main.engine.controls.delete([childId]);
      expect(await group()).toEqual({ ...NO_CHILDREN, total: 1, completed: 1 });
      expect((await inboxOf(id)).version).toBeGreaterThan(version);
    });

    it('leave their outcome, and are not added again, after they have expired', async () => {
      const { main } = store;
      const { child, group } = await suspendedParent('fleeting');
      const job = { ...child, id: 'child:1', isChosenId: true };
      await main.add(job, job);
      await main.add(job);
      await main.complete(await main.start('fleeting'), { result: payload('done') });

      expect(await main.add(job)).toEqual([job.id]);
      expect(await main.claim(9, 'fleeting')).toEqual([]);
      expect(await group()).toEqual({
        ...NO_CHILDREN,
        total: 1,
        completed: 1,
        result: payload('done'),
      });
    });

    it.each([
      { keys: { dedupe: 'k' } },
      { keys: { debounce: { key: 'k' } } },
      { id: 'a', isChosenId: true },
    ])('include the job that does the work of a duplicate, for each parent: %j', async (twin) => {
      const { main } = store;
      const parents = [await suspendedParent(), await suspendedParent()];
      await main.add({ queue: 'other', ...twin });
      for (const { child } of parents) await main.add({ ...child, ...twin });
      await main.complete(await startChild(), { result: payload('done') });

      for (const { group } of parents) {
        expect(await group()).toEqual({
          ...NO_CHILDREN,
          total: 1,
          completed: 1,
          result: payload('done'),
        });
      }
      expect(idsOf(await main.claim()).sort()).toEqual(idsOf(parents).sort());
    });

    it('include a job with the chosen id that has finished already', async () => {
      const { main } = store;
      const { id, child, group } = await suspendedParent();
      const job = { id: 'a', isChosenId: true, queue: 'other' };
      await main.add(job);
      await main.complete(await startChild(), { result: payload('done') });
      await main.add({ ...child, ...job });

      expect(await group()).toEqual({
        ...NO_CHILDREN,
        total: 1,
        completed: 1,
        result: payload('done'),
      });
      expect(idsOf(await main.claim())).toEqual([id]);
    });

    it.each(['one call', 'two calls'])(
      "do not include another tenant's job with the chosen id, in %s",
      async (calls) => {
        const parents = [await suspendedParent(), await suspendedParent(), await suspendedParent()];
        const jobs = [['tenant:a'], ['own', 'tenant:b'], []].map((tags, index) =>
          newJob({ ...parents[index].child, id: 'a', isChosenId: true, tags }),
        );
        const taken = [];
        for (const batch of calls === 'one call' ? [jobs] : [jobs.slice(0, 1), jobs.slice(1)])
          await store.main.engine.writer.add(batch, (each) => taken.push(each));

        expect(taken).toMatchObject([{ id: 'a', tenant: 'tenant:b' }]);
        const groups = await Promise.all(parents.map(({ group }) => group()));
        expect(groups.map(({ total }) => total)).toEqual([1, 0, 1]);
      },
    );

    it('name each parent that they still have, until they end', async () => {
      const { main } = store;
      const parents = [await suspendedParent(), await suspendedParent(), await suspendedParent()];
      const twin = { id: 'a', isChosenId: true };
      for (const { child } of parents) await main.add({ ...child, ...twin });
      await main.engine.controls.delete([parents.pop().id]);
      const parentsOf = (...ids) => main.engine.workflows.parentsOf(ids);

      expect((await parentsOf('a', 'unknown')).sort()).toEqual(idsOf(parents).sort());
      expect(await parentsOf(parents[0].id)).toEqual([]);
      await main.fail(await startChild());
      expect(await parentsOf('a')).toEqual([]);
    });

    it('run on when their parent has gone', async () => {
      const { main } = store;
      const { id, child } = await suspendedParent();
      const [childId] = await main.add(child);
      expect(await main.engine.controls.delete([id])).toBe(1);
      expect(await main.complete(await startChild())).toBe(true);
      expect(await main.statesOf([id, childId])).toEqual([undefined, 'completed']);
    });
  });
}
