// The part of the contract that durable jobs and batch rely on, through their public APIs.
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { createPool, type Pool } from 'mysql2/promise';
import {
  BatchJob,
  BatchModule,
  bulkWriter,
  chunkStep,
  JobLauncher,
  keysetReader,
} from 'nestjs-async/batch';
import { Durable, DurableModule, mysqlOutbox } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import {
  currentTransaction,
  trackTransaction,
  TransactionalEventListener,
  withinTransaction,
} from 'nestjs-async/transactions';
import postgres from 'postgres';
import { closeAfterTest } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { MARIADB_ORMS, POSTGRES_ORMS, type OrmEntry } from '@nestjs-async/test-support/orms';
import * as orms from '@nestjs-async/test-support/orms';
import {
  boom,
  bootShop,
  bootWithEvents,
  ignore,
  insertOrder,
  savedOrders,
} from '@nestjs-async/test-support/shop';
import { provide } from './contract-suite.js';
import { prepareDeadlock } from './deadlock.js';

const postgresUrl = usePostgres();
const mariaDbUrl = useMariaDb();

@Injectable()
class Payments {
  readonly charged: number[] = [];

  @TransactionalEventListener('order.placed')
  @Durable()
  async charge(id: number): Promise<void> {
    this.charged.push(id);
  }
}

async function openTracked({ open, isPool }: OrmEntry, url: string) {
  const orm = closeAfterTest(await open(url));
  await orm.query('DELETE FROM orders');
  await provide(orm.client);
  const transaction = (work: (tx: unknown) => Promise<unknown>) =>
    isPool ? trackTransaction(orm.begin, work) : orm.begin(work);
  return { orm, transaction };
}

async function checkJobs(entry: OrmEntry, url: string, outboxPool?: Pool) {
  const { orm, transaction } = await openTracked(entry, url);
  const outbox = outboxPool && mysqlOutbox(outboxPool);
  const imports = [DurableModule.forRoot({ database: postgresUrl(), outbox, workers: false })];
  const { app, events, uncaught } = await bootWithEvents({ imports, providers: [Payments] });
  const payments = app.get(Payments);
  const fail = () => Promise.reject(boom);

  await transaction(async (tx) => {
    await payments.charge(1);
    events.emit('order.placed', 2);
    await trackTransaction(orm.savepoint(tx), () => payments.charge(-1).then(fail)).catch(ignore);
  });
  await expect(transaction(() => payments.charge(-2).then(fail))).rejects.toBe(boom);
  const swallowing = transaction(async (tx) => {
    await payments.charge(-3);
    const query = (text: string) => orm.query(text, tx);
    if (outbox) await (await prepareDeadlock(url))(query);
    else await query('SELECT 1 / 0').catch(ignore);
  });
  await expect(swallowing).rejects.toThrow(
    /cannot commit|already ended|finished with state: rollback/,
  );
  if (orm.beginManually) {
    for (const id of [3, -4]) {
      const tx = await orm.beginManually();
      await withinTransaction(tx.handle, () => payments.charge(id));
      await (id > 0 ? tx.commit() : tx.rollback());
    }
  }
  if (entry.hasHooks) {
    await orm.saveEntity!({ id: 4, code: 4 }, () => payments.charge(4));
    // On PostgreSQL, the repeated code fails the COMMIT.
    const saving = orm.saveEntity!({ id: 5, code: 4 }, async () => {
      await payments.charge(-5);
      if (outbox) currentTransaction()!.beforeCommit(fail);
    });
    await expect(saving).rejects.toBeDefined();
  }

  await runDurableJobs(app);
  const expected = [1, 2, ...(entry.isManual ? [3] : []), ...(entry.hasHooks ? [4] : [])];
  expect(payments.charged.sort()).toEqual(expected);
  expect(uncaught).toEqual([]);
}

describe.each(POSTGRES_ORMS)('$name on PostgreSQL', (entry) => {
  it('stores a job exactly if the transaction commits', () => checkJobs(entry, postgresUrl()));

  it('commits a batch chunk together with its events', async () => {
    const { orm } = await openTracked(entry, postgresUrl());
    await orm.query('CREATE TABLE IF NOT EXISTS input AS SELECT generate_series(1, 6) AS id');
    const write = bulkWriter<number>({ table: 'orders', columns: { id: (id) => id } });
    @BatchJob('import')
    class Import {
      steps() {
        const writer = async (ids: number[], tx: unknown) => {
          await write(ids);
          await orm.query(insertOrder(ids[0]! * 10), tx);
          ids.forEach(announce);
          if (ids.includes(5)) throw boom;
        };
        const reader = keysetReader<{ id: number }>({ table: 'input', key: 'id' });
        return [
          chunkStep({ name: 'copy', chunkSize: 2, reader, processor: ({ id }) => id, writer }),
        ];
      }
    }
    const imports = [BatchModule.forRoot({ database: postgresUrl(), transaction: orm.begin })];
    const { app, announce, witness } = await bootShop({ imports, providers: [Import] });

    const result = await app.get(JobLauncher).run('import', { orm: entry.name });
    expect(result).toMatchObject({ status: 'failed', steps: [{ written: 4 }] });
    expect(await savedOrders(orm)).toEqual([1, 2, 3, 4, 10, 30]);
    expect(witness.idsAt('after-commit')).toEqual([1, 2, 3, 4]);
    expect(witness.idsAt('after-rollback')).toEqual([5, 6]);
  });

  it('tells the offset at which it writes dates', async () => {
    const { transaction } = await openTracked(entry, postgresUrl());
    const inDhaka = Object.assign(new Date(), { getTimezoneOffset: () => -360 });
    const isLocal = /^(pg|TypeORM.*|Kysely( 0.29)?|Knex)$/.test(entry.name);
    const offset = await transaction(async () => currentTransaction()!.utcOffset(inDhaka));
    expect(offset).toBe(isLocal ? 360 : 0);
  });
});

it.each<OrmEntry>([
  {
    name: 'Sequelize with prependSearchPath',
    open: (url) => orms.openSequelize(url, { dialectOptions: { prependSearchPath: true } }),
    isManual: true,
  },
  {
    name: 'Sequelize with defaults for queries',
    open: (url) => orms.openSequelize(url, { query: { raw: true }, minifyAliases: true }),
    isManual: true,
  },
  {
    name: 'postgres.js in camel case',
    open: (url) => orms.openPostgresJs(url, { transform: postgres.camel }),
  },
])('$name stores a job exactly if the transaction commits', (entry) =>
  checkJobs(entry, postgresUrl()),
);

describe('MariaDB', () => {
  let pool: Pool;
  beforeAll(() => void (pool = createPool(mariaDbUrl())));
  afterAll(() => pool.end());

  it.each(MARIADB_ORMS)('$name stores a job exactly if the transaction commits', (entry) =>
    checkJobs(entry, mariaDbUrl(), pool),
  );

  describe.each([
    ['rowsAsArray', true],
    ['nestTables', true],
    ['nestTables', '_'],
    ['namedPlaceholders', true],
    ['queryFormat', (text: string) => text],
    ['typeCast', () => 'changed'],
  ])('a pool with %s: %s', (option, value) => {
    const entries = MARIADB_ORMS.filter(({ name }) => /^(mysql2|Drizzle|Knex|Kysely)$/.test(name));
    // Kysely has no way past `queryFormat`, for its own statements either.
    it.each(entries.filter(({ name }) => name !== 'Kysely' || option !== 'queryFormat'))(
      '$name stores a job exactly if the transaction commits',
      (entry) =>
        checkJobs(
          { ...entry, open: (url) => entry.open(url, { [option]: value }) },
          mariaDbUrl(),
          pool,
        ),
    );
  });
});
