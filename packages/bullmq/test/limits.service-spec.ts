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

const startAll = (worker: Process) => worker.claim(100, 'mail', 100);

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
    await worker.engine.controls.cancel([cancelled]);
    expect(await startAll(worker)).toEqual([]);

    worker.watcher.woken.length = 0;
    await worker.fail(claim);
    await until(() => worker.watcher.woken.length > 0);
    expect(idsOf(await startAll(worker))).toEqual([next]);
  });

  it('is that of the last process to declare it, for all of them', async () => {
    const old = await open(6);
    await old.add(...times(9, limited));
    await open(1);
    expect(await startAll(old)).toHaveLength(1);
    await open(3);
    expect(await startAll(old)).toHaveLength(2);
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
      clock += await workers[0].engine.testing.fastForward(MINUTE);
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

  it('takes a faster rate at once', async () => {
    const old = await open(1, 24 * HOUR);
    await old.add(limited, limited);
    expect(await startAll(old)).toHaveLength(1);
    await open(1, MINUTE);
    await old.skip(MINUTE);
    expect(await startAll(old)).toHaveLength(1);
  });
});
