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

/** A job is one hash that never expires. A new format gets a new version here. */
const KEY_PREFIX = 'nestjs-async:lock:v1:';

const LOAD = `
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local stored = redis.call('HMGET', KEYS[1], 'token', 'tick', 'leaseEnd')
  local token, tick, leaseEnd = tonumber(stored[1] or 0), tonumber(stored[2] or 0), tonumber(stored[3] or 0)`;

const READ = `${LOAD}
  return { now, token, tick, leaseEnd }`;

const ACQUIRE = `${LOAD}
  if token ~= tonumber(ARGV[1]) or leaseEnd > now then return 0 end
  redis.call('HSET', KEYS[1], 'token', ARGV[2], 'tick', ARGV[3], 'leaseEnd', now + ARGV[4])
  return 1`;

const EXTEND = `${LOAD}
  if token ~= tonumber(ARGV[1]) or leaseEnd <= now then return 0 end
  redis.call('HSET', KEYS[1], 'leaseEnd', now + ARGV[2])
  return 1`;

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

  const run = (script: string, job: string, ...numbers: number[]): Promise<unknown> => {
    const key = KEY_PREFIX + prefix + job;
    const values = numbers.map(String);
    return 'defineCommand' in client
      ? client.eval(script, 1, key, ...values)
      : client.eval(script, { keys: [key], arguments: values });
  };
  const connection: LockConnection = {
    async read(job) {
      const [now, token, tick, leaseEnd] = ((await run(READ, job)) as unknown[]).map(Number);
      return { now: now!, token: token!, tick: tick!, leaseEnd: leaseEnd! };
    },
    acquire: async (job, { expectedToken, token, tick, lease }) =>
      Number(await run(ACQUIRE, job, expectedToken, token, tick, lease)) === 1,
    extend: async (job, token, lease) => Number(await run(EXTEND, job, token, lease)) === 1,
  };
  return { open: () => Promise.resolve(connection) };
}
