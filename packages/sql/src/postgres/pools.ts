import { loadPeer } from 'nestjs-async/internal';
import type { Client, ClientConfig, Pool, PoolClient, PoolConfig } from 'pg';

/** Batch chunks may take half, which leaves enough for locks and jobs. */
export const OWN_POOL_SIZE = 20;

export const LONGEST_CONNECT = 10_000;

/** The timeout is set on the client. On the pool it would also fail those who wait for a free one. */
function withConnectLimit(Base: typeof Client): typeof Client {
  return class TimedClient extends Base {
    constructor(config?: string | ClientConfig) {
      const { password, ...rest } = config as ClientConfig; // A pool hides it from a spread.
      super({ ...rest, password, connectionTimeoutMillis: LONGEST_CONNECT });
    }
  };
}

export async function createPool(url: string, neededBy: string): Promise<Pool> {
  const { default: pg } = await loadPeer(neededBy, 'pg', () => import('pg'));
  return new pg.Pool({
    Client: withConnectLimit(pg.Client),
    connectionString: url,
    max: OWN_POOL_SIZE,
    allowExitOnIdle: true,
    fallback_application_name: 'nestjs-async',
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
  });
}

/** A pool of one connection, which is opened and prepared as those of `pool` are. */
export function singleConnectionLike(pool: Pool, overrides: PoolConfig): Pool {
  // The application may have extended Pool, with a constructor that takes something else.
  let base: object = pool;
  for (let link: object | null = pool; link; link = Object.getPrototypeOf(link) as object | null) {
    if (Object.hasOwn(link, 'connect')) base = link;
  }
  const BasePool = base.constructor as new (config: PoolConfig) => Pool;
  const { options, Client: Base } = pool as Pool & { Client: typeof Client };
  const config = {
    ...options,
    password: options.password, // A pool hides it from a spread.
    // A connection that the pool opens for a request in its queue is out of our reach.
    Client: withConnectLimit(Base),
    max: 1,
    min: 0,
    allowExitOnIdle: true,
    ...overrides,
  };
  return new BasePool(config).on('connect', (client) => pool.emit('connect', client));
}

export function isUsedUp(pool: Pool): boolean {
  return pool.totalCount >= pool.options.max && pool.idleCount <= pool.waitingCount;
}

/**
 * `accept` gets the client at once, since an error can follow in the same packet and must be heard.
 * `opening` is the client that the pool began to connect for this request, if it did.
 */
export function requestClient<Taken>(
  pool: Pool,
  accept: (client: PoolClient) => Taken,
): { taken: Promise<Taken>; opening?: Client } {
  const before = pool.totalCount;
  const taken = new Promise<Taken>((resolve, reject) =>
    pool.connect((error, client) => (error ? reject(error) : resolve(accept(client!)))),
  );
  // A pool has no public way to give up a connection attempt, which would keep its place for ever.
  const { _clients: clients } = pool as Pool & { _clients?: Client[] };
  return { taken, opening: pool.totalCount > before ? clients?.at(-1) : undefined };
}
