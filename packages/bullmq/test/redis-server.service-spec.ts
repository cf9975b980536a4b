import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { HOUR, idsOf } from '@nestjs-async/test-support/engine-contract/store';
import { Cluster, Redis } from 'ioredis';
import { AsyncConfigurationError } from 'nestjs-async';
import { RedisUnavailableError } from 'nestjs-async/bullmq';
import { afterTest, openProcess, openProxy, startRedis } from './redis.js';

describe('at boot', () => {
  it('refuses an eviction policy that can drop jobs, and no other', async () => {
    const server = await startRedis();
    for (const policy of ['allkeys-lru', 'allkeys-lfu', 'allkeys-random']) {
      await server.command('CONFIG', 'SET', 'maxmemory-policy', policy);
      const opening = openProcess({ connection: server.url });
      await expect(opening).rejects.toThrow(AsyncConfigurationError);
      await expect(opening).rejects.toThrow(new RegExp(`${policy}.*noeviction`));
    }

    // A volatile policy evicts only keys that expire.
    await server.command('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
    const worker = await openProcess({ connection: server.url });
    await worker.addDead({ keys: { dedupe: 'k' } });
    await worker.add({}, {}, { delay: HOUR, keys: { debounce: { key: 'k' } } });
    await worker.complete(await worker.start());
    await worker.start();
    expect(await server.command('INFO', 'keyspace')).toMatch(/keys=\d+,expires=0,/);
  });

  it('says that Redis is down, or that the password is wrong, without showing it', async () => {
    const server = await startRedis({ requirepass: 'right' });
    const connection = { port: server.port, password: 'secret' };
    const error = await openProcess({ connection }).catch((thrown: unknown) => thrown);
    expect(inspect(error, { depth: 9 })).toContain('WRONGPASS');
    expect(inspect(error, { depth: 9 })).not.toContain('secret');

    await server.kill();
    await expect(openProcess({ connection })).rejects.toThrow(/Redis is not.*ECONNREFUSED/);
  });

  it("copies the application's client, and closes every connection of its own", async () => {
    const server = await startRedis();
    const client = new Redis(server.url, { db: 3, stringNumbers: true, enableOfflineQueue: false });
    afterTest(() => client.disconnect());
    const worker = await openProcess({ connection: client });
    const [id] = await worker.add({});
    await worker.complete(await worker.start());
    await worker.stop();

    expect(await client.zrange('nestjs-async:mail:completed', '0', '-1')).toEqual([id]);
    await until(async () => /connected_clients:1\s/.test(await client.info('clients')));
  });

  it('works on a cluster', async () => {
    const server = await startRedis({
      'cluster-enabled': 'yes',
      'cluster-announce-ip': '127.0.0.1',
    });
    await server.command('CLUSTER', 'ADDSLOTS', ...Array(16_384).keys());
    await until(async () => String(await server.command('CLUSTER', 'INFO')).includes('state:ok'));
    const connection = new Cluster([{ port: server.port }], { lazyConnect: true });
    await expect(openProcess({ connection, prefix: 'jobs' })).rejects.toThrow('hash tag');

    const worker = await openProcess({ connection });
    const [id] = await worker.add({ tags: ['t'] });
    await until(() => worker.watcher.woken.length > 0);
    await worker.complete(await worker.start());
    expect([await worker.stateOf(id), worker.troubles]).toEqual(['completed', []]);
  });
});

describe('in an outage', () => {
  it('rejects calls, and goes on with all its jobs after a kill and a restart', async () => {
    const server = await startRedis();
    const worker = await openProcess({ connection: server.url });
    const [running, waiting, delayed] = await worker.add({}, {}, { delay: HOUR });
    const claim = await worker.start();
    await server.kill();

    const error = await worker.add({}).catch((thrown: unknown) => thrown);
    expect(error).toBeInstanceOf(RedisUnavailableError);
    expect(worker.engine.isOutage(new Error('Not stored', { cause: error }))).toBe(true);
    await expect(worker.engine.ping()).rejects.toThrow(RedisUnavailableError);
    await until(() => worker.troubles.length > 0);

    await server.start();
    worker.watcher.woken.length = 0;
    await until(() => worker.watcher.woken.length > 0);
    expect(await worker.complete(claim)).toBe(true);
    expect(idsOf(await worker.claim())).toEqual([waiting]);
    expect(await worker.stateOf(running)).toBe('completed');
    expect(await worker.stateOf(delayed)).toBe('delayed');
  });

  it('drops connections that have gone silent, and opens new ones', async () => {
    const server = await startRedis();
    const proxy = await openProxy(server.url);
    const worker = await openProcess({ connection: proxy.url });
    const subscribers = async () => {
      const answer = await server.command('PUBSUB', 'NUMSUB', 'nestjs-async::news');
      return (answer as [string, number])[1];
    };
    await worker.add({});
    const claim = await worker.start();
    expect(await subscribers()).toBe(1);
    proxy.silence();

    await expect(worker.add({})).rejects.toThrow('has not answered for 4 s');
    expect(await worker.complete(claim)).toBe(true);
    const ids = await worker.add({});
    expect(idsOf(await worker.claim())).toEqual(ids);
    // Redis still counts the silent one.
    await until(async () => (await subscribers()) === 2, 15_000);
  });

  it('closes without waiting for a silent Redis to be given up on', async () => {
    const proxy = await openProxy((await startRedis()).url);
    const worker = await openProcess({ connection: proxy.url });
    await proxy.silenceAt(/hasFailed/);
    const ping = worker.engine.ping().catch((error: Error) => error.message);
    await worker.stop();

    expect(await ping).toContain('the BullMQ engine is closed');
  });

  it('gives live workers time to renew after Redis was frozen for longer than a lease', async () => {
    const server = await startRedis();
    const worker = await openProcess({ connection: server.url });
    const [, abandoned] = await worker.add({}, {});
    const [alive] = [await worker.start(), await worker.start()];
    const leasesEnd = Date.now() + worker.engine.leaseDuration;
    server.signal('SIGSTOP');
    await until(() => Date.now() > leasesEnd);
    server.signal('SIGCONT');

    const newcomer = await openProcess({ connection: server.url });
    expect(await newcomer.claim()).toEqual([]);
    let statuses: string[] = [];
    await until(async () => (statuses = await worker.engine.renew([alive]).catch(() => [])).length);
    expect(statuses).toEqual(['held']);
    await until(async () => (await newcomer.stateOf(abandoned)) === 'waiting');
    expect(idsOf(await newcomer.claim())).toEqual([abandoned]);
  });

  it('takes a full or read-only Redis for an outage', async () => {
    const server = await startRedis();
    const worker = await openProcess({ connection: server.url, watches: false });
    await server.command('CONFIG', 'SET', 'maxmemory', 1);
    await expect(worker.add({})).rejects.toThrow(RedisUnavailableError);
    await server.command('CONFIG', 'SET', 'maxmemory', 0);

    const primary = await startRedis();
    await server.command('REPLICAOF', '127.0.0.1', primary.port);
    await expect(worker.add({})).rejects.toThrow(RedisUnavailableError);
    await server.command('REPLICAOF', 'NO', 'ONE');
    const ids = await worker.add({});
    expect(idsOf(await worker.claim())).toEqual(ids);
  });
});

it('sends as many commands when idle with many queues, delayed jobs and schedules', async () => {
  const server = await startRedis();
  const worker = await openProcess({ connection: server.url });
  const commandsInAPoll = async () => {
    const monitor = await new Redis(server.url, { lazyConnect: true }).monitor();
    const commands: string[] = [];
    monitor.on('monitor', (_time, [name]: string[]) => commands.push(name.toLowerCase()));
    const polls = () => commands.flatMap((name, index) => (name === 'evalsha' ? [index] : []));
    await until(() => polls().length >= 3);
    monitor.disconnect();
    return commands.slice(polls()[1], polls()[2]).filter((name) => name !== 'subscribe');
  };
  const few = await commandsInAPoll();

  const queues = Array.from({ length: 30 }, (_, index) => `queue-${index}`);
  await worker.engine.declare(queues, []);
  worker.watcher.served.push(...queues);
  for (const queue of queues) {
    await worker.add({ queue }, { queue, delay: HOUR });
    await worker.complete(await worker.start(queue));
    const job = { queue, name: 'Mail.send', call: { payload: '' } };
    const entry = { key: queue, revision: '1', cadence: { every: HOUR }, job, isPaused: false };
    await worker.engine.schedules.put({ ...entry, tick: Date.now() + HOUR }, undefined);
  }
  // Tickets are completed a moment after their jobs.
  await until(async () => String(await server.command('KEYS', '*:active')) === '');
  await commandsInAPoll();
  expect(await commandsInAPoll()).toEqual(few);
});
