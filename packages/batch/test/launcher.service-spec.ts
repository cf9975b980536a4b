import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Inject, Injectable, Module, Post, Scope } from '@nestjs/common';
import { currentTask, TaskAbandonedError, TaskRejectedError, TaskTimeoutError } from 'nestjs-async';
import {
  actionStep,
  BatchJob,
  BatchModule,
  JobAlreadyCompletedError,
  JobAlreadyRunningError,
  JobLauncher,
  JobNotFoundError,
} from 'nestjs-async/batch';
import { ContextPropagationModule } from 'nestjs-async/context';
import { threadPool } from 'nestjs-async/threads';
import { currentTransaction, trackTransaction } from 'nestjs-async/transactions';
import { boot, closeAfterTest, compile, latch, until } from '@nestjs-async/test-support';
import { openPg } from '@nestjs-async/test-support/orms';
import { bootJob, copyStep, Flaky, heldStep, insert, numbersTo, outputOf } from './support.js';
import { range, useDatabase } from './support.js';

const { database, pool } = await useDatabase();

describe('an instance', () => {
  it('is its name and its parameters in any order, and completes once', async () => {
    const { launcher } = await bootJob({ database }, () => [copyStep()]);
    expect(await launcher.run('job', { a: 1, b: { c: 2n, d: 3 } })).toEqual({
      status: 'completed',
      executionId: '1',
      steps: [{ name: 'copy', read: 10, written: 10, filtered: 0, skipped: 0 }],
    });
    await expect(launcher.run('job', { b: { d: 3, c: 2n }, a: 1 })).rejects.toThrow(
      JobAlreadyCompletedError,
    );
    expect((await launcher.run('job', { a: '1', b: { c: 2n, d: 3 } })).status).toBe('completed');
  });

  it('refuses a second launch while it runs, here or on another node', async () => {
    const { step, reached, release } = heldStep();
    const here = await bootJob({ database }, () => [step]);
    const there = await bootJob({ database }, () => [step]);
    const { result } = await here.launcher.start('job');
    await reached;
    await expect(here.launcher.run('job')).rejects.toThrow(JobAlreadyRunningError);
    await expect(there.launcher.start('job')).rejects.toThrow(JobAlreadyRunningError);
    release();
    expect((await result).status).toBe('completed');
  });

  it('answers 409 from a controller if it is running or has completed', async () => {
    @Controller()
    class Launches {
      constructor(private readonly launcher: JobLauncher) {}

      @Post()
      async launch() {
        return (await this.launcher.start('job')).executionId;
      }
    }
    const { step, release } = heldStep();
    @BatchJob('job')
    class Job {
      steps = () => [step];
    }
    const imports = [BatchModule.forRoot({ database })];
    const { app: module, idle } = await compile({
      imports,
      providers: [Job],
      controllers: [Launches],
    });
    const app = closeAfterTest(module.createNestApplication());
    await app.listen(0, '127.0.0.1');
    const launch = async () => (await fetch(await app.getUrl(), { method: 'POST' })).status;
    expect([await launch(), await launch()]).toEqual([201, 409]);
    release();
    await idle();
    expect(await launch()).toBe(409);
  });

  it('resumes after a failure, passes over completed steps, and adds up its counters', async () => {
    const prepare = jest.fn();
    const error = new Error('disk full');
    let isBroken = true;
    const { launcher, uncaught } = await bootJob({ database }, () => [
      actionStep({ name: 'prepare', action: prepare }),
      copyStep({
        processor: (item) => (item === 2 ? null : item),
        async writer(items, tx) {
          await insert(items, tx);
          if (isBroken && items.includes(8)) throw error;
        },
      }),
      actionStep({ name: 'finish', action: (tx) => insert([99], tx) }),
    ]);
    const failed = await launcher.run('job', { day: new Date(0) });
    expect(failed).toMatchObject({ status: 'failed', error, steps: [{}, { read: 6, written: 5 }] });
    expect(await outputOf(pool)).toEqual([1, 3, 4, 5, 6]);

    isBroken = false;
    const { steps } = await (await launcher.restart(failed.executionId)).result;
    expect(steps[1]).toEqual({ name: 'copy', read: 10, written: 9, filtered: 1, skipped: 0 });
    expect(await outputOf(pool)).toEqual([1, ...range(3, 10), 99]);
    expect(prepare).toHaveBeenCalledTimes(1);
    expect(uncaught).toEqual([]);
  });
});

describe('stopping', () => {
  it.each(['this', 'another'])('from %s node ends the chunk, and resumes after it', async (who) => {
    const { step, reached, release } = heldStep();
    const { launcher } = await bootJob({ database }, () => [step]);
    const stopper = who === 'this' ? launcher : (await bootJob({ database }, () => [])).launcher;
    const { executionId, result } = await launcher.start('job');
    await reached;
    expect(await stopper.stop(executionId)).toBe(true);
    expect(await launcher.execution(executionId)).toMatchObject({ isStopping: true });
    release();
    expect(await result).toMatchObject({
      status: 'stopped',
      stoppedBy: 'user',
      steps: [{ written: 6 }],
    });
    expect(await stopper.stop(executionId)).toBe(false);

    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 10));
  });

  it('happens at shutdown, which then refuses launches', async () => {
    const { step, reached, release } = heldStep();
    const { app, launcher, runtime } = await bootJob({ database }, () => [step]);
    const { executionId } = await launcher.start('job');
    await reached;
    const closed = app.close();
    await until(() => runtime.lifecycle.isShuttingDown);
    await expect(launcher.run('job', { late: true })).rejects.toThrow(TaskRejectedError);
    release();
    await closed;
    const other = await bootJob({ database }, () => []);
    expect(await other.launcher.execution(executionId)).toMatchObject({
      status: 'stopped',
      stoppedBy: 'shutdown',
      willResume: true,
      steps: [{ status: 'stopped', written: 6 }],
    });
  });

  it('frees the instance at once if shutdown runs out of time', async () => {
    const { step, reached, release } = heldStep();
    const first = await bootJob({ database }, () => [step], {}, { shutdownTimeout: 20 });
    await first.launcher.start('job');
    await reached;
    await first.app.close();
    expect(first.uncaught.map(({ error }) => error)).toEqual([expect.any(TaskAbandonedError)]);

    const { launcher } = await bootJob({ database }, () => [copyStep()]);
    release();
    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 10));
  });

  it.each(['the step ends', 'shutdown gives up'])(
    'keeps the instance of a step that ignores its timeout until %s',
    async (end) => {
      const { step, release } = heldStep();
      const options = { executors: { batch: { timeout: 300 } }, shutdownTimeout: 20 };
      const { app, launcher } = await bootJob({ database }, () => [step], {}, options);
      const other = await bootJob({ database }, () => [copyStep()]);

      const { error, status, executionId } = await launcher.run('job');
      expect([status, error]).toEqual(['failed', expect.any(TaskTimeoutError)]);
      await expect(other.launcher.run('job')).rejects.toThrow(JobAlreadyRunningError);

      if (end === 'the step ends') release();
      else await app.close();
      await until(async () => (await other.launcher.execution(executionId))?.status === 'failed');
      release();
      expect((await other.launcher.run('job')).status).toBe('completed');
      expect(await outputOf(pool)).toEqual(range(1, 10));
    },
  );

  it('keeps the instance of a step that times out during a shutdown', async () => {
    const { step, reached, release } = heldStep();
    const options = { executors: { batch: { timeout: '2s' } }, shutdownTimeout: '30s' };
    const { app, launcher } = await bootJob({ database }, () => [step], {}, options);
    const other = await bootJob({ database }, () => [copyStep()]);
    const { result, executionId } = await launcher.start('job');
    await reached;

    const closed = app.close();
    expect(await result).toMatchObject({ status: 'stopped', stoppedBy: 'shutdown' });
    await expect(other.launcher.run('job')).rejects.toThrow(JobAlreadyRunningError);
    release();
    await closed;
    expect(await other.launcher.execution(executionId)).toMatchObject({ willResume: true });
  });

  it('stores a timeout though a shutdown follows at once', async () => {
    const [timedOut, gate] = [latch(), latch()];
    const processor = () => {
      currentTask()!.signal.addEventListener('abort', () => timedOut.open());
      return gate.opened;
    };
    const options = { executors: { batch: { timeout: '1s' } }, shutdownTimeout: 20 };
    const { app, launcher } = await bootJob(
      { database },
      () => [copyStep({ processor })],
      {},
      options,
    );
    await launcher.start('job');
    await timedOut.opened;
    await app.close();
    const { rows } = await pool.query('SELECT status FROM nestjs_async.batch_executions');
    gate.open();
    expect(rows).toEqual([{ status: 'failed' }]);
  });

  it.each(['shutdown gives up', 'ownership is lost'])('processes no more once %s', async (why) => {
    const [reached, gate, closed] = [latch(), latch(), latch()];
    const processor = jest.fn((item: number) => (reached.open(), gate.opened.then(() => item)));
    let signal!: AbortSignal;
    const step = copyStep({
      reader: {
        *read(_, context) {
          ({ signal } = context);
          try {
            yield* range(1, 10);
          } finally {
            closed.open();
          }
        },
        positionOf: (item) => item,
      },
      processor,
      skip: { for: [Error] },
    });
    const { app, launcher } = await bootJob(
      { database, lease: 100 },
      () => [step],
      {},
      { shutdownTimeout: 20 },
    );
    await launcher.start('job');
    await reached.opened;
    if (why === 'shutdown gives up') await app.close();
    else await pool.query(`UPDATE nestjs_async.batch_executions SET status = 'failed'`);
    await until(() => signal.aborted);
    gate.open();
    await closed.opened;
    expect(processor).toHaveBeenCalledTimes(1);
  });

  it('cuts a backoff short, and skips nothing for it', async () => {
    const step = copyStep({
      writer: () => Promise.reject(new Flaky()),
      retry: { backoff: '1h' },
      skip: { for: [Error] },
    });
    const { launcher, events } = await bootJob({ database }, () => [step]);
    const { executionId, result } = await launcher.start('job');
    await until(() => events.some(({ type }) => type === 'retrying'));
    await launcher.stop(executionId);
    expect(await result).toMatchObject({ status: 'stopped', steps: [{ read: 0 }] });
  });

  it('does not take a reader that returns on the signal for one that has ended', async () => {
    const waiting = latch();
    const step = copyStep({
      reader: {
        async *read(_, { signal }) {
          yield 1;
          waiting.open();
          await until(() => signal.aborted);
        },
        positionOf: (item) => item,
      },
    });
    const { launcher } = await bootJob({ database }, () => [step]);
    const { executionId, result } = await launcher.start('job');
    await waiting.opened;
    await launcher.stop(executionId);
    expect((await result).status).toBe('stopped');
  });
});

describe('an execution', () => {
  it("is a task in the caller's context, but not in its transaction", async () => {
    const requests = new AsyncLocalStorage<string>();
    const seen: unknown[] = [];
    const look = () => [requests.getStore(), currentTransaction(), currentTask()?.executor];
    const step = copyStep({ processor: (item) => ((seen[1] = look()), item) });
    const { launcher } = await bootJob({ database }, () => ((seen[0] = look()), [step]), {
      imports: [ContextPropagationModule.forRoot({ propagators: [requests] })],
    });
    let result!: Promise<unknown>;
    const orm = closeAfterTest(await openPg(database));
    const request = trackTransaction(orm.begin, () => {
      result = requests.run('request-1', () => launcher.run('job'));
      throw new Error('rolled back');
    });
    await expect(request).rejects.toThrow('rolled back');
    await result;
    expect(seen).toEqual([
      ['request-1', undefined, undefined],
      ['request-1', undefined, 'batch'],
    ]);
    expect(await outputOf(pool)).toEqual(range(1, 10));
  });

  it('has a lease of 20 s, so that it can be resumed within 30 s of a crash', async () => {
    const { launcher } = await bootJob({ database }, () => [copyStep({ reader: numbersTo(0) })]);
    await launcher.run('job');
    const { rows } = await pool.query(
      `SELECT floor(extract(epoch FROM lease_until - started_at))::int AS seconds
         FROM nestjs_async.batch_executions`,
    );
    expect(rows).toEqual([{ seconds: 20 }]);
  });

  it('reports a failure in the background once', async () => {
    const error = new Error('bad \0 byte');
    const step = actionStep({ name: 'fail', action: () => Promise.reject(error) });
    const { launcher, uncaught, idle } = await bootJob({ database }, () => [step]);
    const { executionId } = await launcher.start('job');
    await idle();
    expect(uncaught).toMatchObject([{ error, task: { name: 'job', id: executionId } }]);
    expect((await launcher.execution(executionId))?.error).toBe('bad \uFFFD byte');
  });

  it('fails, and can be restarted, if the executor has no room', async () => {
    const { step, release } = heldStep();
    const executors = { batch: { concurrency: 1, queueCapacity: 0 } };
    const { launcher } = await bootJob({ database }, () => [step], {}, { executors });
    const first = await launcher.start('job', { n: 1 });
    expect((await launcher.run('job', { n: 2 })).error).toBeInstanceOf(TaskRejectedError);
    release();
    await first.result;
    expect((await launcher.run('job', { n: 2 })).status).toBe('completed');
  });

  it('publishes and lists its progress', async () => {
    const [reached, gate] = [latch(), latch()];
    const step = copyStep({
      reader: { ...numbersTo(10), count: (after = 0) => 10 - after },
      processor: (item) => (item === 7 ? (reached.open(), gate.opened.then(() => null)) : item),
    });
    const { launcher, events } = await bootJob({ database }, () => [step]);
    const { executionId, result } = await launcher.start('job');
    await reached.opened;
    const running = (await launcher.execution(executionId))!.steps[0]!;
    expect(running).toMatchObject({ status: 'running', read: 6, total: 10 });
    expect(running.millisLeft).toBe(Math.round((4 / running.itemsPerSecond!) * 1000));
    await launcher.stop(executionId);
    gate.open();
    await result;
    await launcher.run('job');

    expect(events.filter(({ type }) => type === 'batch.progress')).toMatchObject([
      { job: 'job', executionId, step: 'copy', read: 3, total: 10 },
      { read: 6, itemsPerSecond: expect.any(Number), millisLeft: expect.any(Number) },
      { read: 9, written: 8, chunk: { read: 3, written: 2, filtered: 1, skipped: 0 } },
      { read: 10, total: 10, millisLeft: 0 },
    ]);
  });

  it('is listed in pages, newest first', async () => {
    const { launcher } = await bootJob({ database }, ({ isBad }) => [
      actionStep({ name: 'act', action: (tx) => tx.query(`SELECT 1/${isBad ? 0 : 1}`) }),
    ]);
    for (const params of [{ isBad: true }, { isBad: true }, { id: 5n }]) {
      await launcher.run('job', params);
    }
    const first = await launcher.executions({ limit: '2' });
    expect(first.items).toMatchObject([
      { id: '3', params: { id: 5n }, status: 'completed', endedAt: expect.any(Date) },
      { id: '2', status: 'failed', error: 'division by zero', isRestartable: true },
    ]);
    expect(await launcher.executions({ after: first.next })).toEqual({
      items: [expect.objectContaining({ id: '1', isRestartable: false })],
    });
    expect((await launcher.executions({ job: 'job', status: 'failed' })).items).toHaveLength(2);
    expect((await launcher.executions({ job: 'other' })).items).toEqual([]);
    await expect(launcher.executions({ limit: 1001 })).rejects.toThrow('at most 1000');
    await expect(launcher.restart("1' OR true")).rejects.toThrow(JobNotFoundError);
  });
});

describe('wiring', () => {
  @BatchJob('twin')
  @Injectable({ scope: Scope.REQUEST })
  class Scoped {
    steps = () => [copyStep()];
  }

  it('takes forRootAsync, a second import and a request-scoped job', async () => {
    const imports = [
      BatchModule.forRootAsync({ useFactory: () => ({ database, lease: '20 s' }) }),
      BatchModule.forRoot({ database, lease: '20 s' }),
    ];
    const { app, runtime } = await boot({ imports, providers: [Scoped] });
    expect(new Set(app.get(JobLauncher, { each: true })).size).toBe(1);
    const launcher = runtime.offers.find('batch')!;
    expect(launcher.jobs()).toEqual(['twin']);
    expect((await launcher.run('twin')).status).toBe('completed');
  });

  it('fails the boot if it is wrong', async () => {
    @BatchJob('twin')
    class Twin {
      steps = () => [];
    }
    // @ts-expect-error It has no steps.
    @BatchJob('empty')
    class Empty {}
    const imports = [BatchModule.forRoot({ database })];
    await expect(boot({ imports: [BatchModule] })).rejects.toThrow(
      'BatchModule.forRoot({ database })',
    );
    await expect(boot({ providers: [Twin] })).rejects.toThrow(/Twin has @BatchJob.*BatchModule/);
    await expect(boot({ imports, providers: [Scoped, Twin] })).rejects.toThrow('Scoped and Twin');
    await expect(boot({ imports, providers: [Empty] })).rejects.toThrow(/Empty .* no steps/);
    await expect(bootJob({ database, lease: 30 }, () => [])).rejects.toThrow('BatchModule.lease');
    await expect(bootJob({ database, lease: '5s' }, () => [], { imports })).rejects.toThrow(
      "imported twice, with a different 'lease'",
    );
  });

  it('refuses a job whose module is registered twice with different dependencies', async () => {
    @BatchJob('charge')
    class Charge {
      constructor(@Inject('REGION') readonly region: string) {}
      steps = () => [];
    }
    @Module({})
    class Billing {}
    const regions = ['eu', 'us'].map((useValue) => ({
      module: Billing,
      providers: [Charge, { provide: 'REGION', useValue }],
    }));
    await expect(
      boot({ imports: [BatchModule.forRoot({ database }), ...regions] }),
    ).rejects.toThrow('Charge is provided twice');
  });

  it('refuses a thread pool as its executor', async () => {
    const executors = { batch: threadPool({ entry: new URL(import.meta.url), threads: 1 }) };
    await expect(bootJob({ database }, () => [], {}, { executors })).rejects.toThrow(/A batch job/);
  });

  it('refuses a launch that cannot work, and records nothing', async () => {
    const { launcher } = await bootJob({ database }, ({ chunkSize }) => [
      copyStep({ chunkSize: chunkSize as number }),
      copyStep(),
    ]);
    await expect(launcher.run('jbo')).rejects.toThrow("Known jobs: 'job'");
    await expect(launcher.run('job', [])).rejects.toThrow('must be an object');
    await expect(launcher.run('job', { chunkSize: 0 })).rejects.toThrow("('copy').chunkSize must");
    await expect(launcher.run('job')).rejects.toThrow("two steps named 'copy'");
    expect((await launcher.executions()).items).toEqual([]);
  });
});
