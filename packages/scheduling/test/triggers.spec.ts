import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger, Scope } from '@nestjs/common';
import { Async, currentTask, Retryable, TaskAbandonedError, TaskTimeoutError } from 'nestjs-async';
import { proxyOf } from 'nestjs-async';
import { annotate } from 'nestjs-async/extension';
import { Scheduled, type ScheduledOptions } from 'nestjs-async/scheduling';
import { latch, until } from '@nestjs-async/test-support';
import { advance, elapsed, START, useFakeClock } from './fake-clock.js';
import { bootScheduling, wait } from './support.js';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

/** Boots one job, named 'job'. `ticks` has the instants that its runs stood for. */
async function bootJob(options: ScheduledOptions, body: () => unknown = () => {}, core = {}) {
  const ticks: number[] = [];
  @Injectable()
  class Jobs {
    @Scheduled({ name: 'job', ...options })
    async run() {
      ticks.push(currentTask()!.scheduledFor!.getTime() - START);
      await body();
    }
  }
  const booted = await bootScheduling({ providers: [Jobs] }, {}, { shutdownTimeout: 50, ...core });
  return { ticks, ...booted };
}

describe('on a fake clock', () => {
  useFakeClock();

  it('runs cron in its zone', async () => {
    const { ticks } = await bootJob({ cron: '0 0 3 * * *', zone: 'Asia/Seoul' });
    await advance(2 * DAY);
    expect(ticks).toEqual([18 * HOUR, 42 * HOUR]);
  });

  it('counts fixedDelay from the end of a run, failed or not', async () => {
    const { ticks, uncaught } = await bootJob({ fixedDelay: '1s' }, async () => {
      await wait(300);
      if (ticks.length === 2) throw new Error('down');
    });
    await advance(3_500);
    expect(ticks.map((tick) => Math.round(tick / 10) * 10)).toEqual([0, 1_300, 2_600]);
    expect(uncaught).toMatchObject([{ error: { message: 'down' }, task: { name: 'job' } }]);
  });

  it('drains the run at shutdown, and starts no other', async () => {
    const gate = latch();
    const options = { fixedRate: 5, overlap: true };
    const booted = await bootJob(options, () => gate.opened, { shutdownTimeout: '30s' });
    const { app, runtime, events, scheduler } = booted;
    const count = (type: string) => events.filter((event) => event.type === type).length;
    await advance(1);
    expect(count('started')).toBe(1);
    const closed = app.close();
    await until(() => runtime.lifecycle.isShuttingDown);
    const submitted = count('submitted');
    await expect(scheduler.runNow('job')).rejects.toThrow(/shutting down/);
    await advance(50);
    gate.open();
    await Promise.all([closed, advance(50)]);
    expect([count('submitted'), count('completed')]).toEqual([submitted, submitted]);
  });

  it("tells the interceptor of a stored method its own tick, and no other's", async () => {
    const STORED = { name: '@Stored', intercepts: true, storesCalls: true };
    const Stored: MethodDecorator = (...args) => annotate(STORED, undefined, ...args);
    @Injectable()
    class Jobs {
      @Scheduled({ cron: '0 0 3 * * *', zone: 'UTC', overlap: true })
      @Stored
      settle() {}

      @Scheduled({ cron: '0 0 4 * * *', zone: 'UTC' })
      callIt() {
        return proxyOf(this).settle();
      }
    }
    const { runtime } = await bootScheduling({ providers: [Jobs] });
    const told: unknown[] = [];
    runtime.dispatcher.intercept(STORED, async (_method, _instance, _args, details) =>
      told.push(details),
    );
    await advance(5 * HOUR);

    expect(told).toEqual([{ scheduledFor: new Date(START + 3 * HOUR) }, undefined]);
  });

  it('keeps fixedRate on a grid from the first start', async () => {
    const { ticks } = await bootJob({ fixedRate: '1s', initialDelay: 250 }, () => wait(300));
    await advance(3_700);
    expect(ticks).toEqual([250, 1_250, 2_250, 3_250]);
  });

  it('runs initialDelay alone once', async () => {
    const { ticks, scheduler } = await bootJob({ initialDelay: '5s' });
    await advance(DAY);
    expect(ticks).toEqual([5_000]);
    expect(scheduler.get('job')).toMatchObject({ state: 'finished', nextRun: undefined });
  });

  it('waits out a 30-day interval', async () => {
    const { ticks } = await bootJob({ fixedRate: '30d' });
    await advance(61 * DAY);
    expect(ticks).toEqual([0, 30 * DAY, 60 * DAY]);
  });

  it('makes a job of each decorator on a method', async () => {
    const names: string[] = [];
    @Injectable()
    class Jobs {
      @Scheduled({ initialDelay: 10 })
      @Scheduled({ initialDelay: 20 })
      run() {
        names.push(currentTask()!.name);
      }
    }
    await bootScheduling({ providers: [Jobs] });
    await advance(100);
    expect(names).toEqual(['Jobs.run', 'Jobs.run#2']);
  });

  it('does not overlap an @Async job, and delays no other', async () => {
    const gate = latch();
    const seen = { slow: [] as string[], quick: 0 };
    @Injectable()
    class Jobs {
      @Scheduled({ cron: '* * * * * *' })
      @Async('reports')
      async slow() {
        seen.slow.push(currentTask()!.executor);
        await gate.opened;
      }
      @Scheduled({ cron: '* * * * * *' })
      quick() {
        seen.quick++;
      }
    }
    const executors = { reports: { concurrency: 4 } };
    const { scheduler } = await bootScheduling({ providers: [Jobs] }, {}, { executors });
    await advance(5_500);
    expect(seen).toEqual({ slow: ['reports'], quick: 5 });
    expect(scheduler.get('Jobs.slow')).toMatchObject({ running: true, missed: 4 });
    gate.open();
    await advance(1_000);
    expect(seen.slow).toHaveLength(2);
  });

  it('overlaps when asked to', async () => {
    const { ticks } = await bootJob({ fixedRate: 100, overlap: true }, () => wait(250));
    await advance(350);
    expect(ticks).toEqual([0, 100, 200, 300]);
  });

  it('reports a timeout at once, and starts no run until the body has ended', async () => {
    const { ticks, uncaught } = await bootJob({ fixedRate: 100, timeout: 50 }, () => wait(250));
    await advance(90);
    expect(uncaught).toMatchObject([{ error: expect.any(TaskTimeoutError) }]);
    await advance(230);
    expect(ticks).toEqual([0, 300]);
  });

  it.each([{ cron: '* * * * * *' }, { fixedRate: '1s', initialDelay: '1s' }])(
    'counts and logs the ticks of a stall, and runs only the latest: %j',
    async (trigger) => {
      const warn = jest.spyOn(Logger.prototype, 'warn');
      const { ticks, events, scheduler } = await bootJob(trigger);
      await advance(1_500);
      jest.setSystemTime(Date.now() + 10_000);
      await advance(2_000);
      expect(ticks).toEqual([1_000, 12_000, 13_000]);
      expect(scheduler.get('job').missed).toBe(10);
      expect(events).toContainEqual({ type: 'schedule.missed', job: 'job', count: 10 });
      expect(warn).toHaveBeenCalledWith(expect.stringContaining('job missed 10'));
      warn.mockRestore();
    },
  );

  it.each([{ cron: '* * * * * *' }, { fixedRate: '1s' }, { fixedDelay: '1s' }])(
    'goes on after the clock is set back by an hour: %j',
    async (trigger) => {
      const { ticks } = await bootJob(trigger);
      await advance(1_500);
      ticks.length = 0;
      jest.setSystemTime(Date.now() - HOUR);
      await advance(4_200);
      expect([3, 4]).toContain(ticks.length);
    },
  );

  it.each([
    ['* * * * * *', 3_000, 6_000, [1_000, 2_000, 3_000, 4_000]],
    ['1 0 0 * * *', 2 * HOUR, DAY + 2 * HOUR, [1_000, DAY + 1_000]],
  ])('repeats no tick of %s after a setback of %d ms', async (cron, setback, span, expected) => {
    const { ticks } = await bootJob({ cron, zone: 'UTC' });
    await advance(1_500);
    jest.setSystemTime(Date.now() - setback);
    await advance(span);
    expect(ticks).toEqual(expected);
  });

  it('retries within one run, on the chosen executor', async () => {
    const attempts: unknown[] = [];
    @Injectable()
    class Jobs {
      @Retryable({ maxAttempts: 3, backoff: { delay: 10 } })
      @Scheduled({ initialDelay: 5, executor: 'reports' })
      async run() {
        const { attempt, executor, scheduledFor } = currentTask()!;
        attempts.push([attempt, executor, Number(scheduledFor) - START]);
        if (attempt < 3) throw new Error('again');
      }
    }
    const executors = { reports: { concurrency: 1 } };
    const { uncaught } = await bootScheduling({ providers: [Jobs] }, {}, { executors });
    await advance(1_000);
    expect(attempts).toEqual([1, 2, 3].map((attempt) => [attempt, 'reports', 5]));
    expect(uncaught).toEqual([]);
  });

  it('gives a request-scoped provider a fresh scope for each run', async () => {
    const instances = new Set();
    @Injectable({ scope: Scope.REQUEST })
    class Jobs {
      @Scheduled({ fixedRate: 100 })
      run() {
        instances.add(this);
      }
    }
    await bootScheduling({ providers: [Jobs] });
    await advance(250);
    expect(instances.size).toBe(3);
  });

  it('goes on after a provider could not be built', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class Jobs {
      constructor() {
        throw new Error(`no scope at ${elapsed()}`);
      }
      @Scheduled({ fixedDelay: 100 })
      run() {}
    }
    const { uncaught } = await bootScheduling({ providers: [Jobs] });
    await advance(250);
    expect(uncaught.map(({ task }) => task.name)).toEqual(Array(3).fill('Jobs.run'));
  });
});

describe('on the real clock', () => {
  it('notices a jump of the clock while a long timer is armed', async () => {
    const { ticks, scheduler } = await bootJob({ cron: '@yearly' });
    const due = scheduler.get('job').nextRun!.getTime();
    const now = jest.spyOn(Date, 'now').mockReturnValue(due + 5);
    await until(() => ticks.length > 0).finally(() => now.mockRestore());
    expect(ticks).toEqual([due - START]);
  });

  it('reports an abandoned run once', async () => {
    const aborted = () =>
      new Promise((end) => currentTask()!.signal.addEventListener('abort', end));
    const { app, ticks, uncaught } = await bootJob({ initialDelay: 0 }, aborted);
    await until(() => ticks.length > 0);
    await app.close();
    expect(uncaught).toMatchObject([{ error: expect.any(TaskAbandonedError) }]);
  });

  it("runs a job that a request added outside of that request's context", async () => {
    const request = new AsyncLocalStorage<string>();
    const seen = latch<unknown>();
    const { scheduler } = await bootScheduling();
    request.run('alice', () =>
      scheduler.add('later', { initialDelay: 1 }, () => seen.open(request.getStore())),
    );
    expect(await seen.opened).toBeUndefined();
  });

  it('hands each tick to a decorator that takes over the calls, if it may overlap', async () => {
    const STORED = { name: '@Stored', intercepts: true, storesCalls: true };
    const Stored: MethodDecorator = (...args) => annotate(STORED, undefined, ...args);
    const body = jest.fn();
    @Injectable()
    class Jobs {
      @Scheduled({ cron: '@yearly', overlap: true })
      @Stored
      run() {
        body();
      }
    }
    const { scheduler, runtime } = await bootScheduling({ providers: [Jobs] });
    const stored: string[] = [];
    runtime.dispatcher.intercept(STORED, async (method) => void stored.push(method.name));
    await scheduler.runNow('Jobs.run');
    expect(stored).toEqual(['Jobs.run']);
    expect(body).not.toHaveBeenCalled();

    const jobs = { 'Jobs.run': { overlap: false } };
    await expect(bootScheduling({ providers: [Jobs] }, { jobs })).rejects.toThrow(
      /Jobs.run has @Scheduled and @Stored.*overlap: true/,
    );
  });
});
