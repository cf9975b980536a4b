import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Durable, postgresOutbox } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import { createDatabase, MARIADB_URL } from '@nestjs-async/test-support';
import { starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { describeControlsInTransactions } from '@nestjs-async/test-support/durable-behaviour/transactions';
import { openPg, openTypeOrm, PGLITE_ORMS, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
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

describe('with the jobs in its database', () => {
  const given = using(() => openTypeOrm(home.url));
  let tests = 0;
  beforeEach(() => void tests++);
  const start = starterFor(() => ({ database: home.url, schema: `controls_${tests}` }));
  describeControlsInTransactions(start, () => given().orm);
});

describe('with an outbox on the one connection of PGlite', () => {
  const pglite = new PGlite();
  const given = using(() => PGLITE_ORMS[0].open(pglite));
  afterAll(() => pglite.close());
  let tests = 0;
  beforeEach(() => void tests++);
  const outbox = postgresOutbox(pglite);
  const start = starterFor(() => ({ database: home.url, schema: `outbox_${tests}`, outbox }));
  describeControlsInTransactions(start, () => given().orm, { hasPGliteOutbox: true });
});

describe('calls that are not awaited', () => {
  const given = using(() => openPg(home.url));

  @Injectable()
  class Mailer {
    @Durable()
    async send(): Promise<void> {}
  }

  it('cost their transaction one statement together', async () => {
    const { app, jobs } = await bootDurable(
      { database: home.url, workers: false },
      { providers: [Mailer] },
    );
    const texts = [];
    const sql = (client) => ({
      query: (text, values) => (texts.push(text), client.query(text, values)),
    });
    const sendFive = () => Array.from({ length: 5 }, () => void app.get(Mailer).send());
    await trackTransaction(given().orm.begin, sendFive, { sql });
    expect(texts).toHaveLength(1);
    expect(await jobs.runDue()).toBe(5);
  });
});

describe('a database that has jobs of its own', () =>
  itCannotHoldJobs(using(() => openPg(twin.url))));

describe('MariaDB', () => itCannotHoldJobs(using(() => openTypeOrm(MARIADB_URL))));
