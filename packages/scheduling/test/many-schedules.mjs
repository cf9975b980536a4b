// Prints how much memory 5,000 cron schedules take, in MB. It needs --expose-gc.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { Scheduler, SchedulingModule } from 'nestjs-async/scheduling';

class App {}
Module({ imports: [AsyncModule.forRoot(), SchedulingModule.forRoot()] })(App);
const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });

function megabytes() {
  globalThis.gc();
  const { heapUsed, rss } = process.memoryUsage();
  return { heap: heapUsed / 1e6, rss: rss / 1e6 };
}

const before = megabytes();
for (let i = 0; i < 5_000; i++) {
  const cron = `${i % 60} ${Math.floor(i / 60) % 60} ${Math.floor(i / 3_600)} 1 1 *`;
  app.get(Scheduler).add(`report ${i}`, { cron, zone: 'Asia/Seoul' }, () => {});
}
const after = megabytes();
console.log(JSON.stringify({ heap: after.heap - before.heap, rss: after.rss - before.rss }));
await app.close();
