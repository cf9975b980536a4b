// An application, and also the entry of the thread in its pool.
import 'reflect-metadata';
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread } from 'node:worker_threads';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Async, AsyncModule, currentTask, proxyOf, Recover, Retryable } from 'nestjs-async';
import { currentJob, Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { threadPool } from 'nestjs-async/threads';

const decorate = (decorator, { prototype }, key) =>
  Reflect.decorate([decorator], prototype, key, Object.getOwnPropertyDescriptor(prototype, key));

const tenants = new AsyncLocalStorage();

class Mailer {
  async send(report) {
    console.log(JSON.stringify({ report, isMainThread }));
  }
}
decorate(Durable(), Mailer, 'send');

class Reports {
  constructor(mailer) {
    this.mailer = mailer;
  }
  async render() {
    await this.mailer.send(isMainThread ? 'from the main thread' : 'from a pool thread');
  }
}
decorate(Async('cpu'), Reports, 'render');
Reflect.defineMetadata('design:paramtypes', [Mailer], Reports);

class Exports {
  async run(what) {
    const { attempt } = currentTask();
    if (what === 'endless') for (;;) currentJob().setProgress('busy');
    if (what === 'failing') throw new RangeError(`attempt ${attempt}`);
    if (what === 'calling') return (await enqueued(proxyOf(this).run('plain'))).id;
    for (let page = 1; page <= 10_000; page++) currentJob().setProgress({ page });
    return what === 'unsendable' ? () => {} : { isMainThread, id: currentJob().id };
  }
  async recover(error) {
    return { isMainThread, recovered: error.message };
  }
}
for (const decorator of [
  Durable('exports'),
  Async('cpu'),
  Retryable({ maxAttempts: 2, backoff: 0 }),
]) {
  decorate(decorator, Exports, 'run');
}
decorate(Recover(RangeError), Exports, 'recover');

/** Gives the record of each job, after the endless one has been cancelled. */
async function runExports(app) {
  const jobs = app.get(DurableJobs);
  const ids = {};
  for (const what of ['endless', 'plain', 'failing', 'unsendable', 'calling']) {
    ids[what] = (await tenants.run('acme', () => enqueued(app.get(Exports).run(what)))).id;
  }
  while ((await jobs.get(ids.endless)).progress !== 'busy') await sleep(20);
  await jobs.cancel(ids.endless);
  const records = {};
  for (const [what, id] of Object.entries(ids)) records[what] = await jobs.finished(id);
  return { ...records, called: await jobs.finished(records.calling.result) };
}

export default class ReportsModule {}
const durable = DurableModule.forRoot({
  database: process.env.DATABASE_URL,
  tenant: () => tenants.getStore(),
});
Reflect.decorate(
  [Module({ imports: [durable], providers: [Mailer, Reports, Exports] })],
  ReportsModule,
);

if (isMainThread) {
  class App {}
  const cpu = threadPool({ entry: new URL(import.meta.url), threads: 1 });
  const reported = [];
  const onUncaughtError = ({ name }) => void reported.push(name);
  const imports = [AsyncModule.forRoot({ executors: { cpu }, onUncaughtError }), ReportsModule];
  Reflect.decorate([Module({ imports })], App);
  const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
  if (process.argv[2] === 'exports') {
    console.log(JSON.stringify({ ...(await runExports(app)), reported }));
  } else {
    await app.get(Reports).render();
    await app.get(DurableJobs).runDue();
  }
  await app.close();
}
