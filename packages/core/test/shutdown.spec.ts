import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Global, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Async, AsyncModule, currentTask, TaskAbandonedError, TaskExecutor } from 'nestjs-async';
import { Retryable } from 'nestjs-async';
import { AsyncRuntime } from 'nestjs-async/extension';
import { nextTurn, sleep } from 'nestjs-async/internal';
import { boot, compile, latch, until } from '@nestjs-async/test-support';

const useFakeClock = () => jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick'] });
afterEach(() => void jest.useRealTimers());

async function turns() {
  for (let turn = 0; turn < 20; turn++) await nextTurn();
}

/** Moves the fake clock, once shutdown has had the turns to start waiting. */
async function pass(millis: number) {
  await turns();
  jest.advanceTimersByTime(millis);
  await turns();
}

describe('app.close()', () => {
  it.each([
    ['first', false],
    ['last', false],
    ['first', true],
    ['last', true],
  ])('drains follow-ups too when imported %s (global database: %s)', async (place, isGlobal) => {
    const log: string[] = [];
    @Injectable()
    class Work {
      constructor(private readonly executor: TaskExecutor) {}
      @Async('single')
      async run() {
        await nextTurn();
        void this.executor.submit(() => log.push('follow-up'));
      }
    }
    @Module({})
    class Database {
      onModuleDestroy() {
        log.push('closed');
      }
    }
    if (isGlobal) Global()(Database);
    const imports = [AsyncModule.forRoot({ executors: { single: { concurrency: 1 } } }), Database];
    const app = await Test.createTestingModule({
      imports: place === 'first' ? imports : imports.reverse(),
      providers: [Work],
    }).compile();
    await app.init();
    for (let call = 0; call < 3; call++) void app.get(Work).run();
    await app.close();

    expect(log).toEqual(['follow-up', 'follow-up', 'follow-up', 'closed']);
  });

  it.each(['first', 'last'])(
    'has our hooks around those of a global module that is imported %s',
    async (place) => {
      const log: string[] = [];
      @Global()
      @Module({})
      class Consumer {
        constructor(private readonly executor: TaskExecutor) {}
        onModuleInit() {
          log.push('its init');
        }
        onApplicationShutdown() {
          void this.executor.submit(() => turns().then(() => log.push('its last task')));
        }
      }
      const imports = [Consumer, AsyncModule.forRoot()];
      const app = await Test.createTestingModule({
        imports: place === 'first' ? imports : imports.reverse(),
      }).compile();
      app.get(AsyncRuntime).lifecycle.add({
        init: () => void log.push('our init'),
        close: () => void log.push('our close'),
      });
      await app.init();
      await app.close();

      expect(log).toEqual(['our init', 'its init', 'its last task', 'our close']);
    },
  );

  it('aborts and reports each unfinished task, once, when time runs out', async () => {
    const reports: unknown[] = [];
    const { app } = await compile(
      {},
      {
        executors: { default: { concurrency: 1 } },
        shutdownTimeout: 20,
        async onUncaughtError(error, { name }) {
          await nextTurn();
          reports.push([name, error instanceof TaskAbandonedError && error.hadStarted]);
        },
      },
    );
    const executor = app.get(TaskExecutor);
    let signal: AbortSignal | undefined;
    const stuck = () => new Promise(() => (signal = currentTask()!.signal));
    void executor.submit(stuck);
    const awaited = executor.submit(() => {}, { name: 'queued' }).catch((error) => error);
    await nextTurn();
    await app.close();

    expect(signal?.reason).toBeInstanceOf(TaskAbandonedError);
    expect((await awaited).message).toContain('queued had not started when the shutdownTimeout');
    expect(reports.sort()).toEqual([
      ['queued', false],
      ['stuck', true],
    ]);
  });

  it('runs calls from later hooks before it returns, and calls made afterwards', async () => {
    const log: string[] = [];
    @Injectable()
    class Late {
      constructor(private readonly executor: TaskExecutor) {}
      call(name: string) {
        return this.executor.submit(() => nextTurn().then(() => log.push(name)));
      }
      onModuleDestroy() {
        void this.call('destroy');
      }
      onApplicationShutdown() {
        void this.call('shutdown');
      }
    }
    const { app } = await compile({ providers: [Late] });
    await app.close();
    expect(log).toEqual(['destroy', 'shutdown']);

    await app.get(Late).call('afterwards');
    expect(log).toContain('afterwards');
  });

  it.each([
    [0, ['attempt', 'attempt', 'Error', 'closed']],
    ['1h', ['attempt', 'TaskAbandonedError', 'closed']],
  ])('waits for, or reports, a call with only @Retryable (backoff %s)', async (backoff, order) => {
    const log: string[] = [];
    class Client {
      @Retryable({ maxAttempts: 2, backoff })
      async fetch() {
        log.push('attempt');
        for (let turn = 0; turn < 10; turn++) await nextTurn();
        throw new Error();
      }
      onModuleDestroy() {
        log.push('closed');
      }
    }
    const onUncaughtError = (error: Error) => log.push(error.name);
    const options = { onUncaughtError, shutdownTimeout: backoff ? '1s' : '1m' };
    const { app } = await compile({ providers: [Client] }, options);
    void app.get(Client).fetch();
    await app.close();

    expect(log).toEqual(order);
  });

  it('grants its grace once, however many phases there are', async () => {
    const { app, runtime } = await compile({}, { shutdownTimeout: 100 });
    runtime.pending.begin('stuck');
    jest.useFakeTimers({ now: 0 });
    let closedAt: number | undefined;
    void app.close().then(() => (closedAt = Date.now()));
    while (closedAt === undefined) await jest.advanceTimersByTimeAsync(50);
    jest.useRealTimers();

    expect(closedAt).toBeLessThan(2_000);
  });

  it('does not wait for a source that never goes idle, but does for follow-ups', async () => {
    const log: string[] = [];
    const consumer = { onApplicationShutdown: () => clearInterval(feed) };
    const database = { onModuleDestroy: () => log.push('closed') };
    const providers = [consumer, database].map((useValue) => ({ provide: Symbol(), useValue }));
    const { app, uncaught } = await boot({ providers }, { shutdownTimeout: '1h' });
    const executor = app.get(TaskExecutor);
    const feed = setInterval(() => void executor.submit(() => sleep(50)), 10);
    const chain = (depth: number) =>
      void executor.submit(async () => {
        await sleep(20);
        if (depth < 10) chain(depth + 1);
        else log.push('last child');
      });
    chain(1);
    await app.close();

    expect([log, uncaught]).toEqual([['last child', 'closed'], []]);
  });

  it("waits for a caller's next call, and for a task that onUncaughtError submits", async () => {
    const log: string[] = [];
    const database = { provide: 'db', useValue: { onModuleDestroy: () => log.push('closed') } };
    const step = (name: string) =>
      app.get(TaskExecutor).submit(() => turns().then(() => log.push(name)));
    const onUncaughtError = () => turns().then(() => void step('alerted'));
    const { app } = await boot({ providers: [database] }, { onUncaughtError });
    void step('first').then(async () => {
      await step('second');
      void app.get(TaskExecutor).submit(() => Promise.reject(new Error()));
    });
    await app.close();

    expect(log.slice(0, 4)).toEqual(['first', 'second', 'alerted', 'closed']);
  });

  it("spends none of its timeout on the application's hooks", async () => {
    let isDone = false;
    class Grace {
      beforeApplicationShutdown() {
        jest.advanceTimersByTime(20_000);
        // Longer than the second that a phase gets even when the timeout is used up.
        void app.get(TaskExecutor).submit(() => pass(5_000).then(() => (isDone = true)));
      }
    }
    const { app, uncaught } = await compile({ providers: [Grace] }, { shutdownTimeout: '10s' });
    useFakeClock();
    await app.close();

    expect([isDone, uncaught]).toEqual([true, []]);
  });

  it('keeps time for later phases when a task has used up the timeout', async () => {
    let isDone = false;
    class Late {
      onApplicationShutdown() {
        void app.get(TaskExecutor).submit(() => pass(900).then(() => (isDone = true)));
      }
    }
    const { app, uncaught } = await compile({ providers: [Late] }, { shutdownTimeout: '10s' });
    useFakeClock();
    const stuck = () => pass(10_000).then(() => latch().opened);
    void app.get(TaskExecutor).submit(stuck, { name: 'stuck' });
    await app.close();

    expect([isDone, uncaught.map(({ task }) => task.name)]).toEqual([true, ['stuck']]);
  });

  it('lets a participant report its own work when time runs out', async () => {
    const { app, runtime } = await compile({}, { shutdownTimeout: 20 });
    const end = runtime.pending.begin('unstored');
    const abandon = jest.fn(end);
    runtime.lifecycle.add({ abandon });
    await app.close();

    expect(abandon.mock.calls).toEqual([['the shutdownTimeout of 20 ms ran out']]);
  });

  it('leaves no listener on the process', async () => {
    const count = () => ['SIGTERM', 'SIGINT', 'exit'].map((it) => process.listenerCount(it));
    await until(() => process.listenerCount('SIGTERM') === 0);
    const before = count();
    const { app } = await compile();
    await app.init();
    expect(count()).not.toEqual(before);

    await app.close();
    expect(count()).toEqual(before);
  });
});
