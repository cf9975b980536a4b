import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { HOUR, idsOf } from '@nestjs-async/test-support/engine-contract/store';
import { Redis } from 'ioredis';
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

  it('refuses a database that the server lacks', async () => {
    const server = await startRedis();
    const opening = openProcess({ connection: `${server.url}/99` });
    await expect(opening).rejects.toThrow(AsyncConfigurationError);
    await expect(opening).rejects.toThrow('a database that the server lacks');
    expect(await server.command('DBSIZE')).toBe(0);
  });

  it('refuses a stored format from a later release', async () => {
    const server = await startRedis();
    await server.command('HSET', 'nestjs-async::state', 'format', '4');
    await expect(openProcess({ connection: server.url })).rejects.toThrow('stored format 4');
  });
});

describe('for a user with few rights', () => {
  it.each([
    { rules: ['allchannels', '+@all', '-@dangerous'], unchecked: /INFO/, isConnected: true },
    { rules: ['allchannels', '+@all', '-pubsub'], unchecked: /PUBSUB/, isConnected: undefined },
    { rules: ['resetchannels', '+@all'], unchecked: /subscribe/, isConnected: undefined },
  ])(
    'works under $rules, and says what it cannot check',
    async ({ rules, unchecked, isConnected }) => {
      const server = await startRedis();
      await server.command('ACL', 'SETUSER', 'app', 'on', '>word', '~nestjs-async:*', ...rules);
      const connection = { port: server.port, username: 'app', password: 'word' };
      const [worker, other] = [
        await openProcess({ connection }),
        await openProcess({ connection }),
      ];
      const [id] = await other.add({});
      await until(() => worker.watcher.woken.length > 0);
      await worker.complete(await worker.start());
      await until(async () => (await server.command('ZCARD', 'nestjs-async:mail:completed')) === 1);

      expect(await other.stateOf(id)).toBe('completed');
      expect((await worker.heartbeat()).others).toMatchObject([{ id: other.id, isConnected }]);
      expect(worker.warnings).toEqual([expect.stringMatching(unchecked)]);
      expect(worker.troubles).toEqual([]);
    },
  );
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
      const answer = await server.command('PUBSUB', 'NUMSUB', 'nestjs-async::work');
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
    await proxy.silenceAt(/withDelayedKinds/);
    const ping = worker.engine.ping().catch((error: Error) => error.message);
    await worker.stop();

    expect(await ping).toContain('the BullMQ engine is closed');
  });

  it('is connected again soon after Redis has closed its subscription', async () => {
    const server = await startRedis();
    const [worker, other] = [
      await openProcess({ connection: server.url }),
      await openProcess({ connection: server.url }),
    ];
    expect(await server.command('CLIENT', 'KILL', 'TYPE', 'pubsub')).toBe(4);
    await until(async () => (await other.heartbeat()).others[0].isConnected);

    await worker.stop();
    await until(async () => (await other.heartbeat()).others[0].isConnected === false);
  });

  it("takes every error for an outage, but for one of the job's own data", async () => {
    const worker = await openProcess({ connection: (await startRedis()).url });
    for (const message of ['CLUSTERDOWN The cluster is down', 'TRYAGAIN Multiple keys', 'News']) {
      expect(worker.engine.isOutage(new Error(message))).toBe(true);
    }
    const error = await worker.add({ priority: 1n as never }).catch((thrown: unknown) => thrown);
    expect(worker.engine.isOutage(new Error('Not stored', { cause: error }))).toBe(false);
  });

  it('rejects calls while Redis is read-only', async () => {
    const server = await startRedis();
    const worker = await openProcess({ connection: server.url });
    const primary = await startRedis();
    await server.command('REPLICAOF', '127.0.0.1', primary.port);
    await expect(worker.add({})).rejects.toThrow(RedisUnavailableError);
    await server.command('REPLICAOF', 'NO', 'ONE');
    const ids = await worker.add({});
    expect(idsOf(await worker.claim())).toEqual(ids);
  });
});
