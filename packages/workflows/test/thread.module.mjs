// An application, and also the entry of the thread in its pool.
import 'reflect-metadata';
import { isMainThread } from 'node:worker_threads';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Async, AsyncModule, currentTask, Retryable } from 'nestjs-async';
import { DurableJobs, DurableModule, resultOf } from 'nestjs-async/durable';
import { threadPool } from 'nestjs-async/threads';
import { Step, Workflow } from 'nestjs-async/workflows';

const decorate = (decorators, { prototype }, key) =>
  Reflect.decorate(decorators, prototype, key, Object.getOwnPropertyDescriptor(prototype, key));

class BadInput extends Error {}
class TooLarge extends BadInput {}

class Reports {
  async render(isLarge) {
    const { attempt, id } = currentTask();
    if (isLarge) throw new TooLarge();
    if (attempt === 1) throw new Error('Try again.');
    return { isMainThread, attempt, step: id.split(':')[1] };
  }
}
decorate(
  [Step(), Async('cpu'), Retryable({ backoff: 0, noRetryFor: [BadInput] })],
  Reports,
  'render',
);

class Monthly {
  constructor(reports) {
    this.reports = reports;
  }
  async run() {
    const isTooLarge = await this.reports.render(true).catch((error) => error instanceof TooLarge);
    return { isTooLarge, ...(await this.reports.render(false)) };
  }
}
decorate([Workflow()], Monthly, 'run');
Reflect.defineMetadata('design:paramtypes', [Reports], Monthly);

export default class ReportsModule {}
Reflect.decorate([Module({ providers: [Reports], exports: [Reports] })], ReportsModule);

if (isMainThread) {
  class App {}
  const cpu = threadPool({ entry: new URL(import.meta.url), threads: 1 });
  const durable = DurableModule.forRoot({ database: process.env.DATABASE_URL });
  const imports = [AsyncModule.forRoot({ executors: { cpu } }), durable, ReportsModule];
  Reflect.decorate([Module({ imports, providers: [Monthly] })], App);
  const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
  const result = await resultOf(app.get(Monthly).run());
  const jobs = app.get(DurableJobs);
  const steps = await jobs.steps((await jobs.list()).items[0].id);
  app.get(Reports).render = async () => ({ isFake: true });
  const { isFake } = await resultOf(app.get(Monthly).run());
  console.log(
    JSON.stringify({ ...result, isFake, attempts: steps.map(({ attempts }) => attempts) }),
  );
  await app.close();
}
