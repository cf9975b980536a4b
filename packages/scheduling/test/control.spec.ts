import { describe, expect, it, jest } from '@jest/globals';
import { Inject, Injectable, Logger, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Cron, Interval, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { CronTime } from 'cron';
import { Scheduled, Scheduler, SchedulingModule, UnknownJobError } from 'nestjs-async/scheduling';
import type { ScheduledOptions } from 'nestjs-async/scheduling';
import { threadPool } from 'nestjs-async/threads';
import { boot, latch, until } from '@nestjs-async/test-support';
import { advance, elapsed, START, useFakeClock } from './fake-clock.js';
import { bootScheduling } from './support.js';

function providerWith(options: ScheduledOptions) {
  const body = jest.fn<() => unknown>();
  @Injectable()
  class Billing {
    @Scheduled(options)
    settle() {
      return body();
    }
  }
  return { body, providers: [Billing] };
}

describe('wrong wiring', () => {
  it.each<[unknown, RegExp]>([
    [{}, /has no schedule/],
    ['@daily', /takes options/],
    [{ cron: undefined, initialDelay: 5 }, /its cron is undefined/],
    [{ cron: '' }, /six fields/],
    [{ cron: '0 0 25 * * *' }, /not valid/],
    [{ cron: '0 0 0 30 2 *' }, /never comes/],
    [{ cron: '@daily', zone: 'Asia/Soul' }, /zone must be a time zone/],
    [{ cron: '@daily', fixedRate: 5 }, /cron and fixedRate/],
    [{ cron: '@daily', initialDelay: 5 }, /cron and initialDelay/],
    [{ cron: '@daily', catchUp: true }, /catchUp, which needs a store/],
    [{ cron: '@daily', catchUp: true, lock: false }, /Remove lock: false/],
    [{ cron: '@daily', lock: true }, /lock, which needs a store/],
    [{ cron: '@daily', executor: 'nope' }, /executor 'nope'/],
    [{ cron: '@daily', timeZone: 'UTC' }, /no option 'timeZone'/],
    [{ fixedRate: 0 }, /above zero/],
    [{ fixedRate: Infinity }, /at most 100 years/],
    [{ fixedDelay: 'often' }, /fixedDelay must be/],
    [{ fixedDelay: 5, overlap: true }, /Use fixedRate/],
    [{ fixedDelay: 5, zone: 'UTC' }, /cron only/],
  ])('fails the boot and names the method: %j', async (options, message) => {
    const { providers } = providerWith(options as ScheduledOptions);
    const booting = bootScheduling({ providers });
    await expect(booting).rejects.toThrow(message);
    await expect(booting).rejects.toThrow('Billing.settle');
  });

  it('refuses a name twice, naming both methods', async () => {
    @Injectable()
    class Other {
      @Scheduled({ cron: '@daily', name: 'settle' })
      run() {}
    }
    const { providers } = providerWith({ cron: '@daily', name: 'settle' });
    await expect(bootScheduling({ providers: [...providers, Other] })).rejects.toThrow(
      /Billing.settle .* and Other.run .* both/,
    );
  });

  it('refuses the name of a @Cron, naming both methods', async () => {
    @Injectable()
    class Legacy {
      @Cron('0 3 * * *', { name: 'settle' })
      run() {}
    }
    const { providers } = providerWith({ cron: '@daily', name: 'settle' });
    const oddities = [null, 5, Object.create(null)].map((useValue) => ({
      provide: Symbol(),
      useValue,
    }));
    await expect(
      bootScheduling({
        imports: [ScheduleModule.forRoot()],
        providers: [...oddities, ...providers, Legacy],
      }),
    ).rejects.toThrow(/Billing.settle .* same name .* @Cron of Legacy.run/);
  });

  it('refuses a thread pool for a method that its threads would not know', async () => {
    const { providers } = providerWith({ cron: '@daily', executor: 'cpu' });
    const executors = { cpu: threadPool({ entry: 'never-loaded.js' }) };
    await expect(bootScheduling({ providers }, {}, { executors })).rejects.toThrow(
      /Billing.settle .* @Async\('cpu'\)/,
    );
  });

  it('refuses a method that needs arguments', async () => {
    @Injectable()
    class Jobs {
      @Scheduled({ cron: '@daily' })
      run(_day: string) {}
    }
    await expect(bootScheduling({ providers: [Jobs] })).rejects.toThrow(/Jobs.run .* no arguments/);
  });

  it('checks configured values, and the names that they are for', async () => {
    const { providers } = providerWith({ name: 'settle' });
    const bootWith = (jobs: object) => bootScheduling({ providers }, { jobs: jobs as never });
    await expect(bootWith({ settle: { cron: undefined } })).rejects.toThrow(
      /Billing.settle.*cron is undefined/,
    );
    await expect(bootWith({ settle: { cron: 'noon' } })).rejects.toThrow(
      /Billing.settle.*jobs.settle.cron/,
    );
    await expect(bootWith({ settle: { cron: '-' }, setle: {} })).rejects.toThrow(
      /'setle', but no job.*'settle'/,
    );
  });

  it('says which module is missing, or there twice', async () => {
    const { providers } = providerWith({ cron: '@daily' });
    await expect(boot({ providers })).rejects.toThrow('Add SchedulingModule.forRoot()');
    const other = SchedulingModule.forRoot({ zone: 'UTC' });
    await expect(bootScheduling({ imports: [other] })).rejects.toThrow('imported twice');
  });

  it('refuses a dynamic module that is registered twice, whose instances would share a name', async () => {
    @Injectable()
    class Billing {
      constructor(@Inject('region') readonly region: string) {}
      @Scheduled({ cron: '@daily' }) settle() {}
    }
    @Module({})
    class Regional {}
    const imports = ['eu', 'us'].map((useValue) => ({
      module: Regional,
      providers: [Billing, { provide: 'region', useValue }],
    }));
    await expect(bootScheduling({ imports })).rejects.toThrow(/Billing.settle is provided twice/);
  });

  it('refuses to pause a job for the cluster if it has no lock', async () => {
    const { scheduler } = await bootScheduling();
    scheduler.add('settle', { cron: '@daily' }, () => {});
    expect(scheduler.get('settle').canPauseInCluster).toBe(false);
    await expect(scheduler.pauseInCluster('settle')).rejects.toThrow(/no cluster lock.*pause\(\)/);
  });
});

describe('on a fake clock', () => {
  useFakeClock();

  it('takes expression, zone and on/off from configuration', async () => {
    @Injectable()
    class Jobs {
      @Scheduled({ name: 'settle' }) settle() {}
      @Scheduled({ name: 'sweep', fixedDelay: 5, initialDelay: 5 }) sweep() {}
      @Scheduled({ name: 'off', cron: '@daily' }) off() {}
      @Scheduled({ name: 'never', cron: '@daily' }) never() {}
    }
    const configured = SchedulingModule.forRootAsync({
      useFactory: async () => ({
        zone: 'Europe/Berlin',
        jobs: {
          settle: { cron: '0 0 10 * * *', zone: 'asia/seoul' },
          sweep: { cron: '0 4 * * *', zone: undefined },
          off: { enabled: 'false' },
          never: { cron: '-' },
        },
      }),
    });
    const { app, runtime } = await boot({ imports: [configured], providers: [Jobs] });
    expect(runtime.offers.find('scheduler')).toBe(app.get(Scheduler));
    expect(app.get(Scheduler).list()).toMatchObject([
      { name: 'settle', nextRun: new Date('2030-01-01T01:00Z') },
      { name: 'sweep', nextRun: new Date('2030-01-01T03:00Z') },
      { name: 'off', state: 'paused', nextRun: undefined },
      { name: 'never', state: 'disabled', nextRun: undefined },
    ]);
  });

  it.each([
    [{ cron: '* * * * * *' }, [1_000, 2_000]],
    [{ fixedRate: '1s' }, [0, 1_000, 2_000]],
    [{ fixedDelay: '1s' }, [0, 1_000, 2_000]],
    [{ initialDelay: '2s' }, [2_000]],
  ])('has run %j once the clock is advanced to its very tick', async (trigger, expected) => {
    const { body, providers } = providerWith(trigger);
    body.mockImplementation(elapsed);
    await bootScheduling({ providers });
    await jest.advanceTimersByTimeAsync(2_000);
    expect(body.mock.results.map(({ value }) => value)).toEqual(expected);
  });

  it('goes on after a scope that could not be made', async () => {
    let scopes = 0;
    @Injectable({ scope: Scope.REQUEST })
    class Jobs {
      constructor() {
        if (++scopes === 1) throw new Error('no connection');
      }
      @Scheduled({ name: 'job', fixedDelay: '1s' }) run() {}
    }
    const { scheduler, uncaught } = await bootScheduling({ providers: [Jobs] });
    await advance(1_500);
    expect(uncaught).toMatchObject([{ error: { message: 'no connection' } }]);
    expect(scheduler.get('job').lastRun).toMatchObject({ outcome: 'completed' });
  });

  it('runs a provider that two modules list once', async () => {
    const { body, providers } = providerWith({ cron: '* * * * * *' });
    @Module({ providers })
    class Feature {}
    await bootScheduling({ imports: [Feature], providers });
    await advance(1_500);
    expect(body).toHaveBeenCalledTimes(1);
  });

  it.each([
    [{ fixedRate: '1h' }, 'every 1 h'],
    [{ fixedRate: 90_500 }, 'every 1 min 30 s 500 ms'],
    [{ fixedDelay: '2d' }, 'every 2 d after a run ends'],
    [{ initialDelay: 0 }, 'once, after 0 s'],
  ])('describes %j', async (trigger, text) => {
    const { scheduler } = await bootScheduling();
    scheduler.add('job', trigger, () => {});
    expect(scheduler.get('job').trigger).toBe(text);
  });

  it('logs a stall in a few lines, however many schedules it hits', async () => {
    const { scheduler } = await bootScheduling();
    for (let i = 0; i < 200; i++) scheduler.add(`job ${i}`, { cron: '* * * * * *' }, () => {});
    const warn = jest.spyOn(Logger.prototype, 'warn');
    jest.setSystemTime(START + 10_000);
    await advance(1_500);
    const lines = warn.mock.calls.length;
    warn.mockRestore();
    expect(scheduler.list().filter(({ missed }) => missed > 0)).toHaveLength(200);
    expect(lines).toBeGreaterThan(0);
    expect(lines).toBeLessThan(20);
  });

  it('starts the jobs of a lazy module', async () => {
    const { body, providers } = providerWith({ cron: '* * * * * *' });
    @Module({ providers })
    class Lazy {}
    const { app } = await bootScheduling();
    await app.get(LazyModuleLoader).load(() => Lazy);
    await advance(1_500);
    expect(body).toHaveBeenCalledTimes(1);
  });

  it('arms no timer when it is disabled, and still runs a job on request', async () => {
    const { body, providers } = providerWith({ name: 'settle', fixedDelay: 5 });
    const { scheduler } = await bootScheduling({ providers }, { enabled: 'false' });
    scheduler.add('added', { fixedRate: 5 }, body);
    scheduler.pause('settle');
    scheduler.resume('settle');
    expect(jest.getTimerCount()).toBe(0);
    await scheduler.runNow('settle');
    await advance(1_000);
    expect(body).toHaveBeenCalledTimes(1);
    expect(scheduler.get('settle').state).toBe('disabled');
  });

  it('lists the last and the next run', async () => {
    const { body, providers } = providerWith({ name: 'settle', cron: '0 * * * * *', zone: 'UTC' });
    const error = new Error('down');
    body.mockImplementation(() => Promise.reject(error));
    const { scheduler, uncaught } = await bootScheduling({ providers });
    await advance(121_000);
    expect(scheduler.list()).toMatchObject([
      {
        trigger: 'cron 0 * * * * * (UTC)',
        running: false,
        lastRun: { scheduledFor: new Date(START + 120_000), outcome: 'failed', error },
        nextRun: new Date(START + 180_000),
      },
    ]);
    expect(uncaught).toHaveLength(2);
  });

  it.each([
    [{ cron: '* * * * * *' }, 11_000],
    [{ fixedRate: '1s' }, 11_000],
    [{ fixedDelay: '1s' }, 10_500],
  ])('pauses and resumes %j without making up for the pause', async (trigger, next) => {
    const { body, providers } = providerWith({ name: 'settle', ...trigger });
    const { scheduler } = await bootScheduling({ providers });
    await advance(500);
    scheduler.pause('settle');
    body.mockClear();
    await advance(10_000);
    expect(body).not.toHaveBeenCalled();
    scheduler.resume('settle');
    expect(scheduler.get('settle')).toMatchObject({ nextRun: new Date(START + next), missed: 0 });
    await advance(700);
    expect(body).toHaveBeenCalledTimes(1);
  });

  it('adds, reschedules and removes jobs', async () => {
    const { scheduler, app } = await bootScheduling({ imports: [ScheduleModule.forRoot()] });
    const work = jest.fn();
    scheduler.add('tenant', { fixedRate: '1s' }, work);
    expect(() => scheduler.add('tenant', { fixedRate: 5 }, work)).toThrow(/same name/);
    await advance(1_500);
    scheduler.reschedule('tenant', { cron: '0 * * * * *' });
    await advance(60_000);
    scheduler.remove('tenant');
    await advance(600_000);
    expect(work).toHaveBeenCalledTimes(3);
    expect(app.get(SchedulerRegistry).getCronJobs().size).toBe(0);
    expect(() => scheduler.pause('tenant')).toThrow(UnknownJobError);
    await expect(scheduler.runNow('tenant')).rejects.toThrow(UnknownJobError);
  });

  it('does not overlap the run of a job that was removed and added again', async () => {
    const { scheduler } = await bootScheduling();
    const gate = latch();
    const work = jest.fn(() => gate.opened);
    scheduler.add('tenant', { fixedDelay: 100 }, work);
    await advance(10);
    scheduler.remove('tenant');
    scheduler.add('tenant', { fixedDelay: 100 }, work);
    await advance(250);
    expect(work).toHaveBeenCalledTimes(1);
    gate.open();
    await advance(100);
    expect(work).toHaveBeenCalledTimes(2);
  });

  it('is controlled through SchedulerRegistry, beside @Cron and @Interval', async () => {
    const theirs = { cron: 0, interval: 0 };
    @Injectable()
    class Legacy {
      @Cron('* * * * * *') cron() {
        theirs.cron++;
      }
      @Interval(1_000) interval() {
        theirs.interval++;
      }
    }
    const { body, providers } = providerWith({ name: 'settle', cron: '* * * * * *' });
    const { app, scheduler } = await bootScheduling({
      imports: [ScheduleModule.forRoot()],
      providers: [...providers, Legacy],
    });
    const registry = app.get(SchedulerRegistry);
    const entry = registry.getCronJob('settle');
    expect(entry.nextDate().toJSDate()).toEqual(new Date(START + 1_000));

    await entry.stop();
    await advance(2_500);
    expect([entry.isActive, entry.lastDate()]).toEqual([false, null]);
    entry.start();
    await advance(1_000);
    await entry.fireOnTick();
    entry.setTime(new CronTime('0 0 12 * * *', 'Asia/Seoul'));
    expect(scheduler.get('settle').nextRun).toEqual(new Date('2030-01-01T03:00Z'));
    registry.deleteCronJob('settle');
    expect(scheduler.get('settle').nextRun).toBeUndefined();
    expect(body).toHaveBeenCalledTimes(2);
    expect(theirs).toEqual({ cron: 3, interval: 3 });
    await app.close();
  });
});

describe('runNow', () => {
  it('gives the result or the error, and reports an error that nobody awaits', async () => {
    const { body, providers } = providerWith({ name: 'settle', cron: '-' });
    const { scheduler, uncaught, idle } = await bootScheduling({ providers });
    body.mockReturnValueOnce(7).mockImplementation(() => Promise.reject(new Error('down')));
    expect(await scheduler.runNow('settle')).toBe(7);
    await expect(scheduler.runNow('settle')).rejects.toThrow('down');
    void scheduler.runNow('settle');
    await idle();
    expect(uncaught).toMatchObject([{ task: { name: 'settle' } }]);
  });

  it('waits for the run that is under way', async () => {
    const gate = latch();
    const { body, providers } = providerWith({ name: 'settle', cron: '-' });
    body.mockReturnValue(gate.opened);
    const { scheduler, runtime } = await bootScheduling({ providers });
    const calls = [1, 2, 3].map(() => scheduler.runNow('settle'));
    await until(() => body.mock.calls.length > 0);
    expect(runtime.executors.find('scheduler')!.stats().active).toBe(1);
    gate.open();
    await Promise.all(calls);
    expect(body).toHaveBeenCalledTimes(3);
  });

  it('refuses to wait for itself', async () => {
    const { scheduler } = await bootScheduling();
    scheduler.add('loop', { cron: '-' }, () => scheduler.runNow('loop'));
    await expect(scheduler.runNow('loop')).rejects.toThrow(/wait for itself/);
  });
});
