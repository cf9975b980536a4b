import { once } from 'node:events';
import { connect, createServer, Socket, type AddressInfo } from 'node:net';
import { afterAll, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { createDatabase, latch, proxyTo, until } from '@nestjs-async/test-support';
import { openDatabase } from '../index.js';

// These sit out real deadlines, and so they run together.

Logger.overrideLogger(false);
const { url, drop } = await createDatabase();
const cleanUps: (() => unknown)[] = [drop];

afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

async function open(config: pg.PoolConfig) {
  const pool = new pg.Pool(config).on('error', () => {});
  const database = await openDatabase(pool, 'Test');
  cleanUps.push(() => void pool.end());
  cleanUps.push(() => database.close());
  return database;
}

/** Accepts connections, as a busy pooler does, but holds back what matches `pattern`. */
async function busyPooler(pattern: RegExp) {
  const { hostname, port } = new URL(url);
  const free = latch();
  const sockets: Socket[] = [];
  let questions = 0;
  const server = createServer((client) => {
    const upstream = connect(Number(port || 5432), hostname);
    for (const socket of [client, upstream]) sockets.push(socket.on('error', () => {}));
    upstream.pipe(client).on('data', (bytes: Buffer) => {
      // Each question of ours begins so.
      if (bytes.includes('BEGIN ISOLATION LEVEL')) questions++;
      if (!pattern.test(bytes.toString('latin1'))) upstream.write(bytes);
      else void free.opened.then(() => upstream.write(bytes));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUps.push(() => (server.close(), sockets.forEach((socket) => socket.destroy())));
  const proxied = new URL(url);
  proxied.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  // Two questions that find no work would end the wait.
  const askedThrice = () => until(() => questions >= 3);
  return { database: await open({ connectionString: proxied.href }), askedThrice, free: free.open };
}

it.concurrent('waits for a statement while a busy pooler answers no question', async () => {
  const { database, askedThrice, free } = await busyPooler(/pg_stat_activity|slow/);
  const result = database.userTransaction((tx) => tx.query(`SELECT 'slow' AS value`));
  await Promise.race([result, askedThrice()]);
  free();
  expect((await result).rows).toEqual([{ value: 'slow' }]);
});

it.concurrent("waits for a BEGIN in a busy pooler's queue", async () => {
  const { database, askedThrice, free } = await busyPooler(/BEGIN/);
  const result = database.user.query('SELECT 1 AS value');
  await Promise.race([result, askedThrice()]);
  free();
  expect((await result).rows).toEqual([{ value: 1 }]);
});

it.concurrent('gives up soon if the network drops everything', async () => {
  const proxy = await proxyTo(url);
  cleanUps.push(() => proxy.close());
  let isDropping = false;
  // A socket that never connects, and never says so.
  const stream = () => Object.assign(new Socket(), isDropping && { connect() {} });
  const database = await open({ connectionString: proxy.url, stream });
  const result = database.userTransaction((tx) => {
    isDropping = true;
    proxy.silence();
    return tx.query('SELECT');
  });
  await expect(result).rejects.toThrow('gave no answer for 4 s');
});

/** Hides what the stream of Neon's driver lacks. */
function imitationSocket() {
  const socket = new Socket();
  const hidden: (string | symbol)[] = ['isPaused', 'bytesRead', 'bytesWritten'];
  return new Proxy(socket, {
    get(_, key) {
      const value: unknown = hidden.includes(key) ? undefined : Reflect.get(socket, key);
      return typeof value === 'function' ? (value.bind(socket) as unknown) : value;
    },
  });
}

it.concurrent('watches a connection whose stream only imitates a socket', async () => {
  const proxy = await proxyTo(url);
  cleanUps.push(() => proxy.close());
  const database = await open({ connectionString: proxy.url, stream: imitationSocket });
  expect((await database.user.query('SELECT FROM pg_sleep(5)')).rows).toHaveLength(1);
  void proxy.silenceAt(/lost/, 'answer');
  await expect(database.user.query(`SELECT 'lost'`)).rejects.toThrow('gave no answer');
});
