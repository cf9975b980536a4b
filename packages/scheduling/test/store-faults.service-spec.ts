import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { currentTask } from 'nestjs-async';
import { postgresLockStore, redisLockStore, type LockStore } from 'nestjs-async/scheduling';
import pg from 'pg';
import { createClient } from 'redis';
import {
  closeAfterTest,
  createDatabase,
  proxyTo,
  REDIS_URL,
  until,
} from '@nestjs-async/test-support';
import { bootScheduling } from './support.js';

const prefix = `test-${randomUUID()}:`;
const redis = new Redis(REDIS_URL, { lazyConnect: true });
let postgres: Awaited<ReturnType<typeof createDatabase>>;
let admin: pg.Pool;

beforeAll(async () => {
  postgres = await createDatabase();
  const options = '-c default_transaction_isolation=read\\ committed';
  admin = new pg.Pool({ connectionString: postgres.url, options }).on('error', () => {});
  // Every test here runs under settings that the store must not depend on.
  const name = new URL(postgres.url).pathname.slice(1);
  for (const setting of [
    "default_transaction_isolation = 'serializable'",
    "DateStyle = 'SQL, DMY'",
    "TimeZone = 'Asia/Kathmandu'",
    "search_path = ''",
  ]) {
    await admin.query(`ALTER DATABASE ${name} SET ${setting}`);
  }
});
afterAll(async () => {
  for (const key of await redis.keys(`*${prefix}*`)) await redis.del(key);
  await Promise.all([admin.end(), redis.quit()]);
  await postgres.drop();
});

function poolOn(url: string, config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: url, ...config }).on('error', () => {});
  pool.on('connect', (client) => client.on('error', () => {}));
  closeAfterTest({ close: () => pool.end() });
  return pool;
}

function ioredisOn(url: string) {
  const client = new Redis(url).on('error', () => {});
  closeAfterTest({ close: async () => client.disconnect() });
  return client;
}

async function nodeRedisOn(url: string) {
  const client = await createClient({ url })
    .on('error', () => {})
    .connect();
  closeAfterTest({ close: async () => client.destroy() });
  return client;
}

/** A cron expression that is due once, in two to three seconds. */
function soon(delay = 3_000) {
  const at = new Date(Date.now() + delay);
  return { cron: `${at.getUTCSeconds()} ${at.getUTCMinutes()} * * * *`, zone: 'UTC' };
}

async function bootTicking(lockStore: LockStore, name: string, fixedRate = 200) {
  const node = await bootScheduling({}, { lockStore });
  const tokens: number[] = [];
  node.scheduler.add(name, { fixedRate }, () => tokens.push(currentTask()!.fencingToken!));
  return { ...node, tokens };
}

it('goes on within 15 s when the connections of each kind of store go silent', async () => {
  const tenConnections = async (url: string) => {
    const pool = poolOn(url);
    await Promise.all(Array.from({ length: 10 }, () => pool.query('SELECT pg_sleep(0.05)')));
    return pool;
  };
  const stores: [string, string, (url: string) => Promise<LockStore>][] = [
    ['a URL', postgres.url, async (url) => postgresLockStore(url)],
    ['a pool', postgres.url, async (url) => postgresLockStore(await tenConnections(url))],
    ['ioredis', REDIS_URL, async (url) => redisLockStore(ioredisOn(url), { prefix })],
    ['node-redis', REDIS_URL, async (url) => redisLockStore(await nodeRedisOn(url), { prefix })],
  ];
  // They are tried together, because each takes seconds of real time.
  const outcomes = stores.map(async ([name, url, create]) => {
    const proxy = await proxyTo(url);
    const { tokens, lockOutcomes, app } = await bootTicking(await create(proxy.url), name);
    await until(() => tokens.length > 1);
    proxy.silence();
    const before = tokens.length;
    const isBack = await until(() => tokens.length > before + 2, 15_000).then(
      () => true,
      () => false,
    );
    await app.close();
    await proxy.close();
    return [name, isBack, lockOutcomes().includes('error')];
  });
  expect(await Promise.all(outcomes)).toEqual(stores.map(([name]) => [name, true, true]));
});

it.each([
  ['claim', /isRepeat/],
  ['release', /math\.min/],
])('is not disturbed when ioredis sends a %s again', async (name, script) => {
  const proxy = closeAfterTest(await proxyTo(REDIS_URL));
  const answerLost = proxy.silenceAt(script, 'answer');
  const store = redisLockStore(ioredisOn(proxy.url), { prefix });
  const { scheduler, uncaught, lockOutcomes, idle } = await bootScheduling(
    {},
    { lockStore: store },
  );
  scheduler.add(name, { initialDelay: 0 }, () => {});
  await answerLost;
  const field = () => redis.hget(`nestjs-async:lock:v1:${prefix}${name}`, 'holder');
  await until(async () => (name === 'claim' ? await field() : (await field()) === ''));
  proxy.cut();
  proxy.mend();
  await idle();
  expect(scheduler.get(name).lastRun).toMatchObject({ outcome: 'completed' });
  expect([uncaught, lockOutcomes(), await field()]).toEqual([[], ['acquired'], '']);
});

it.each([
  ['ioredis', ioredisOn],
  ['node-redis', nodeRedisOn],
])('stays in the database that %s has selected when it reconnects', async (name, connect) => {
  const client = await connect(new URL('/1', REDIS_URL).href);
  await client.select(2);
  const store = await redisLockStore(client, { prefix }).open();
  closeAfterTest({ close: () => store.close!() });
  await store.acquire(name, { expectedToken: 0, token: 7, tick: 1, lease: 0 });
  store.reconnect!();
  const { token } = await store.read(name);
  await client.del(`nestjs-async:lock:v1:${prefix}${name}`);
  expect(token).toBe(7);
});

describe('on PostgreSQL', () => {
  it('runs 1,000 ticks that are due together once each, on two nodes 60 ms away', async () => {
    let statements = 0;
    const farPool = () => {
      const garbling = { getTypeParser: () => () => 'garbled' };
      const pool = poolOn(postgres.url, { types: garbling as never });
      return pool.on('connect', (client) => {
        const socket = (client as pg.Client).connection.stream;
        const emit = socket.emit.bind(socket);
        socket.emit = (event, ...args) => {
          if (event !== 'data') return emit(event, ...args);
          statements++;
          return !!setTimeout(emit, 60, event, ...args);
        };
      });
    };
    const boot = () => bootScheduling({}, { lockStore: postgresLockStore(farPool()) });
    const nodes = await Promise.all([boot(), boot()]);
    const ran: number[] = [];
    const trigger = soon(8_000);
    const numbers = Array.from({ length: 1_000 }, (_, index) => index);
    for (const { scheduler } of nodes) {
      for (const n of numbers.reverse()) scheduler.add(`many ${n}`, trigger, () => ran.push(n));
    }
    await until(() => nodes.every(({ lockOutcomes }) => lockOutcomes().length >= 1_000));
    await Promise.all(nodes.map(({ idle }) => idle()));
    expect(ran.toSorted((a, b) => a - b)).toEqual(numbers);
    expect(nodes.flatMap(({ uncaught }) => uncaught)).toEqual([]);
    expect(statements).toBeLessThan(500);
  });
});

it('holds a pause on another node, through Redis', async () => {
  const boot = () => bootTicking(redisLockStore(ioredisOn(REDIS_URL), { prefix }), 'paused', 50);
  const first = await boot();
  await first.scheduler.pauseInCluster('paused');
  await first.app.close();
  const { scheduler, tokens } = await boot();
  await pause(200);
  await scheduler.refresh();
  expect([scheduler.get('paused').state, tokens]).toEqual(['paused', []]);
  await scheduler.resumeInCluster('paused');
  await until(() => tokens.length > 0);
});
