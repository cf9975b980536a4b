import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { stat } from 'node:fs/promises';
import { inspect } from 'node:util';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger, Optional } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { accepted, Async, AsyncModule, currentTask, getExecutorToken } from 'nestjs-async';
import { InjectExecutor, TaskEvents, TaskExecutor } from 'nestjs-async';
import { TaskRejectedError, TaskTimeoutError } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { boot, closeAfterTest, latch } from '@nestjs-async/test-support';
import { bootPool } from './held-tasks.js';

const SMALL = { corePoolSize: 2, maxPoolSize: 3, queueCapacity: 1 };
const SINGLE = { concurrency: 1, queueCapacity: 1 };

afterEach(() => {
  jest.useRealTimers();
  jest.restoreAllMocks();
});

describe('injection', () => {
  it('gives named executors from forRootAsync, with numbers that arrive as text', async () => {
    @Injectable()
    class User {
      @InjectExecutor() readonly byProperty!: TaskExecutor;
      constructor(
        @InjectExecutor('mail') readonly mail: TaskExecutor,
        readonly byClass: TaskExecutor,
        @Optional() @InjectExecutor('absent') readonly absent?: TaskExecutor,
      ) {}
    }
    const executors = { mail: { concurrency: ' 16 ' }, ['not injected']: {} };
    const app = await Test.createTestingModule({
      imports: [AsyncModule.forRootAsync({ useFactory: async () => ({ executors }) })],
      providers: [User],
    }).compile();
    const user = closeAfterTest(app).get(User);

    expect(user.mail.limits).toEqual({ corePoolSize: 16, maxPoolSize: 16, queueCapacity: 100_000 });
    expect(user.byClass.limits.maxPoolSize).toBe(32);
    expect(user.byProperty).toBe(user.byClass);
    expect(user.absent).toBeUndefined();
    expect(app.get(getExecutorToken('not injected')).name).toBe('not injected');
  });
});

describe('admission', () => {
  it('fills the core, then the queue, before it grows', async () => {
    const pool = await bootPool({ corePoolSize: 3, maxPoolSize: 30, queueCapacity: 90 });
    pool.submitMany(50);

    expect(pool.executor.stats()).toMatchObject({ poolSize: 3, active: 3, queued: 47 });
    await pool.finishAll();
    expect(pool.executor.stats()).toEqual({
      ...{ poolSize: 3, active: 0, queued: 0 },
      ...{ completed: 50, failed: 0, rejected: 0 },
    });
  });

  it('rejects six of ten calls on 2/3/1, and the new worker overtakes the queue', async () => {
    const pool = await bootPool(SMALL);
    const outcomes = Promise.allSettled(pool.submitMany(10));
    await pool.finishAll();

    expect(pool.started).toEqual([1, 2, 4, 3]);
    expect((await outcomes).filter((it) => it.status === 'rejected')).toHaveLength(6);
    expect(pool.executor.stats().rejected).toBe(6);
  });

  it('names its workers, and shows a task without its arguments', async () => {
    class Service {
      @Async('notify')
      async send(_secret: string) {
        return currentTask()!;
      }
    }
    const { app } = await boot({ providers: [Service] }, { executors: { notify: {} } });
    const tasks = await Promise.all([1, 2, 3].map(() => app.get(Service).send('hunter2')));

    expect(tasks.map(({ worker }) => worker)).toEqual(['notify-1', 'notify-2', 'notify-3']);
    expect(tasks[0]).toMatchObject({ name: 'Service.send', executor: 'notify', attempt: 1 });
    expect(inspect(tasks) + JSON.stringify(tasks)).not.toContain('hunter2');
    expect(currentTask()).toBeUndefined();
  });

  it.each([
    [false, 2],
    ['true', 0],
  ])('retires idle workers with allowCoreTimeout %s', async (allowCoreTimeout, remaining) => {
    const pool = await bootPool({ ...SMALL, keepAlive: '30 s', allowCoreTimeout });
    jest.useFakeTimers();
    pool.submitMany(4);
    await pool.finishAll();

    jest.advanceTimersByTime(29_999);
    expect(pool.executor.stats().poolSize).toBe(3);
    jest.advanceTimersByTime(1);
    expect(pool.executor.stats().poolSize).toBe(remaining);
  });

  it('goes on counting right after some of its idle workers have retired', async () => {
    const pool = await bootPool({ concurrency: Infinity, keepAlive: 10 });
    jest.useFakeTimers();
    pool.submitMany(5);
    await pool.quiet();
    await pool.finish(1);
    jest.advanceTimersByTime(5);
    await pool.finishAll();
    jest.advanceTimersByTime(5);
    expect(pool.executor.stats()).toMatchObject({ poolSize: 4, active: 0 });

    pool.submitMany(6);
    expect(pool.executor.stats()).toMatchObject({ poolSize: 6, active: 6 });
    await pool.finishAll();
  });

  it('reuses workers when the concurrency is Infinity', async () => {
    const { executor } = await bootPool({ concurrency: Infinity });
    for (let call = 0; call < 5; call++) await executor.submit(() => {});

    expect(executor.stats().poolSize).toBe(1);
  });
});

describe('rejection policies', () => {
  it("'abort' rejects the call and accepted(), and reports nothing that was seen", async () => {
    const pool = await bootPool(SINGLE);
    await Promise.all(pool.submitMany(2).map(accepted));

    await expect(pool.submit(3)).rejects.toBeInstanceOf(TaskRejectedError);
    await expect(accepted(pool.submit(4))).rejects.toThrow("Executor 'pool' rejected task 4");
    void accepted(pool.submit(5));
    void pool.submit(6);
    await pool.finishAll();
    expect(pool.uncaught.map(({ task }) => task.name).sort()).toEqual(['task 5', 'task 6']);
  });

  it("'caller-runs' runs at once, outside the pool and the caller's context", async () => {
    const pool = await bootPool({ ...SINGLE, rejectionPolicy: 'CALLER_RUNS' as never });
    const storage = new AsyncLocalStorage();
    const end = latch();
    const seen: unknown[] = [];
    pool.submitMany(2);
    const call = storage.run('transaction', () =>
      pool.executor.submit(async () => {
        seen.push(currentTask()?.worker, storage.getStore());
        await end.opened;
        throw new Error('late');
      }),
    );
    expect(seen).toEqual(['caller', undefined]);

    const admission = accepted(call).then(() => seen.push('accepted'));
    await pool.quiet();
    expect(seen).not.toContain('accepted');
    end.open();
    await admission;
    await pool.finishAll();
    expect(pool.uncaught).toMatchObject([{ error: { message: 'late' } }]);
  });

  it.each([0, 1])("'wait' admits in order with a queue of %i", async (queueCapacity) => {
    const pool = await bootPool({ concurrency: 1, queueCapacity, rejectionPolicy: 'wait' });
    let admitted = 0;
    for (const call of pool.submitMany(4)) void accepted(call).then(() => admitted++);
    await pool.quiet();
    expect(admitted).toBe(1 + queueCapacity);

    await pool.finish(1);
    expect([admitted, pool.running.size]).toEqual([2 + queueCapacity, 1]);
    await pool.finishAll();
    expect(pool.started).toEqual([1, 2, 3, 4]);
  });

  it.each([
    ['discard', 3],
    ['discard-oldest', 2],
  ] as const)("'%s' counts, logs and rejects task %i", async (rejectionPolicy, dropped) => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const pool = await bootPool({ ...SINGLE, rejectionPolicy });
    const calls = pool.submitMany(3);

    await Promise.all(calls.map(accepted));
    await expect(calls[dropped - 1]).rejects.toBeInstanceOf(TaskRejectedError);
    await pool.finishAll();
    expect(pool.started).toEqual([1, 5 - dropped]);
    expect(pool.executor.stats().rejected).toBe(1);
    expect(warn).toHaveBeenCalledWith(expect.stringContaining(`task ${dropped}`));
  });

  it('lets a function decide from the task and the stats', async () => {
    const rejectionPolicy = jest.fn(({ name }, _stats) => {
      if (name === 'task 5') throw new RangeError('mine');
      return { 'task 3': 'wait', 'task 6': 'nonsense' }[name];
    });
    const pool = await bootPool({ ...SINGLE, rejectionPolicy });
    const outcomes = Promise.allSettled(pool.submitMany(6));
    await pool.finishAll();

    expect((await outcomes).slice(2)).toMatchObject([
      { value: 3 },
      { reason: expect.any(TaskRejectedError) },
      { reason: expect.any(RangeError) },
      { reason: { message: expect.stringContaining("one of 'abort'") } },
    ]);
    expect(rejectionPolicy.mock.calls[0]![1]).toMatchObject({ active: 1, queued: 1 });
  });

  it('lets accepted() wait for a promise that no executor is behind', async () => {
    await expect(accepted(Promise.resolve(1))).resolves.toBeUndefined();
    await expect(accepted(Promise.reject(new Error('mock')))).rejects.toThrow('mock');
  });
});

describe('timeout and cancellation', () => {
  it('rejects the call and aborts the signal, but keeps the worker until the task ends', async () => {
    const pool = await bootPool({ concurrency: 1, timeout: '30d' });
    jest.useFakeTimers();
    const [first] = pool.submitMany(2);
    const outcome = first!.catch((error) => error);
    await pool.quiet();
    const [task] = pool.runtime.executors.find('pool')!.activeTasks();

    await jest.advanceTimersByTimeAsync(30 * 86_400_000 - 1);
    expect(task!.signal.aborted).toBe(false);
    await jest.advanceTimersByTimeAsync(1);
    expect(await outcome).toBeInstanceOf(TaskTimeoutError);
    expect(task!.signal.reason).toBe(await outcome);
    expect(pool.started).toEqual([1]);

    await pool.finishAll();
    expect(pool.executor.stats()).toMatchObject({ completed: 1, failed: 1 });
  });

  it("prefers the method's timeout", async () => {
    class Slow {
      @Async({ timeout: 1 })
      work() {
        return new Promise((_, reject) => (currentTask()!.signal.onabort = reject));
      }
    }
    const executors = { default: { timeout: '1h' } };
    const { app } = await boot({ providers: [Slow] }, { executors });

    await expect(app.get(Slow).work()).rejects.toThrow('Slow.work timed out after 1 ms');
  });

  it('cancels many tasks through one listener on their signal', async () => {
    const { executor } = await bootPool({ concurrency: 1 });
    const controller = new AbortController();
    const { signal } = controller;
    const calls = Array.from({ length: 50 }, () => executor.submit(() => {}, { signal }));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);

    controller.abort();
    await Promise.allSettled(calls);
    expect(executor.stats()).toMatchObject({ failed: 50, active: 0 });
    expect(getEventListeners(signal, 'abort')).toEqual([]);
  });

  it('drops a queued task whose signal aborts', async () => {
    const pool = await bootPool(SINGLE);
    const controller = new AbortController();
    const work = jest.fn();
    void pool.submit(1);
    const call = pool.executor.submit(work, { signal: controller.signal });
    controller.abort('enough');

    await expect(call).rejects.toBe('enough');
    await expect(pool.executor.submit(work, { signal: controller.signal })).rejects.toBe('enough');
    await pool.finishAll();
    expect(work).not.toHaveBeenCalled();
  });
});

describe('the start of a task', () => {
  it('is on a later turn, also when a worker comes free in the same turn', async () => {
    const pool = await bootPool({ concurrency: 1 });
    void pool.submit(1);
    await pool.quiet();
    void pool.submit(2);
    pool.running.get(1)!();
    for (let microtask = 0; microtask < 50; microtask++) await null;

    expect(pool.started).toEqual([1]);
    await pool.finishAll();
    expect(pool.started).toEqual([1, 2]);
  });

  it("is in a clean context, with nothing left by the worker's last task", async () => {
    const { executor } = await bootPool({ concurrency: 1 });
    const storage = new AsyncLocalStorage();
    const readAndPollute = () => {
      const found = storage.getStore();
      storage.enterWith('left behind');
      return found;
    };
    const calls = Array.from({ length: 100 }, (_, request) =>
      storage.run(request, () => executor.submit(readAndPollute)),
    );

    expect(new Set(await Promise.all(calls))).toEqual(new Set([undefined]));
  });

  it('leaves room for I/O in a backlog of 100,000', async () => {
    const { executor } = await bootPool({ concurrency: 16 });
    for (let call = 0; call < 100_000; call++) void executor.submit(() => {});
    await nextTurn();
    await stat('.');

    expect(executor.stats().queued).toBeGreaterThan(0);
    await executor.idle();
    expect(executor.stats().completed).toBe(100_000);
  });
});

describe('stats', () => {
  it.each([
    ['wait', { active: 2, queued: 998 }],
    ['caller-runs', { active: 990, queued: 10 }],
  ])("count every running and waiting task under '%s'", async (rejectionPolicy, expected) => {
    const { executor } = await bootPool({ concurrency: 2, queueCapacity: 10, rejectionPolicy });
    const proceed = latch();
    for (let call = 0; call < 1_000; call++) void executor.submit(() => proceed.opened);

    expect(executor.stats()).toMatchObject(expected);
    proceed.open();
    await executor.idle();
  });
});

describe("a companion's executor", () => {
  it('grows at once, and shrinks as its tasks end', async () => {
    const pool = await bootPool({ concurrency: 1 });
    pool.submitMany(6);
    pool.runtime.executors.resize('pool', 3);
    await pool.quiet();
    expect(pool.started).toEqual([1, 2, 3]);

    pool.runtime.executors.resize('pool', 2);
    await pool.finish(1);
    expect(pool.started).toEqual([1, 2, 3]);
    await pool.finish(2);
    expect(pool.started).toEqual([1, 2, 3, 4]);
    await pool.finishAll();
    pool.runtime.executors.resize('pool', 1);
    expect([pool.executor.stats().poolSize, pool.executor.limits.maxPoolSize]).toEqual([1, 1]);
  });

  it("tells whether a task's signal was read", async () => {
    const { runtime } = await boot();
    const tasks = [() => currentTask(), () => currentTask()!.signal].map((work) =>
      runtime.tasks.start<unknown>(work, { executor: 'default', name: 'work' }),
    );
    await runtime.idle();

    expect(tasks.map((task) => task.isSignalRead)).toEqual([false, true]);
  });

  it('rejects work that it cannot run, and never throws', async () => {
    const backend = () => ({ invoke: async () => {} });
    const { runtime } = await boot({}, { executors: { threads: { backend } } });
    const [unknown, unfit] = ['absent', 'threads'].map((executor) =>
      runtime.tasks.start(() => {}, { executor, name: 'work' }),
    );

    await expect(unknown.result).rejects.toThrow("'absent', which does not exist");
    await expect(unfit.result).rejects.toThrow('a function cannot be sent');
    await Promise.all([unknown.ended, unfit.ended]);
    expect(() => runtime.executors.requireEventLoop('threads', 'Job.run')).toThrow('threadPool()');
  });
});

describe('task events', () => {
  it('tell the story of each task, and survive an observer that throws', async () => {
    const pool = await bootPool({ concurrency: 1, queueCapacity: 0 });
    const story: string[] = [];
    const events = pool.app.get(TaskEvents);
    const leave = events.observe({
      onEvent() {
        throw new Error('broken observer');
      },
    });
    const subscription = events.stream.subscribe(({ type }) => story.push(type));
    pool.submitMany(2);
    await pool.finishAll();
    await pool.executor.submit(() => Promise.reject(new Error('no'))).catch(() => {});
    subscription.unsubscribe();
    leave();

    expect(story).toEqual([
      ...['submitted', 'submitted', 'rejected', 'started', 'uncaught', 'completed'],
      ...['submitted', 'started', 'failed'],
    ]);
    expect(events.isObserved).toBe(false);
  });

  it('fold the log of an observer that always throws', async () => {
    const pool = await bootPool({ concurrency: 1, queueCapacity: 100 });
    const error = jest.fn();
    pool.app.useLogger({ log() {}, warn() {}, error });
    pool.app.get(TaskEvents).observe({ onEvent: () => JSON.parse('broken') });
    pool.submitMany(100);
    expect(error).toHaveBeenCalledTimes(3);
    await pool.finishAll();
  });
});
