// One node of a cluster. It takes its plan as JSON, and tells its parent what happens.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule, currentTask, TaskEvents } from 'nestjs-async';
import * as scheduling from 'nestjs-async/scheduling';

const { url, prefix, lease, skew = 0, jobs, holds } = JSON.parse(process.argv[2]);
const realNow = Date.now;
Date.now = () => realNow() + skew;

async function createStore() {
  if (url.startsWith('postgres')) return scheduling.postgresLockStore(url, { prefix });
  const { Redis } = await import('ioredis');
  return scheduling.redisLockStore(new Redis(url), { prefix });
}

class Jobs {
  async run() {
    const { name, scheduledFor, fencingToken, signal } = currentTask();
    process.send({ type: 'run', job: name, tick: Number(scheduledFor), token: fencingToken });
    if (!holds) return new Promise((end) => setTimeout(end, 5));
    await new Promise((end) => signal.addEventListener('abort', end));
    process.send({ type: 'aborted', reason: signal.reason.name });
  }
}
Reflect.decorate(
  jobs.map((options) => scheduling.Scheduled(options)),
  Jobs.prototype,
  'run',
  Object.getOwnPropertyDescriptor(Jobs.prototype, 'run'),
);

class App {}
Module({
  imports: [
    AsyncModule.forRoot(),
    scheduling.SchedulingModule.forRoot({ lockStore: await createStore(), lease }),
  ],
  providers: [Jobs],
})(App);

process.on('disconnect', () => process.exit());
const app = await NestFactory.createApplicationContext(App, { logger: false, abortOnError: false });
app.get(TaskEvents).observe({
  onEvent: (event) => event.type.startsWith('schedule.') && process.send(event),
});
process.send({ type: 'ready' });
