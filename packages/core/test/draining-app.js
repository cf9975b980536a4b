// Submits 25 tasks that wait until shutdown has begun. The argument says how the process is wired.
import { setTimeout } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule, TaskExecutor } from 'nestjs-async';
import { AsyncRuntime } from 'nestjs-async/extension';

const mode = process.argv[2];

class App {}
Module({
  imports: [
    AsyncModule.forRoot({
      executors: { default: { concurrency: 5, allowCoreTimeout: true, timeout: '1h' } },
      onUncaughtError: () => console.log('reported'),
    }),
  ],
})(App);

const app = await NestFactory.createApplicationContext(App, { logger: false });
if (mode === 'hooks') app.enableShutdownHooks();
if (mode === 'own-handler') process.once('SIGTERM', () => app.close().then(() => process.exit(7)));
// proper-lockfile is one of the many packages that install signal-exit's listeners.
if (mode === 'signal-exit') await import('proper-lockfile');
if (mode === 'last-listener') {
  process.on('SIGTERM', function endIfLast() {
    if (process.listenerCount('SIGTERM') > 1) return;
    process.off('SIGTERM', endIfLast).kill(process.pid, 'SIGTERM');
  });
}
if (mode === 'raises-again') process.once('SIGTERM', () => process.kill(process.pid, 'SIGTERM'));
if (mode === 'impatient') {
  const pressAgain = () => lifecycle.isShuttingDown && process.kill(process.pid, 'SIGINT');
  setInterval(pressAgain, 100);
}
if (mode === 'exit-after-close') await app.close();

const executor = app.get(TaskExecutor);
const { lifecycle } = app.get(AsyncRuntime);
for (let task = 0; task < 25; task++) {
  void executor.submit(async () => {
    while (mode !== 'idle' && !lifecycle.isShuttingDown) await setTimeout(5);
    if (mode === 'impatient') await new Promise(() => {});
    console.log('done');
  });
}
if (mode === 'idle') void executor.submit(() => Promise.reject(new Error('unseen')));
if (mode.startsWith('exit')) process.exit();
console.log('ready');
