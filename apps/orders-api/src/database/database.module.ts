import { resolve } from 'node:path';
import { Module, type DynamicModule } from '@nestjs/common';
import { Settings } from '../settings/settings.js';
import { Database } from './database.js';
import { openPglite } from './open-pglite.js';
import { openPostgres } from './open-postgres.js';
import { createSchema } from './schema.js';

export const DRIZZLE = Symbol('Drizzle');

@Module({})
export class DatabaseModule {
  /** @param folder of DATA_DIR, for the PGlite that is used when there is no DATABASE_URL */
  static forRoot(folder: string): DynamicModule {
    const open = async (settings: Settings): Promise<Database> => {
      const { DATABASE_URL, DATABASE_POOL_SIZE, DATABASE_TIMEOUT_MILLIS } = settings;
      const database = DATABASE_URL
        ? openPostgres(DATABASE_URL, DATABASE_POOL_SIZE, DATABASE_TIMEOUT_MILLIS)
        : await openPglite(resolve(settings.DATA_DIR, folder));
      await createSchema(database.drizzle);
      return database;
    };
    return {
      module: DatabaseModule,
      global: true,
      providers: [
        { provide: Database, inject: [Settings], useFactory: open },
        // Because it is a provider, jobs and events follow every drizzle.transaction().
        { provide: DRIZZLE, inject: [Database], useFactory: ({ drizzle }: Database) => drizzle },
      ],
      exports: [Database, DRIZZLE],
    };
  }
}
