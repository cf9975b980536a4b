import { PGlite } from '@electric-sql/pglite';
import { Test } from '@nestjs/testing';
import { drizzle } from 'drizzle-orm/pglite';
import { skipBackoff } from 'nestjs-async/testing';
import { AppModule } from '../src/app.module.js';
import { Database } from '../src/database/database.js';
import { createSchema } from '../src/database/schema.js';
import { readSettings, Settings } from '../src/settings/settings.js';

export const TEA = { customer: 'c-1', item: 'tea', quantity: 1 };

/** The whole application on an in-memory database, with no wait between retries. */
export async function startApp(environment: NodeJS.ProcessEnv = {}) {
  const pglite = await PGlite.create();
  const database = new Database(pglite, drizzle(pglite), () => pglite.close());
  await createSchema(database.drizzle);
  const quiet = {
    LOG_LEVEL: 'silent',
    WORK_MILLIS: '0',
    SWEEP_INTERVAL: '1d',
    SETTLEMENT_CRON: '-',
  };

  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(Settings)
    .useValue(readSettings({ ...quiet, ...environment }))
    .overrideProvider(Database)
    .useValue(database)
    .compile();
  const app = module.createNestApplication({ logger: false });
  await app.listen(0, '127.0.0.1');
  skipBackoff(app);
  return app;
}
