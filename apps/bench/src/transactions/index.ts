// What a transaction with no job or event pays for being tracked only because its ORM is a provider.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { drizzle } from 'drizzle-orm/node-postgres';
import knex from 'knex';
import { Kysely, PostgresDialect, sql } from 'kysely';
import { AsyncModule } from 'nestjs-async';
import { currentTransaction, TransactionTrackingModule } from 'nestjs-async/transactions';
import pg from 'pg';
import { Sequelize } from 'sequelize';
import { DataSource } from 'typeorm';
import { compare, target, withScratchDatabase } from '../harness.js';

const TRANSACTIONS = 200;
const ROUNDS = 41;
const INSERT = 'INSERT INTO orders DEFAULT VALUES';

interface Orm {
  readonly instance: object;
  /** One transaction: an INSERT, and then `last`. */
  readonly transaction: <Result>(last: () => Result) => Promise<Result>;
  readonly close: () => Promise<unknown>;
}

const OPENERS: Record<string, (url: string) => Orm | Promise<Orm>> = {
  async TypeORM(url) {
    const source = await new DataSource({ type: 'postgres', url }).initialize();
    return {
      instance: source,
      transaction: (last) => source.transaction((tx) => tx.query(INSERT).then(last)),
      close: () => source.destroy(),
    };
  },
  Drizzle(url) {
    const db = drizzle(url);
    return {
      instance: db,
      transaction: (last) => db.transaction((tx) => tx.execute(INSERT).then(last)),
      close: () => db.$client.end(),
    };
  },
  Kysely(url) {
    const pool = new pg.Pool({ connectionString: url });
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) });
    return {
      instance: db,
      transaction: (last) =>
        db.transaction().execute((trx) => sql.raw(INSERT).execute(trx).then(last)),
      close: () => db.destroy(),
    };
  },
  Knex(url) {
    const db = knex({ client: 'pg', connection: url });
    return {
      instance: db,
      transaction: (last) => db.transaction((trx) => trx.raw(INSERT).then(last)),
      close: () => db.destroy(),
    };
  },
  Sequelize(url) {
    const db = new Sequelize(url, { logging: false });
    return {
      instance: db,
      transaction: (last) =>
        db.transaction((transaction) => db.query(INSERT, { transaction }).then(last)),
      close: () => db.close(),
    };
  },
};

/** CPU time leaves out the wait for the database, so it shows our share at its largest. */
async function cpuMicrosOf({ transaction }: Orm): Promise<number> {
  const start = process.cpuUsage();
  for (let done = 0; done < TRANSACTIONS; done++) await transaction(() => {});
  const { user, system } = process.cpuUsage(start);
  return (user + system) / TRANSACTIONS;
}

async function measure(name: string, untracked: Orm, provider: Orm): Promise<void> {
  @Module({
    imports: [AsyncModule.forRoot(), TransactionTrackingModule],
    providers: [{ provide: 'orm', useValue: provider.instance }],
  })
  class BenchModule {}
  const app = await NestFactory.createApplicationContext(BenchModule, { logger: ['error'] });
  if (!(await provider.transaction(currentTransaction))) throw new Error(`${name} is not tracked.`);

  const micros = await compare({
    title: `${name}: a transaction with one INSERT`,
    unit: 'µs of CPU',
    contenders: { untracked: () => cpuMicrosOf(untracked), provider: () => cpuMicrosOf(provider) },
    rounds: ROUNDS,
    warmUps: 15,
  });
  target('a provider to the untracked ORM', micros.provider / micros.untracked, { atMost: 1.05 });
  await app.close();
}

await withScratchDatabase(async (url) => {
  const client = new pg.Client(url);
  await client.connect();
  await client
    .query('CREATE UNLOGGED TABLE orders (id serial PRIMARY KEY)')
    .finally(() => client.end());
  for (const [name, open] of Object.entries(OPENERS)) {
    const [untracked, provider] = [await open(url), await open(url)];
    await measure(name, untracked, provider).finally(() =>
      Promise.all([untracked.close(), provider.close()]),
    );
  }
});
