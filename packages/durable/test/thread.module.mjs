// An application, and also the entry of the thread in its pool.
import 'reflect-metadata';
import { isMainThread } from 'node:worker_threads';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Async, AsyncModule } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { threadPool } from 'nestjs-async/threads';

const decorate = (decorator, { prototype }, key) =>
  Reflect.decorate([decorator], prototype, key, Object.getOwnPropertyDescriptor(prototype, key));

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

export default class ReportsModule {}
const durable = DurableModule.forRoot({ database: process.env.DATABASE_URL });
Reflect.decorate([Module({ imports: [durable], providers: [Mailer, Reports] })], ReportsModule);

if (isMainThread) {
  class App {}
  const cpu = threadPool({ entry: new URL(import.meta.url), threads: 1 });
  const imports = [AsyncModule.forRoot({ executors: { cpu } }), ReportsModule];
  Reflect.decorate([Module({ imports })], App);
  const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
  await app.get(Reports).render();
  await app.get(DurableJobs).runDue();
  await app.close();
}
