import { Logger } from '@nestjs/common';
import { drizzle } from 'drizzle-orm/node-postgres';
import { Pool } from 'pg';
import { Database } from './database.js';

export function openPostgres(connectionString: string, poolSize: number): Database {
  const pool = new Pool({ connectionString, max: poolSize, connectionTimeoutMillis: 10_000 });

  // A server restart emits 'error' on every connection, and an unheard one ends the process.
  // A connection in use also fails its query, which is where that error is handled.
  pool.on('error', ({ message }) => Logger.warn(`Lost an idle connection: ${message}`, 'Database'));
  pool.on('connect', (client) => client.on('error', () => {}));

  const orm = drizzle(pool);
  // Drizzle never gives a connection back if its BEGIN fails, so restarts would empty the pool.
  orm.transaction = async (work, options) => {
    const client = await pool.connect();
    return drizzle(client)
      .transaction(work, options)
      .finally(() => client.release());
  };
  return new Database(pool, orm, () => pool.end());
}
