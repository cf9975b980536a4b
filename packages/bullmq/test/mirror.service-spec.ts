import { beforeEach, describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import {
  HOUR,
  idsOf,
  newJob,
  type Process,
} from '@nestjs-async/test-support/engine-contract/store';
import fc from 'fast-check';
import { RedisUnavailableError } from 'nestjs-async/bullmq';
import { JOB_STATES } from 'nestjs-async/internal/engine';
import { openProcess, openProxy, usePrefix } from './redis.js';

const { prefix, redis, keys, empty, bullQueue } = usePrefix();
beforeEach(empty);

const TABS = ['wait', 'prioritized', 'delayed', 'active', 'completed', 'failed'] as const;

/** Waits until BullMQ has just these jobs. */
async function expectShown(
  expected: Partial<Record<(typeof TABS)[number], string[]>>,
  name = 'mail',
) {
  const queue = bullQueue(name);
  const wanted = TABS.map((tab) => [tab, (expected[tab] ?? []).toSorted()]);
  const shown = () =>
    Promise.all(TABS.map(async (tab) => [tab, (await queue.getRanges([tab], 0, -1)).sort()]));
  const isEqual = async () => JSON.stringify(await shown()) === JSON.stringify(wanted);
  await until(isEqual, 20_000).catch(() => {});
  expect(await shown()).toEqual(wanted);
}

describe("BullMQ's jobs", () => {
  it('follow ours through every state, in whatever order those run', async () => {
    const worker = await openProcess({ prefix });
    const ids = await worker.add({ name: 'Unknown.send' }, {}, {}, {}, {}, {}, { delay: HOUR });
    const [unknown, done, dead, retried, running, cancelled, delayed] = ids;
    await expectShown({ prioritized: ids.slice(0, 6), delayed: [delayed] });

    const claims = await worker.claim(4, 'mail', 4);
    await worker.complete(claims[0]);
    await worker.fail(claims[1]);
    await worker.fail(claims[2], { type: 'retry', delay: HOUR });
    await worker.engine.controls.cancel([cancelled]);
    await expectShown({
      ...{ prioritized: [unknown], delayed: [delayed, retried], active: [running] },
      ...{ completed: [done], failed: [dead] },
    });
    expect((await bullQueue().getJob(retried))?.data).toEqual({ attempt: 2 });

    await worker.engine.controls.retry([dead]);
    await worker.engine.controls.delete([done, delayed, retried]);
    await worker.complete(claims[3]);
    await expectShown({ prioritized: [unknown, dead], completed: [running] });
    expect(worker.troubles).toEqual([]);
  });

  it('follow in a paused queue, which stays paused', async () => {
    const worker = await openProcess({ prefix });
    const ids = await worker.add({});
    await expectShown({ prioritized: ids });
    const [claim] = await worker.claim();
    await worker.engine.controls.controlQueue('mail', { isPaused: true });
    await worker.complete(claim);

    await expectShown({ completed: ids });
    await until(() => bullQueue().isPaused());
  });

  it('follow a job that moves to another queue', async () => {
    const worker = await openProcess({ prefix });
    const [id] = await worker.add({ setup: 'old' });
    await expectShown({ prioritized: [id] });
    const kind = { queue: 'mail', name: 'Mail.send', classes: [], setup: 'old' };
    await worker.engine.worker.revise(kind, [{ id, queue: 'other', name: 'New.send', setup: '' }]);

    await expectShown({});
    await expectShown({ prioritized: [id] }, 'other');
  });

  it('have the same ids, but for those that BullMQ cannot take', async () => {
    const worker = await openProcess({ prefix });
    const shownAs = {
      ...{ 'order-7': 'order-7', 'é 1': 'é 1', '42': '#42', '0': '#0', 'a:b': '#a%3Ab' },
      ...{ meta: '#meta', completed: '#completed', '#42': '#%2342' },
    };
    await worker.add(...Object.keys(shownAs).map((id) => ({ id, isChosenId: true })));
    await expectShown({ prioritized: Object.values(shownAs) });
    for (const claim of await worker.claim()) await worker.complete(claim);

    await expectShown({ completed: Object.values(shownAs) });
    expect(worker.troubles).toEqual([]);
  });

  it('are brought up to date by another process, if one dies half-way', async () => {
    const proxy = await openProxy();
    const doomed = await openProcess({ connection: proxy.url, prefix, watches: false });
    const reached = proxy.silenceAt(/:mail:prioritized/);
    const ids = await doomed.add({}, {});
    await reached;
    proxy.cut();

    const worker = await openProcess({ prefix });
    const claim = await worker.start();
    expect(claim.id).toBe(ids[0]);
    await expectShown({ active: [ids[0]], prioritized: [ids[1]] });
  });
});

describe('a change that someone makes in Redis', () => {
  it('loses no job when the BullMQ queue is emptied and paused', async () => {
    const worker = await openProcess({ prefix });
    const ids = await worker.add({}, {}, {});
    await expectShown({ prioritized: ids });
    await bullQueue().drain();
    await bullQueue().pause();

    expect(idsOf(await worker.claim(3, 'mail', 3))).toEqual(ids);
    await expectShown({ active: ids });
    expect(await bullQueue().isPaused()).toBe(false);
  });

  it('leaves a dead letter dead that is retried in BullMQ', async () => {
    const worker = await openProcess({ prefix });
    const dead = await worker.addDead();
    await expectShown({ failed: [dead] });
    await (await bullQueue().getJob(dead))!.retry();
    expect(await worker.claim()).toEqual([]);

    const ids = await worker.add({});
    await worker.complete(await worker.start());
    await expectShown({ failed: [dead], completed: ids });
  });

  it('holds up no other job when a record is deleted', async () => {
    const worker = await openProcess({ prefix });
    const [late, , due, sound] = await worker.add({ delay: HOUR }, { delay: HOUR }, {}, {});
    await redis.del(`${prefix}::job:${late}`, `${prefix}::job:${due}`);
    await worker.skip(2 * HOUR);

    expect(idsOf(await worker.claim())).toEqual([sound, expect.any(String)]);
  });

  it('declares its limits again when everything is deleted', async () => {
    const limits = { concurrencyLimit: { name: 'one', max: 1, hasKey: false } };
    const worker = await openProcess({ prefix, limits });
    await empty();
    await worker.add({ keys: { concurrency: 'one:' } }, { keys: { concurrency: 'one:' } });
    await worker.heartbeat();

    expect(await worker.claim()).toHaveLength(1);
  });
});

it('finishes every job and leaves no key of one, while connections break at random', async () => {
  const proxy = await openProxy();
  const open = () => openProcess({ connection: proxy.url, prefix, limits });
  const limits = { concurrencyLimit: { name: 'few', max: 3, hasKey: false } };
  const workers = [await open(), await open(), await open()];
  const dice = fc.sample(fc.noBias(fc.nat(9999)), { seed: 18, numRuns: 5000 });
  let throws = 0;
  const pick = <Item>(items: readonly Item[]) => items[dice[throws++ % dice.length] % items.length];

  const persist = async <Value>(work: () => Promise<Value>): Promise<Value> => {
    for (;;) {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof RedisUnavailableError)) throw error;
      }
    }
  };
  const ids: string[] = [];
  const completed: string[] = [];
  const runSome = async (worker: Process) => {
    // It hands back the claims whose answer never arrived.
    for (const claim of (await persist(() => worker.heartbeat())).claims) {
      await persist(() => worker.engine.worker.settle([{ claim, state: 'waiting' }]));
    }
    for (const claim of await persist(() => worker.claim(5, 'mail', 3))) {
      const type = pick(['completed', 'completed', 'retry', 'snooze', 'requeue', 'dead'] as const);
      const outcome = { type, delay: pick([0, 20]) };
      const decides = await persist(() => worker.settle(claim, outcome));
      if (decides && type === 'completed') completed.push(claim.id);
    }
  };
  const addOne = async ({ engine }: Process) => {
    const jobKeys = pick([
      {},
      { dedupe: 'd' },
      { debounce: { key: 'b' } },
      { concurrency: 'few:' },
    ]);
    const fields = { delay: pick([0, 0, 30]), priority: pick([0, 1]), tags: [pick(['a', 'b'])] };
    const job = newJob({ ...fields, keys: jobKeys, isAnnounced: true });
    ids.push(job.id);
    await persist(() => engine.writer.add([job]));
  };
  const manage = ({ engine }: Process) =>
    persist(() =>
      engine.controls[pick(['cancel', 'promote', 'retry', 'delete'] as const)](ids.slice(-2)),
    );
  const breakConnections = () => (proxy.cut(), proxy.mend());

  await Promise.all(
    workers.map(async (worker) => {
      for (let step = 0; step < 200; step++) {
        await pick([addOne, addOne, addOne, runSome, runSome, manage])(worker);
        if (pick([...Array(25).keys()]) === 0) breakConnections();
      }
    }),
  );
  const { engine } = workers[0];
  await until(async () => {
    await Promise.all(workers.map(runSome));
    return (await engine.reader.count({ states: ['waiting', 'delayed', 'running'] })) === 0;
  });

  expect(completed.length).toBeGreaterThan(50);
  expect(new Set(completed).size).toBe(completed.length);
  const troubles = workers.flatMap((worker) => worker.troubles);
  expect(troubles.filter((error) => !(error instanceof RedisUnavailableError))).toEqual([]);
  const idsIn = async (state: 'completed' | 'dead') =>
    (await engine.reader.listIds({ states: [state] }, { limit: 1000 })).items;
  await expectShown({ completed: await idsIn('completed'), failed: await idsIn('dead') });

  const lasting =
    /::(meta|state|queues|queues-of:.*|names:mail|declared|limits|workers|heartbeats)$|:mail:(meta|id|events|marker|pc)$/;
  await until(async () => {
    await engine.controls.delete(
      (await engine.reader.listIds({ states: JOB_STATES }, { limit: 1000 })).items,
    );
    return (await keys()).every((key) => lasting.test(key));
  }, 20_000).catch(() => {});
  expect((await keys()).filter((key) => !lasting.test(key))).toEqual([]);
}, 90_000);
