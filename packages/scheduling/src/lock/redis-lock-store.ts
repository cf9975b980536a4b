import { randomUUID } from 'node:crypto';
import { AsyncConfigurationError } from 'nestjs-async';
import { parseText, readOptions } from 'nestjs-async/internal';
import type { LockConnection, LockStore } from './lock-store.js';

interface IoRedisClient {
  defineCommand: unknown;
  eval(script: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
}

interface NodeRedisClient {
  eval(script: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

/** A client of `ioredis` or of `redis`. */
export type RedisLockClient = IoRedisClient | NodeRedisClient;

export interface RedisLockStoreOptions {
  /** Put before each job's name, to keep apart applications that share a server. Default: none. */
  prefix?: string;
}

/** What both libraries offer for a connection of our own. */
interface Duplicate {
  on(event: 'error', listener: () => void): unknown;
  connect(): Promise<unknown>;
  /** node-redis 5 and later. */
  destroy?(): void;
  disconnect(): unknown;
}

/** A lock is one hash that never expires. Stored locks are found by this key, so it never changes. */
const KEY_PREFIX = 'nestjs-async:lock:v1:';

// ioredis sends a command again if its answer was lost, so each script is safe to run twice.

const LOAD = `
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local stored = redis.call('HMGET', KEYS[1], 'token', 'tick', 'leaseEnd', 'holder', 'trigger', 'paused')
  local token, tick, leaseEnd = tonumber(stored[1] or 0), tonumber(stored[2] or 0), tonumber(stored[3] or 0)`;

const READ = `${LOAD}
  return { now, token, tick, leaseEnd, tonumber(stored[6] or 0), stored[5] or '' }`;

const ACQUIRE = `${LOAD}
  local isRepeat = token == tonumber(ARGV[2]) and stored[4] == ARGV[5]
  if not isRepeat and (token ~= tonumber(ARGV[1]) or leaseEnd > now) then return 0 end
  redis.call('HSET', KEYS[1], 'token', ARGV[2], 'tick', ARGV[3], 'leaseEnd', now + ARGV[4], 'holder', ARGV[5])
  if ARGV[6] ~= '' then redis.call('HSET', KEYS[1], 'trigger', ARGV[6]) end
  return 1`;

const RENEW = `${LOAD}
  if token ~= tonumber(ARGV[1]) or leaseEnd <= now then return 0 end
  redis.call('HSET', KEYS[1], 'leaseEnd', now + ARGV[2])
  return 1`;

const RELEASE = `${LOAD}
  if token ~= tonumber(ARGV[1]) then return 0 end
  redis.call('HSET', KEYS[1], 'leaseEnd', math.min(leaseEnd, now), 'holder', '')
  return 1`;

const SET_PAUSED = `return redis.call('HSET', KEYS[1], 'paused', ARGV[1])`;

/** Keeps the locks in Redis 5 or later. The application connects and closes the client. */
export function redisLockStore(
  client: RedisLockClient,
  options: RedisLockStoreOptions = {},
): LockStore {
  if (typeof (client as Partial<RedisLockClient> | undefined)?.eval !== 'function') {
    // The value is not shown: it may be a URL with a password in it.
    throw new AsyncConfigurationError(
      "redisLockStore takes a client of 'ioredis' or 'redis', such as new Redis(url).",
    );
  }
  const { prefix = '' } = readOptions(options, { prefix: parseText }, 'redisLockStore');
  return { open: () => Promise.resolve(connectionTo(client, KEY_PREFIX + prefix)) };
}

function connectionTo(given: RedisLockClient, keyPrefix: string): LockConnection {
  let own: (RedisLockClient & Duplicate) | undefined;
  // A duplicate forgets a select(). Each library has its name for the option, and a URL would win.
  let selected: object | undefined;
  void databaseOf(given).then((db) => {
    if (db > 0) selected = { db, database: db, url: undefined };
  });
  const run = (script: string, job: string, ...args: (number | string)[]): Promise<unknown> => {
    const [client, key, values] = [own ?? given, keyPrefix + job, args.map(String)];
    return 'defineCommand' in client
      ? client.eval(script, 1, key, ...values)
      : client.eval(script, { keys: [key], arguments: values });
  };
  const succeeds: (...args: Parameters<typeof run>) => Promise<boolean> = async (...args) =>
    Number(await run(...args)) === 1;

  return {
    async read(job) {
      const fields = (await run(READ, job)) as unknown[];
      const [now = 0, token = 0, tick = 0, leaseEnd = 0, paused] = fields.map(Number);
      const trigger = String(fields[5]) || undefined;
      return { now, token, tick, leaseEnd, paused: paused === 1, trigger };
    },
    acquire: (job, { expectedToken, token, tick, lease, holder = randomUUID(), trigger = '' }) =>
      succeeds(ACQUIRE, job, expectedToken, token, tick, lease, holder, trigger),
    extend: (job, token, lease) => succeeds(lease > 0 ? RENEW : RELEASE, job, token, lease),
    setPaused: async (job, paused) => void (await run(SET_PAUSED, job, Number(paused))),
    // Dropping the application's connection would fail or repeat its own commands, so we leave it.
    reconnect() {
      void drop(own);
      own = (given as { duplicate?(options?: object): typeof own }).duplicate?.(selected);
      // Its failures reach us as requests that fail. ioredis may be connecting already, and says so.
      own?.on('error', () => {});
      own?.connect().catch(() => {});
    },
    close: () => drop(own),
  };
}

/** @returns 0 if the server does not tell, as before Redis 6.2 */
async function databaseOf(client: RedisLockClient): Promise<number> {
  const commands = client as Partial<{
    client(subcommand: 'INFO'): Promise<string>;
    clientInfo(): Promise<{ db: number }>;
  }>;
  try {
    if (!('defineCommand' in client)) return (await commands.clientInfo!()).db;
    return Number(/\bdb=(\d+)/.exec(await commands.client!('INFO'))![1]);
  } catch {
    return 0;
  }
}

async function drop(client: Duplicate | undefined): Promise<void> {
  try {
    await (client?.destroy ? client.destroy() : client?.disconnect());
  } catch {
    // node-redis throws if the client has closed by itself.
  }
}
