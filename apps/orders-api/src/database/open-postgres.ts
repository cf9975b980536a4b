import { Logger } from '@nestjs/common';
import { DrizzleQueryError } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { Pool } from 'pg';
import { Database } from './database.js';

export function openPostgres(url: string, poolSize: number, timeoutMillis: number): Database {
  const pool = new Pool({
    connectionString: url,
    max: poolSize,
    // After a failover a connection can go silent, so neither end may wait on it for ever.
    connectionTimeoutMillis: 10_000,
    query_timeout: timeoutMillis,
    idle_in_transaction_session_timeout: timeoutMillis,
  });

  // A server restart emits 'error' on every connection, and an unheard one ends the process.
  // A connection in use also fails its query, which is where that error is handled.
  pool.on('error', ({ message }) => Logger.warn(`Lost an idle connection: ${message}`, 'Database'));
  pool.on('connect', (client) => client.on('error', () => {}));

  const orm = drizzle(pool);
  // Drizzle never gives a connection back if its BEGIN fails, and reuses one that has timed out.
  orm.transaction = async (work, options) => {
    const client = await pool.connect();
    let isSuspect = false;
    try {
      return await drizzle(client).transaction(work, options);
    } catch (error) {
      isSuspect = error instanceof DrizzleQueryError;
      throw error;
    } finally {
      client.release(isSuspect);
    }
  };
  return new Database(url, orm, () => pool.end());
}
