// An application in a process of its own, which the test steers by messages and may kill.
import 'reflect-metadata';
import { writeSync } from 'node:fs';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule, currentTask } from 'nestjs-async';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import pg from 'pg';

const { database, holds = false, workers = true } = JSON.parse(process.argv[2]);

// Synchronous, so that a line is out before a kill.
const say = (line) => writeSync(1, `${JSON.stringify(line)}\n`);
const die = () => process.kill(process.pid, 'SIGKILL');

class Work {
  async run(order) {
    const { id, attempt, signal } = currentTask();
    say({ order, id, attempt });
    if (order === 'poison') die();
    if (holds) await new Promise((end) => signal.addEventListener('abort', end));
    else await new Promise((end) => setTimeout(end, 20));
  }
}
const descriptor = Object.getOwnPropertyDescriptor(Work.prototype, 'run');
Reflect.decorate([Durable('work')], Work.prototype, 'run', descriptor);

class App {}
const imports = [
  AsyncModule.forRoot({ shutdownTimeout: '1s', onUncaughtError: () => {} }),
  DurableModule.forRoot({ database, workers, queues: { work: { concurrency: 4 } } }),
];
Reflect.decorate([Module({ imports, providers: [Work] })], App);
const app = await NestFactory.createApplicationContext(App, { logger: false });

process.on('message', async ({ commitAndDie }) => {
  const client = new pg.Client(database);
  await client.connect();
  const begin = async (run) => {
    await client.query('BEGIN');
    await run(client);
    await client.query('COMMIT');
    die();
  };
  await trackTransaction(begin, () => void app.get(Work).run(commitAndDie));
});
say({ isReady: true });
