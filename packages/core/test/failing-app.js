// An application whose tasks end badly, in the way that the argument names.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule, TaskExecutor } from 'nestjs-async';

const scenario = process.argv[2];
let reported = 0;
const count = async () => ++reported === 100_000 && console.error(`${reported} reported`);

class AppModule {}
const root = AsyncModule.forRoot({
  shutdownTimeout: 0,
  onUncaughtError: scenario === 'backlog with a handler' ? count : undefined,
});
Module({ imports: [root] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
const executor = app.get(TaskExecutor);

if (scenario === 'late failure') {
  void Promise.resolve(executor.submit(() => Promise.reject(new Error('not lost'))));
} else if (scenario === 'early failure') {
  void Promise.resolve(executor.submit(() => {}, { signal: AbortSignal.abort('not lost') }));
} else {
  const send = () => new Promise((resolve) => setTimeout(resolve, 60_000));
  for (let call = 0; call < 100_000; call++) void executor.submit(send);
  if (scenario === 'backlog at exit') process.exit(0);
  process.kill(process.pid, 'SIGTERM');
}
