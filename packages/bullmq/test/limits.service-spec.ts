import { beforeEach, describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import {
  HOUR,
  idsOf,
  MINUTE,
  type Process,
} from '@nestjs-async/test-support/engine-contract/store';
import { openProcess, usePrefix } from './redis.js';

const { prefix, empty } = usePrefix();
beforeEach(empty);

const times = <Item>(count: number, item: Item) => Array.from({ length: count }, () => item);

/** Starts what it can, and gives the rest back, as a worker does. */
async function startAll(worker: Process) {
  const claims = await worker.claim();
  const started = await worker.engine.start(claims);
  const refused = claims.filter((_, index) => !started[index]);
  await worker.engine.settle(refused.map((claim) => ({ claim, outcome: { type: 'requeue' } })));
  return claims.filter((_, index) => started[index]);
}

describe('a concurrency limit with no key', () => {
  const limited = { keys: { concurrency: 'pdf:' } };
  const open = (max = 2) =>
    openProcess({ prefix, limits: { concurrencyLimit: { name: 'pdf', max, hasKey: false } } });

  it('holds for the cluster, keeps the order, and holds up no other method', async () => {
    const workers = [await open(), await open()];
    const ids = await workers[0].add(...times(30, limited));
    const [free] = await workers[0].add({ name: 'Mail.free' });
    const first = await startAll(workers[0]);
    expect(idsOf(first)).toEqual([ids[0], ids[1], free]);
    expect(await workers[0].get(ids[2])).toMatchObject({ waitingFor: 'concurrency' });

    const running = first.slice(0, 2);
    for (const id of ids.slice(2)) {
      expect(await startAll(workers[1])).toEqual([]);
      await workers[0].complete(running.shift()!);
      const started = (await Promise.all(workers.map(startAll))).flat();
      expect(idsOf(started)).toEqual([id]);
      running.push(...started);
    }
  });

  it('keeps the place of a cancelled job until it has stopped, and then wakes a worker', async () => {
    const worker = await open(1);
    const [cancelled, next] = await worker.add(limited, limited);
    const [claim] = await startAll(worker);
    await worker.engine.cancel([cancelled]);
    expect(await startAll(worker)).toEqual([]);

    worker.watcher.woken.length = 0;
    await worker.fail(claim);
    await until(() => worker.watcher.woken.length > 0);
    expect(idsOf(await startAll(worker))).toEqual([next]);
  });

  it('takes a new `max` at a deploy', async () => {
    const old = await open(1);
    await old.add(...times(5, limited));
    expect(await startAll(old)).toHaveLength(1);
    expect(await startAll(await open(3))).toHaveLength(2);
  });
});

describe('a rate limit with no key', () => {
  const limited = { keys: { rate: 'sms:' } };
  const open = (max: number, per: number) =>
    openProcess({ prefix, limits: { rateLimit: { name: 'sms', max, per, hasKey: false } } });

  it('lets no window have more than a tenth over, plus one', async () => {
    const workers = [await open(20, HOUR), await open(20, HOUR)];
    const ids = await workers[0].add(...times(60, limited));
    const starts: number[] = [];
    let clock = 0;
    while (starts.length < ids.length) {
      const started = (await Promise.all(workers.map(startAll))).flat();
      for (const claim of started) await workers[0].complete(claim);
      starts.push(...started.map(() => clock));
      clock += await workers[0].engine.fastForward(MINUTE);
    }

    const windows = starts.map((from) => starts.filter((at) => at >= from && at <= from + HOUR));
    expect(Math.max(...windows.map(({ length }) => length))).toBeLessThanOrEqual(23);
    expect(starts.at(-1)).toBeLessThanOrEqual(3 * HOUR);
  });

  it('says what a job waits for, and wakes a worker when its turn has come', async () => {
    const worker = await open(1, 1000);
    const [, second] = await worker.add(limited, limited);
    expect(await startAll(worker)).toHaveLength(1);
    expect(await worker.get(second)).toMatchObject({ waitingFor: 'rate', attempts: [] });

    await until(async () => (await worker.get(second))?.waitingFor === 'worker');
    worker.watcher.woken.length = 0;
    await until(() => worker.watcher.woken.length > 0);
    expect(await startAll(worker)).toMatchObject([{ id: second, attempt: 1 }]);
  });

  it('is held by a snooze', async () => {
    const worker = await open(1000, 1000);
    await worker.add(limited);
    await worker.settle(await worker.start(), { type: 'snooze', delay: HOUR });
    await worker.add(limited);
    await worker.skip(59 * MINUTE);
    expect(await startAll(worker)).toEqual([]);

    await worker.engine.fastForward(HOUR);
    await until(async () => (await startAll(worker)).length > 0, 5000);
  });
});
