import { resolve } from 'node:path';
import { Global, Module } from '@nestjs/common';
import { Settings } from '../settings/settings.js';
import { Database } from './database.js';
import { openPglite } from './open-pglite.js';
import { openPostgres } from './open-postgres.js';
import { createSchema } from './schema.js';

export const DRIZZLE = Symbol('Drizzle');

async function openDatabase(settings: Settings): Promise<Database> {
  const database = settings.DATABASE_URL
    ? openPostgres(settings.DATABASE_URL, settings.DATABASE_POOL_SIZE)
    : await openPglite(resolve(settings.DATA_DIR, 'orders'));
  await createSchema(database.drizzle);
  return database;
}

@Global()
@Module({
  providers: [
    { provide: Database, inject: [Settings], useFactory: openDatabase },
    { provide: DRIZZLE, inject: [Database], useFactory: ({ drizzle }: Database) => drizzle },
  ],
  exports: [Database, DRIZZLE],
})
export class DatabaseModule {}
