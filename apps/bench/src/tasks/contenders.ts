import { AsyncLocalStorage } from 'node:async_hooks';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import fastq from 'fastq';
import { Async, AsyncModule } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';
import pLimit from 'p-limit';
import PQueue from 'p-queue';
import { tally } from './tally.js';

const CONCURRENCY = 16;

export const requestId = new AsyncLocalStorage<number>();

/** Queues a task that checks its context against the id, and answers with it. */
export type Call = (id: number) => Promise<number>;

const read: Call = (id) => {
  // Nobody may be awaiting the task, so a rejection could go unseen.
  if (requestId.getStore() !== id) {
    console.error("A task saw another's context.");
    process.exit(1);
  }
  tally.count();
  return Promise.resolve(id);
};

@Injectable()
class Reader {
  @Async()
  read(id: number): Promise<number> {
    return read(id);
  }
}

@Module({
  imports: [
    AsyncModule.forRoot({
      executors: { default: { concurrency: CONCURRENCY, queueCapacity: Infinity } },
    }),
    ContextPropagationModule.forRoot({ propagators: [requestId] }),
  ],
  providers: [Reader],
})
class BenchModule {}

export const contenders = {
  async '@Async'(): Promise<Call> {
    const app = await NestFactory.createApplicationContext(BenchModule, { logger: false });
    const reader = app.get(Reader);
    return (id) => reader.read(id);
  },
  fastq(): Call {
    const queue = fastq.promise((id: number) => requestId.run(id, read, id), CONCURRENCY);
    return () => queue.push(requestId.getStore()!);
  },
  // It starts each task from a promise made at the call, which carries the context by itself.
  'p-limit'(): Call {
    const limit = pLimit(CONCURRENCY);
    return (id) => limit(read, id);
  },
  'p-queue'(): Call {
    const queue = new PQueue({ concurrency: CONCURRENCY });
    return (id) => {
      const context = requestId.getStore()!;
      return queue.add(() => requestId.run(context, read, id));
    };
  },
};

export type Contender = keyof typeof contenders;
