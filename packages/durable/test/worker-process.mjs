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

const given = JSON.parse(process.argv[2]);
const { database, prefix, lease, holds = false, workers = true, isNextRelease } = given;

// Synchronous, so that a line is out before a kill.
const say = (line) => writeSync(1, `${JSON.stringify(line)}\n`);
const die = () => process.kill(process.pid, 'SIGKILL');

/** Longer than the silence after which a killed worker is evicted, and than the tests' lease. */
const BLOCK_MILLIS = 7_000;

let [running, finish] = [0, undefined];
const finished = new Promise((resolve) => (finish = resolve));

async function work(order) {
  const { id, attempt, signal, executor } = currentTask();
  say({ order, id, attempt, executor, beside: running++, at: Date.now() });
  if (order === 'poison') die();
  if (order === 'blocking')
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, BLOCK_MILLIS);
  if (holds) await (order === 'stubborn' ? finished : once(signal, 'abort'));
  else await new Promise((end) => setTimeout(end, order === 'long' ? 5_000 : 20));
  running--;
}

// The next release has renamed the method, moved it to another queue and given it a limit.
const [key, queue, options] = isNextRelease
  ? ['perform', 'moved', { formerNames: ['Work.run'], concurrencyLimit: { max: 1 } }]
  : ['run', 'work', {}];
class Work {
  [key](order) {
    return work(order);
  }
}
const descriptor = Object.getOwnPropertyDescriptor(Work.prototype, key);
Reflect.decorate([Durable(queue, options)], Work.prototype, key, descriptor);

const store = prefix
  ? { engine: (await import('nestjs-async/bullmq')).bullmqEngine({ connection: database, prefix }) }
  : { database };
class App {}
const imports = [
  AsyncModule.forRoot({
    shutdownTimeout: '1s',
    onUncaughtError: (_, { args }) => say({ reported: args }),
  }),
  DurableModule.forRoot({ ...store, workers, lease, queues: { [queue]: { concurrency: 4 } } }),
];
Reflect.decorate([Module({ imports, providers: [Work] })], App);
const app = await NestFactory.createApplicationContext(App, { logger: false });

process.on('message', async (message) => {
  if (message === 'close') return app.close().then(() => say({ isClosed: true }));
  if (message === 'finish') return finish();
  if (message === 'disconnect') return process.disconnect();
  const { commitAndDie, callAndExit, callAndStop } = message;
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
