import { beforeEach, describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import {
  HOUR,
  idsOf,
  newJob,
  type Process,
} from '@nestjs-async/test-support/engine-contract/store';
import fc from 'fast-check';
import { JOB_STATES, type Claim } from 'nestjs-async/internal/engine';
import { openProcess, openProxy, usePrefix } from './redis.js';

const { prefix, redis, keys, empty, bullQueue } = usePrefix();
beforeEach(empty);

/** Only BullMQ's commands name this key, and only our `take` script has this word. */
const BULLMQ_COMMAND = /:mail:(prioritized|repeat)/;
const TAKE = /"runnable"/;

/** Runs `work` in a process that dies just before it sends `command`. */
async function crashAt(command: RegExp, work: (doomed: Process) => Promise<unknown>) {
  const proxy = await openProxy();
  const doomed = await openProcess({ connection: proxy.url, prefix, watches: false });
  const reached = proxy.silenceAt(command);
  const working = work(doomed).catch(() => {});
  await reached;
  proxy.cut();
  await working;
}

async function nextClaims(worker: Process, count = 1) {
  const claims: Claim[] = [];
  await until(async () => claims.push(...(await worker.engine.claim('mail', 10))) >= count, 15_000);
  return claims;
}

describe("a crash between a command of ours and one of BullMQ's", () => {
  it('loses no job that was added, retried or promoted', async () => {
    const worker = await openProcess({ prefix });
    const dead = await worker.addDead();
    const [delayed] = await worker.add({ delay: HOUR });
    const added = newJob();
    await crashAt(BULLMQ_COMMAND, ({ engine }) => engine.add([added]));
    await crashAt(BULLMQ_COMMAND, ({ engine }) => engine.retry([dead]));
    await crashAt(BULLMQ_COMMAND, ({ engine }) => engine.promote([delayed]));

    expect(idsOf(await nextClaims(worker, 3)).sort()).toEqual([added.id, dead, delayed].sort());
  });

  it('loses no job that was fetched and not claimed', async () => {
    const worker = await openProcess({ prefix });
    const ids = await worker.add({}, {});
    await crashAt(TAKE, ({ engine }) => engine.claim('mail', 2));
    expect(await bullQueue().getActiveCount()).toBe(2);

    expect(await nextClaims(worker, 2)).toMatchObject(ids.map((id) => ({ id, crashes: 0 })));
  });

  it('does not run a job that was cancelled or deleted', async () => {
    const worker = await openProcess({ prefix, watches: false });
    const [cancelled, deleted, last] = await worker.add({}, {}, {});
    await crashAt(BULLMQ_COMMAND, ({ engine }) => engine.cancel([cancelled]));
    await crashAt(BULLMQ_COMMAND, ({ engine }) => engine.delete([deleted]));

    expect(idsOf(await worker.engine.claim('mail', 1))).toEqual([last]);
  });
});

describe('a change that someone makes in Redis', () => {
  it('loses no job when the BullMQ queue is emptied and paused', async () => {
    const worker = await openProcess({ prefix });
    const ids = await worker.add({}, {}, {});
    await bullQueue().drain();
    await bullQueue().pause();

    expect(idsOf(await nextClaims(worker, 3))).toEqual(ids);
  });

  it('holds up no other job when a record is deleted', async () => {
    const worker = await openProcess({ prefix });
    const [broken, sound] = await worker.add({ delay: HOUR }, { delay: HOUR });
    await redis.del(`${prefix}::job:${broken}`);
    await worker.engine.fastForward(2 * HOUR);

    expect(idsOf(await worker.claim())).toEqual([sound]);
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
        if (!workers[0].engine.isOutage(error)) throw error;
      }
    }
  };
  const ids: string[] = [];
  const completed: string[] = [];
  const runSome = async ({ engine }: Process) => {
    const claims = await persist(() => engine.claim('mail', 5));
    const started = await persist(() => engine.start(claims));
    for (const [index, claim] of claims.entries()) {
      const type = pick(['completed', 'completed', 'retry', 'snooze', 'requeue', 'dead'] as const);
      const outcome = { type: started[index] ? type : 'requeue', delay: pick([0, 20]) } as const;
      const [decides] = await persist(() => engine.settle([{ claim, outcome }]));
      if (decides && outcome.type === 'completed') completed.push(claim.id);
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
    await persist(() => engine.add([job]));
  };
  const manage = ({ engine }: Process) =>
    persist(() => engine[pick(['cancel', 'promote', 'retry', 'delete'] as const)](ids.slice(-2)));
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
    return (await engine.count({ states: ['waiting', 'delayed', 'running'] })) === 0;
  });

  expect(completed.length).toBeGreaterThan(50);
  expect(new Set(completed).size).toBe(completed.length);
  const troubles = workers.flatMap((worker) => worker.troubles);
  expect(troubles.filter((error) => !engine.isOutage(error))).toEqual([]);

  const lasting = /::(meta|queues|hour:mail)$|:mail:(meta|id|events|marker|pc)$/;
  await until(async () => {
    await engine.delete((await engine.listIds({ states: JOB_STATES }, { limit: 1000 })).items);
    return (await keys()).every((key) => lasting.test(key));
  }, 20_000).catch(() => {});
  expect((await keys()).filter((key) => !lasting.test(key))).toEqual([]);
}, 90_000);
