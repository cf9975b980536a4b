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
import { percentile, target, withScratchDatabase } from '../harness.js';

const WARM_UPS = 1_500;
const PAIRS = 500;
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

interface Cost {
  /** Of the whole transaction, as its caller sees it. */
  readonly elapsed: number;
  /** Of this process alone, where our share is at its largest. */
  readonly cpu: number;
}

async function microsOf({ transaction }: Orm): Promise<Cost> {
  const [usage, start] = [process.cpuUsage(), performance.now()];
  await transaction(() => {});
  const elapsed = (performance.now() - start) * 1_000;
  const { user, system } = process.cpuUsage(usage);
  return { elapsed, cpu: user + system };
}

async function measure(name: string, untracked: Orm, provider: Orm): Promise<void> {
  @Module({
    imports: [AsyncModule.forRoot(), TransactionTrackingModule],
    providers: [{ provide: 'orm', useValue: provider.instance }],
  })
  class BenchModule {}
  const app = await NestFactory.createApplicationContext(BenchModule, { logger: ['error'] });
  if (!(await provider.transaction(currentTransaction))) throw new Error(`${name} is not tracked.`);

  // The difference is small, so the two take turns after each transaction and not after a round.
  const costs = new Map<Orm, Cost[]>([
    [untracked, []],
    [provider, []],
  ]);
  for (let pair = -WARM_UPS; pair < PAIRS; pair++) {
    for (const orm of pair % 2 ? [untracked, provider] : [provider, untracked]) {
      const cost = await microsOf(orm);
      if (pair >= 0) costs.get(orm)!.push(cost);
    }
  }
  console.log(`\n${name}: a transaction with one INSERT (median of ${PAIRS})`);
  for (const kind of ['elapsed', 'cpu'] as const) {
    const [before, after] = [...costs.values()].map((all) =>
      percentile(
        all.map((cost) => cost[kind]),
        50,
      ),
    ) as [number, number];
    const label = `${kind}, ${Math.round(after)} µs as a provider to ${Math.round(before)} µs untracked`;
    target(label, after / before, { atMost: 1.05 });
  }
  await app.close();
}

await withScratchDatabase(async (url) => {
  const client = new pg.Client(url);
  await client.connect();
  await client.query('CREATE TABLE orders (id serial PRIMARY KEY)').finally(() => client.end());
  for (const [name, open] of Object.entries(OPENERS)) {
    const [untracked, provider] = [await open(url), await open(url)];
    await measure(name, untracked, provider).finally(() =>
      Promise.all([untracked.close(), provider.close()]),
    );
  }
});
