// An application that is also the entry of its own thread pool.
import 'reflect-metadata';
import { isMainThread } from 'node:worker_threads';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Async, AsyncModule, currentTask, TaskEvents } from 'nestjs-async';
import { Scheduled, SchedulingModule } from 'nestjs-async/scheduling';
import { threadPool } from 'nestjs-async/threads';

let runs = 0;

class Jobs {
  async crunch() {
    const hasTick = currentTask().scheduledFor instanceof Date;
    // A schedule that had started in this thread would have run again by now.
    runs++;
    await new Promise((end) => setTimeout(end, 100));
    console.log(JSON.stringify({ isMainThread, hasTick, runs }));
  }
}
Reflect.decorate(
  [Scheduled({ initialDelay: 0 }), Async('cpu')],
  Jobs.prototype,
  'crunch',
  Object.getOwnPropertyDescriptor(Jobs.prototype, 'crunch'),
);

export default class App {}
Module({
  imports: [
    AsyncModule.forRoot({ executors: { cpu: threadPool({ entry: import.meta.url, threads: 1 }) } }),
    SchedulingModule.forRoot(),
  ],
  providers: [Jobs],
})(App);

if (isMainThread) {
  const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
  app.get(TaskEvents).observe({
    onEvent: ({ type }) => ['completed', 'failed'].includes(type) && app.close(),
  });
}
