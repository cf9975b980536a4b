import { afterAll, beforeAll, describe } from '@jest/globals';
import { createDatabase, MARIADB_URL } from '../../core/test/services.js';
import { openPg, openTypeOrm, POSTGRES_ORMS } from '../../transactions/test/orms.js';
import { bootDurable } from './support.js';
import { itCannotHoldJobs, itHoldsJobs } from './transaction-suite.js';

let home, bare, twin;

beforeAll(async () => {
  [home, bare, twin] = [await createDatabase(), await createDatabase(), await createDatabase()];
  await (await bootDurable({ database: twin.url, queues: { payments: {} } }, {})).app.close();
});

afterAll(() => Promise.all([home, bare, twin].map((database) => database.drop())));

function using(open) {
  let orm;
  beforeAll(async () => void (orm = await open()));
  afterAll(() => orm.close());
  return () => ({ orm, database: home.url });
}

describe.each(POSTGRES_ORMS)('$name', ({ open }) => {
  describe('on the database of the jobs', () => itHoldsJobs(using(() => open(home.url))));
  describe('on another database', () => itCannotHoldJobs(using(() => open(bare.url))));
});

describe('a database that has jobs of its own', () =>
  itCannotHoldJobs(using(() => openPg(twin.url))));

describe('MariaDB', () => itCannotHoldJobs(using(() => openTypeOrm(MARIADB_URL))));
