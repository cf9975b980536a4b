import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { BatchJob, BatchModule, bulkWriter, chunkStep } from 'nestjs-async/batch';
import { JobLauncher, keysetReader, type Queryable, type Step } from 'nestjs-async/batch';
import pg from 'pg';
import { millisOf } from '../harness.js';

// The same work, three ways: read orders by id, take a fee, and insert a settlement for each.

const CHUNK_SIZE = 1000;

interface Order {
  id: string;
  customer: string;
  cents: number;
}

interface Settlement {
  order_id: string;
  customer: string;
  net_cents: number;
}

function settle({ id, customer, cents }: Order): Settlement {
  return { order_id: id, customer, net_cents: cents - Math.round(cents * 0.029) };
}

async function readPage(sql: Queryable, after: string): Promise<Order[]> {
  const text = `SELECT id, customer, cents FROM orders WHERE id > $1 ORDER BY id LIMIT ${CHUNK_SIZE}`;
  return (await sql.query<Order>(text, [after])).rows;
}

async function insert(settlements: Settlement[], sql: Queryable): Promise<void> {
  await sql.query(
    'INSERT INTO settlements SELECT * FROM unnest($1::bigint[], $2::text[], $3::int[])',
    [
      settlements.map((each) => each.order_id),
      settlements.map((each) => each.customer),
      settlements.map((each) => each.net_cents),
    ],
  );
}

async function handWrittenLoop(client: pg.Client): Promise<void> {
  for (let after = '0'; ;) {
    const orders = await readPage(client, after);
    if (orders.length === 0) return;
    after = orders.at(-1)!.id;
    await client.query('BEGIN');
    await insert(orders.map(settle), client);
    await client.query('UPDATE checkpoint SET position = $1', [after]);
    await client.query('COMMIT');
  }
}

@BatchJob('shipped')
class ShippedParts {
  steps(): Step[] {
    return [
      chunkStep({
        name: 'settle',
        chunkSize: CHUNK_SIZE,
        reader: keysetReader<Order>({ table: 'orders', key: 'id' }),
        processor: settle,
        writer: bulkWriter<Settlement>({
          table: 'settlements',
          columns: ['order_id', 'customer', 'net_cents'],
        }),
      }),
    ];
  }
}

@BatchJob('own')
class OwnParts {
  steps(): Step[] {
    return [
      chunkStep<Order, Settlement, string>({
        name: 'settle',
        chunkSize: CHUNK_SIZE,
        reader: {
          async *read(after = '0', { database }) {
            for (let page; (page = await readPage(database, after)).length > 0;) {
              yield* page;
              after = page.at(-1)!.id;
            }
          },
          positionOf: (order) => order.id,
          readAhead: true,
        },
        processor: settle,
        writer: insert,
      }),
    ];
  }
}

@Module({ providers: [ShippedParts, OwnParts] })
class SettlementModule {}

async function timeJob(database: string, job: string): Promise<number> {
  const imports = [AsyncModule.forRoot(), BatchModule.forRoot({ database })];
  const app = await NestFactory.createApplicationContext(
    { module: SettlementModule, imports },
    { logger: ['error'] },
  );
  const millis = await millisOf(() => app.get(JobLauncher).run(job, { at: Date.now() }));
  await app.close();
  return millis;
}

export type Contender = 'loop' | 'shipped' | 'own';

/** Settles every order once, and checks that it has. */
export async function rowsPerSecond(url: string, contender: Contender): Promise<number> {
  const client = new pg.Client(url);
  await client.connect();
  try {
    await client.query('TRUNCATE settlements');
    const millis = await (contender === 'loop'
      ? millisOf(() => handWrittenLoop(client))
      : timeJob(url, contender));
    const { rows } = await client.query<{ orders: number; settled: number }>(
      'SELECT (SELECT count(*) FROM orders)::int AS orders, count(*)::int AS settled FROM settlements',
    );
    const { orders, settled } = rows[0]!;
    if (settled !== orders) throw new Error(`${contender} settled ${settled} of ${orders} orders.`);
    return (orders * 1000) / millis;
  } finally {
    await client.end();
  }
}

export async function seed(url: string, orders: number): Promise<void> {
  const client = new pg.Client(url);
  await client.connect();
  await client.query(`
    CREATE TABLE orders AS SELECT id, 'customer-' || id % 9973 AS customer, (id % 50000)::int AS cents
      FROM generate_series(1, ${orders}::bigint) id;
    ALTER TABLE orders ADD PRIMARY KEY (id);
    CREATE TABLE settlements (order_id bigint PRIMARY KEY, customer text, net_cents int);
    CREATE TABLE checkpoint AS SELECT 0::bigint AS position`);
  await client.query('VACUUM ANALYZE orders').finally(() => client.end());
}
