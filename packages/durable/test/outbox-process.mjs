// Places one order through an outbox, and is killed at the moment that the test names.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import mysql from 'mysql2/promise';
import { AsyncModule } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import {
  Durable,
  DurableJobs,
  DurableModule,
  mysqlOutbox,
  postgresOutbox,
} from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import pg from 'pg';

const { url, store, diesAfter, cancels } = JSON.parse(process.argv[2]);
const die = () => process.kill(process.pid, 'SIGKILL');

const isMysql = url.startsWith('mysql');
const pool = isMysql ? mysql.createPool(url) : new pg.Pool({ connectionString: url });
const real = isMysql ? mysqlOutbox(pool) : postgresOutbox(pool);
const outbox = {
  ...real,
  async open(schema) {
    const table = await real.open(schema);
    const take = table.take.bind(table);
    table.take = (limit, deliver) => take(limit, (...given) => deliver(...given).then(die));
    return table;
  },
};

class Mail {
  async send() {}
}
const descriptor = Object.getOwnPropertyDescriptor(Mail.prototype, 'send');
Reflect.decorate([Durable('mail')], Mail.prototype, 'send', descriptor);

class App {}
const engine = store.database ? store : { engine: bullmqEngine(store) };
const imports = [
  AsyncModule.forRoot(),
  DurableModule.forRoot({ ...engine, outbox, workers: false }),
];
Reflect.decorate([Module({ imports, providers: [Mail] })], App);
const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });

const connection = await (isMysql ? pool.getConnection() : pool.connect());
const begin = async (run) => {
  await connection.query('BEGIN');
  await run(connection);
  await connection.query('COMMIT');
  if (diesAfter === 'commit') die();
};
await trackTransaction(begin, () => {
  if (cancels) void app.get(DurableJobs).cancel(cancels);
  void app.get(Mail).send('receipt');
});
