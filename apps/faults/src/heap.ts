import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Async, AsyncModule, Retryable, TaskExecutor } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';

const CONCURRENCY = 100;

const request = new AsyncLocalStorage<{ id: number }>();

@Injectable()
class Work {
  /** Takes one turn of the event loop. One in a hundred fails twice and is reported. */
  @Async({ timeout: '1m' })
  @Retryable({ maxAttempts: 2, backoff: 0 })
  async run(): Promise<void> {
    await nextTurn();
    if (request.getStore()!.id % 100 === 0) throw new Error('As planned.');
  }
}

@Module({
  imports: [
    AsyncModule.forRoot({
      executors: { default: { concurrency: CONCURRENCY, queueCapacity: 1_000 } },
      onUncaughtError: () => {},
    }),
    ContextPropagationModule.forRoot({ propagators: [request] }),
  ],
  providers: [Work],
})
class HeapModule {}

export interface HeapTrial {
  readonly completed: number;
  readonly rejected: number;
  /** Bytes, from the end of the first tenth of the calls to the greatest of the later tenths. */
  readonly growth: number;
}

function liveHeap(): number {
  globalThis.gc!();
  return process.memoryUsage().heapUsed;
}

/** @param load calls for each turn of the event loop, as a multiple of the pool's workers */
export async function measureHeap(calls: number, load: number): Promise<HeapTrial> {
  const app = await NestFactory.createApplicationContext(HeapModule, { logger: false });
  const work = app.get(Work);
  const samples: number[] = [];
  for (let id = 1; id <= calls; id++) {
    request.run({ id }, () => void work.run());
    if (id % (CONCURRENCY * load) === 0) await nextTurn();
    if (id % (calls / 10) === 0) samples.push(liveHeap());
  }
  await app.close();
  const { completed, rejected } = app.get(TaskExecutor).stats();
  return { completed, rejected, growth: Math.max(...samples) - samples[0]! };
}
