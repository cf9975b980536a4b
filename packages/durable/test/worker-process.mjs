// An application in a process of its own, which the test steers by messages and may kill.
import 'reflect-metadata';
import { once } from 'node:events';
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

// After blocking, a job outlasts the time that its first run gets once the claim is lost.
const MILLIS = { long: 5_000, blocking: 2_000 };

class Work {
  async run(order) {
    const { id, attempt, signal } = currentTask();
    say({ order, id, attempt });
    if (order === 'poison') die();
    if (order === 'blocking') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 16_000);
    if (holds) await once(signal, 'abort');
    else await new Promise((end) => setTimeout(end, MILLIS[order] ?? 20));
  }
}
const descriptor = Object.getOwnPropertyDescriptor(Work.prototype, 'run');
Reflect.decorate([Durable('work')], Work.prototype, 'run', descriptor);

class App {}
const imports = [
  AsyncModule.forRoot({
    shutdownTimeout: '1s',
    onUncaughtError: (_, { args }) => say({ reported: args }),
  }),
  DurableModule.forRoot({ database, workers, queues: { work: { concurrency: 4 } } }),
];
Reflect.decorate([Module({ imports, providers: [Work] })], App);
const app = await NestFactory.createApplicationContext(App, { logger: false });

process.on('message', async ({ commitAndDie, callAndExit, callAndStop }) => {
  for (let order = 0; order < (callAndExit ?? callAndStop); order++) void app.get(Work).run(order);
  if (callAndExit) process.exit();
  if (callAndStop) return process.kill(process.pid, 'SIGTERM');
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
