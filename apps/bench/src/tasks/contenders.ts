import { AsyncLocalStorage } from 'node:async_hooks';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import fastq from 'fastq';
import { Async, AsyncModule } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';
import pLimit from 'p-limit';
import PQueue from 'p-queue';

const CONCURRENCY = 16;

export const requestId = new AsyncLocalStorage<number>();

/** Queues a task that answers with its caller's request id. */
export type Call = () => Promise<number | undefined>;

const read: Call = () => Promise.resolve(requestId.getStore());

@Injectable()
class Reader {
  @Async()
  read(): Promise<number | undefined> {
    return read();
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
    return () => reader.read();
  },
  fastq(): Call {
    const queue = fastq.promise((id: number) => requestId.run(id, read), CONCURRENCY);
    return () => queue.push(requestId.getStore()!);
  },
  // It starts each task from a promise made at the call, which carries the context by itself.
  'p-limit'(): Call {
    const limit = pLimit(CONCURRENCY);
    return () => limit(read);
  },
  'p-queue'(): Call {
    const queue = new PQueue({ concurrency: CONCURRENCY });
    return () => {
      const id = requestId.getStore()!;
      return queue.add(() => requestId.run(id, read));
    };
  },
};

export type Contender = keyof typeof contenders;
