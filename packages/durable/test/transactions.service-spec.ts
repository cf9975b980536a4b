import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Durable } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import { createDatabase, MARIADB_URL } from '@nestjs-async/test-support';
import { openPg, openTypeOrm, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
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

describe('calls that are not awaited', () => {
  const given = using(() => openPg(home.url));

  @Injectable()
  class Mailer {
    @Durable()
    async send(): Promise<void> {}
  }

  it('write one at a time, and ask once which database it is', async () => {
    const { app, jobs } = await bootDurable(
      { database: home.url, workers: false },
      { providers: [Mailer] },
    );
    const texts = [];
    let running = 0;
    let mostRunning = 0;
    const sql = (client) => ({
      query(text, values) {
        texts.push(text);
        mostRunning = Math.max(mostRunning, ++running);
        return client.query(text, values).finally(() => running--);
      },
    });
    const sendFive = () => Array.from({ length: 5 }, () => void app.get(Mailer).send());
    await trackTransaction(given().orm.begin, sendFive, { sql });
    expect(mostRunning).toBe(1);
    expect(texts.filter((text) => text.includes('pg_class'))).toHaveLength(1);
    expect(await jobs.runDue()).toBe(5);
  });
});

describe('a database that has jobs of its own', () =>
  itCannotHoldJobs(using(() => openPg(twin.url))));

describe('MariaDB', () => itCannotHoldJobs(using(() => openTypeOrm(MARIADB_URL))));
