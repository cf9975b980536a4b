import { Logger } from '@nestjs/common';
import { loadPeer } from 'nestjs-async/internal';
import type { ClientConfig } from 'pg';
import type { PgPool } from './database-source.js';

const CONNECT_TIMEOUT_MILLIS = 10_000;

/** A pool that outlives a restart of the database. */
export async function createPool(
  url: string,
  neededBy: string,
): Promise<PgPool & { end(): Promise<void> }> {
  const { default: pg } = await loadPeer(neededBy, 'pg', () => import('pg'));

  class Client extends pg.Client {
    constructor(config?: ClientConfig) {
      // Set on the pool, this limit would also fail a burst of callers that merely wait their turn.
      super({ ...config, connectionTimeoutMillis: CONNECT_TIMEOUT_MILLIS });
      // Whoever has checked the client out learns of the loss from the next query.
      this.on('error', () => {});
    }
  }

  const pool = new pg.Pool({
    Client,
    connectionString: url,
    fallback_application_name: 'nestjs-async',
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
  });
  const logger = new Logger(neededBy);
  pool.on('error', ({ message }) => logger.warn(`Lost an idle database connection: ${message}`));
  return pool;
}
