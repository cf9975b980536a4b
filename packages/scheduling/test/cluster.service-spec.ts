import { fork, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { currentTask } from 'nestjs-async';
import { LockStoreError, postgresLockStore, redisLockStore } from 'nestjs-async/scheduling';
import { createClient } from 'redis';
import {
  closeAfterTest,
  createDatabase,
  proxyTo,
  REDIS_URL,
  until,
} from '@nestjs-async/test-support';
import { lockStoreContract } from './lock-store-contract.js';
import { bootScheduling } from './support.js';

type Message = Record<'type' | 'job' | 'reason' | 'outcome', string> &
  Record<'tick' | 'token' | 'count', number>;

const SLOW = 180_000;
const suitePrefix = `test-${randomUUID()}:`;
const ioredis = new Redis(REDIS_URL, { lazyConnect: true });
const nodeRedis = createClient({ url: REDIS_URL });
let postgres: Awaited<ReturnType<typeof createDatabase>>;

beforeAll(async () => {
  [postgres] = await Promise.all([createDatabase(), ioredis.connect(), nodeRedis.connect()]);
});
afterAll(async () => {
  for (const key of await ioredis.keys(`*${suitePrefix}*`)) await ioredis.del(key);
  await Promise.all([postgres.drop(), ioredis.quit(), nodeRedis.close()]);
});

describe('the PostgreSQL store', () => {
  lockStoreContract((prefix) => postgresLockStore(postgres.url, { prefix }));

  it('creates its table when several nodes boot together', async () => {
    const empty = await createDatabase();
    const store = postgresLockStore(empty.url);
    const opened = await Promise.allSettled([1, 2, 3, 4].map(() => store.open()));
    for (const result of opened) if (result.status === 'fulfilled') await result.value.close!();
    await empty.drop();
    expect(opened.filter(({ status }) => status === 'rejected')).toEqual([]);
  });

  it('reports the ticks that are not run once its database is gone', async () => {
    const doomed = await createDatabase();
    const lockStore = postgresLockStore(doomed.url);
    const { scheduler, uncaught } = await bootScheduling({}, { lockStore });
    await doomed.drop();
    scheduler.add('job', { fixedRate: 50 }, () => {});
    await until(() => uncaught.length >= 2);
    expect(uncaught[1]!.error).toBeInstanceOf(LockStoreError);
    expect(scheduler.get('job').lastRun).toBeUndefined();
  });
});

describe.each([
  ['ioredis', () => ioredis],
  ['node-redis', () => nodeRedis],
])('the Redis store on %s', (_, client) => {
  lockStoreContract((prefix = '') => redisLockStore(client(), { prefix: suitePrefix + prefix }));

  it('reads the locks of version 1', async () => {
    const stored = { token: 1893207600004, tick: 1893207600000, leaseEnd: 1893207850512 };
    await ioredis.hset(`nestjs-async:lock:v1:${suitePrefix}settle`, stored);
    const connection = await redisLockStore(client(), { prefix: suitePrefix }).open();
    expect(await connection.read('settle')).toMatchObject(stored);
  });

  it('reads the locks of version 2', async () => {
    const kept = {
      token: 1893207600004,
      tick: 1893207600000,
      leaseEnd: 1893207850512,
      trigger: 'cron UTC 0 0 3 * * *',
    };
    await ioredis.hset(`nestjs-async:lock:v1:${suitePrefix}report`, {
      ...kept,
      holder: '',
      paused: 1,
    });
    const connection = await redisLockStore(client(), { prefix: suitePrefix }).open();
    expect(await connection.read('report')).toMatchObject({ ...kept, paused: true });
  });
});

it.each([
  [
    'ioredis',
    async (url: string) => {
      const client = new Redis(url).on('error', () => {});
      return { client, close: async () => client.disconnect() };
    },
  ],
  [
    'node-redis',
    async (url: string) => {
      const client = await createClient({ url })
        .on('error', () => {})
        .connect();
      return { client, close: async () => client.destroy() };
    },
  ],
])(
  'with %s cut off, no tick runs, each is reported, and the job comes back',
  async (name, connect) => {
    const proxy = closeAfterTest(await proxyTo(REDIS_URL));
    const { client } = closeAfterTest(await connect(proxy.url));
    const lockStore = redisLockStore(client, { prefix: suitePrefix });
    const { scheduler, uncaught, idle } = await bootScheduling({}, { lockStore });
    const ticks: number[] = [];
    scheduler.add(name, { cron: '* * * * * *' }, () =>
      ticks.push(Number(currentTask()!.scheduledFor)),
    );
    await until(() => ticks.length > 0);
    scheduler.pause(name);
    await idle();

    proxy.cut();
    const before = ticks.length;
    scheduler.resume(name);
    await until(() => uncaught.length >= 2);
    expect(ticks).toHaveLength(before);

    proxy.mend();
    await until(() => ticks.length >= before + 2);
    expect(ticks).toEqual([...new Set(ticks)].sort());
    for (const { error, task } of uncaught) {
      expect(error).toBeInstanceOf(LockStoreError);
      expect(ticks).not.toContain(Number(task.scheduledFor));
    }
  },
);

describe.each([
  ['PostgreSQL', () => postgres.url],
  ['Redis', () => REDIS_URL],
])('three processes on %s', (_, url) => {
  const children: ChildProcess[] = [];
  afterEach(async () => {
    for (const child of children.splice(0)) if (child.kill('SIGKILL')) await once(child, 'exit');
  });

  async function startCluster(plan: object, skews = [0, 0, 0]) {
    const messages: (Message & { node: ChildProcess })[] = [];
    const all = (type: string) => messages.filter((message) => message.type === type);
    const prefix = `${suitePrefix}${randomUUID()}:`;
    const script = fileURLToPath(new URL('cluster-node.mjs', import.meta.url));
    for (const skew of skews) {
      const node = fork(script, [JSON.stringify({ ...plan, url: url(), prefix, skew })]);
      node.on('message', (message: Message) => messages.push({ ...message, node }));
      children.push(node);
      // A node that lags gets a head start, so that the others have to overtake it.
      if (skew < 0) await until(() => all('run').length > 0, 90_000);
    }
    await until(() => all('ready').length === skews.length, 90_000);
    return { all, messages };
  }

  it(
    'run each of 100 ticks once, with clocks that differ by 2 s',
    async () => {
      const jobs = [...'abcde'].map((name) => ({ name, cron: '* * * * * *' }));
      const { all } = await startCluster({ jobs }, [-2_000, 0, 0]);
      // Booting starves the lagging node at times, so gaps count from when it has been overtaken.
      const settledAt = Date.now() + 2_000;
      const settledRuns = () => all('run').filter(({ tick }) => tick >= settledAt);
      await until(() => settledRuns().length >= 100, 80_000);

      for (const { name } of jobs) {
        const runs = all('run').filter(({ job }) => job === name);
        const ticks = runs.toSorted((a, b) => a.token - b.token).map(({ tick }) => tick);
        expect(ticks).toEqual([...new Set(ticks)].sort());
        // A loaded machine may stall the nodes. What that costs must have been counted.
        const settled = ticks.filter((tick) => tick >= settledAt);
        const gaps = (settled.at(-1)! - settled[0]!) / 1_000 + 1 - settled.length;
        const missed = all('schedule.missed').filter(({ job }) => job === name);
        expect(gaps).toBeLessThanOrEqual(missed.reduce((sum, { count }) => sum + count, 0));
      }
      const contenders = new Set(all('schedule.lock').map(({ node }) => node));
      expect(contenders.size).toBe(3);
    },
    SLOW,
  );

  it(
    'take over from a killed holder, and from one that is paused past its lease',
    async () => {
      const jobs = [{ name: 'job', fixedRate: 200 }];
      const { all, messages } = await startCluster({ jobs, lease: '5s', holds: true });
      const holder = async (index: number) => {
        await until(() => all('run').length > index);
        return all('run')[index]!;
      };
      const killed = await holder(0);
      killed.node.kill('SIGKILL');
      const paused = await holder(1);
      paused.node.kill('SIGSTOP');
      const successor = await holder(2);
      expect(killed.token < paused.token && paused.token < successor.token).toBe(true);

      messages.length = 0;
      paused.node.kill('SIGCONT');
      // It asks for the lock again and again, and finds that it has not freed its successor's.
      await until(() => all('schedule.lock').filter((m) => m.outcome === 'taken').length >= 5);
      expect(all('aborted').map(({ node, reason }) => [node.pid, reason])).toEqual([
        [paused.node.pid, 'LeaseLostError'],
      ]);
      expect(all('run')).toHaveLength(0);
    },
    SLOW,
  );
});
