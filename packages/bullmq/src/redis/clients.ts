import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { invalidOption, loadPeer, type OptionParser } from 'nestjs-async/internal';

export type Client = Redis | Cluster;

type Options = RedisOptions & { url?: string };

/** `Connection` does the reconnecting and keeps the deadlines, whatever the user's settings say. */
const OURS = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  maxRetriesPerRequest: null,
  autoResendUnfulfilledCommands: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  // It needs INFO. A Redis that is still loading refuses our commands, which is an outage too.
  enableReadyCheck: false,
  commandTimeout: undefined,
  stringNumbers: false,
  disconnectTimeout: 100,
} satisfies RedisOptions;

export const parseConnection: OptionParser<Options | Client> = (value, label) => {
  if (typeof value === 'string' && /^\s*rediss?:\/\//.test(value)) return { url: value.trim() };
  const isOtherClient =
    typeof value === 'object' && value && 'duplicate' in value && !isClient(value);
  if (typeof value !== 'object' || value === null || Array.isArray(value) || isOtherClient) {
    throw invalidOption(label, 'a redis:// URL, ioredis options or an ioredis client', value);
  }
  const { keyPrefix } = isClient(value) ? value.options : (value as Options);
  if (keyPrefix) {
    throw invalidOption(
      `${label}.keyPrefix`,
      'left out (BullMQ takes `prefix` instead)',
      keyPrefix,
    );
  }
  return value;
};

function isClient(value: object): value is Client {
  return 'defineCommand' in value;
}

export function isCluster(connection: object): connection is Cluster {
  return isClient(connection) && connection.isCluster;
}

/** Gives a function that makes a client, not yet connected. A user's client is only copied. */
export async function clientFactory(connection: Options | Client): Promise<() => Client> {
  if (isCluster(connection)) {
    const options = {
      lazyConnect: true,
      clusterRetryStrategy: null,
      scaleReads: 'master',
    } as const;
    return () => connection.duplicate([], options);
  }
  if (isClient(connection)) return () => connection.duplicate(OURS);

  const { Redis } = await loadPeer('bullmqEngine', 'ioredis', () => import('ioredis'));
  const { url, ...options } = { host: '127.0.0.1', ...connection, ...OURS };
  return () => (url ? new Redis(url, options) : new Redis(options));
}
