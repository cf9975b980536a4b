import { mkdir } from 'node:fs/promises';
import { PGlite } from '@electric-sql/pglite';
import { Logger } from '@nestjs/common';
import { drizzle } from 'drizzle-orm/pglite';
import { check, lock } from 'proper-lockfile';
import { Database } from './database.js';

/** The lock of a killed process lapses after this long. A live one keeps renewing it. */
const STALE_SECONDS = 10;

export async function openPglite(directory: string): Promise<Database> {
  await mkdir(directory, { recursive: true });
  const unlock = await lockDirectory(directory);
  const pglite = await PGlite.create(directory);
  return new Database(pglite, drizzle(pglite), () => pglite.close().finally(unlock));
}

/** PGlite has no lock of its own, and two processes on one directory lose rows. */
async function lockDirectory(directory: string): Promise<() => Promise<void>> {
  const stale = STALE_SECONDS * 1000;
  if (await check(directory, { stale })) {
    Logger.warn(`${directory} is locked. Waiting ${STALE_SECONDS} s in case its owner was killed.`);
  }
  const retries = { retries: STALE_SECONDS + 2, factor: 1, minTimeout: 1000 };
  return lock(directory, { stale, update: 1000, retries }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ELOCKED') throw error;
    throw new Error(
      `Another process is using the database in ${directory}. ` +
        'Stop it, give this one its own DATA_DIR, or share a PostgreSQL through DATABASE_URL.',
    );
  });
}
