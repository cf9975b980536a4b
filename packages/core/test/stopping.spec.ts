import { once } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { accepted, Async, currentTask, TaskExecutor, TaskTimeoutError } from 'nestjs-async';
import { awaitedByCaller, inCleanContext, nextTurn } from 'nestjs-async/internal';
import { boot, latch } from '@nestjs-async/test-support';

const reason = new Error('cancelled');

async function turns() {
  for (let turn = 0; turn < 8; turn++) await nextTurn();
}

@Injectable()
class Worker {
  readonly log: string[] = [];
  readonly release = latch();

  /** Ends when it is stopped or released. */
  @Async()
  async work(name = 'child') {
    const { signal } = currentTask()!;
    await Promise.race([once(signal, 'abort'), this.release.opened]);
    this.log.push(`${name} ${signal.aborted ? 'stopped' : 'finished'}`);
  }

  @Async()
  async run(body: () => unknown) {
    return await body();
  }
}

async function bootWorker(concurrency = 8) {
  const executors = { default: { concurrency }, jobs: {} };
  const metadata = { imports: [EventEmitterModule.forRoot()], providers: [Worker] };
  const booted = await boot(metadata, { executors, shutdownTimeout: 0 });
  const worker = booted.app.get(Worker);

  /** Starts a task as a companion does, and lets it get as far as it can. */
  async function start(body: () => unknown, executor = 'jobs') {
    const task = booted.runtime.tasks.start(body, { executor, name: 'job' });
    task.result.catch(() => {});
    void task.ended.then(() => worker.log.push('job ended'));
    await turns();
    return { result: task.result, ended: task.ended, stop: () => (task.cancel(reason), turns()) };
  }
  return { ...booted, worker, log: worker.log, start };
}

describe('a task that is stopped', () => {
  it.each([
    ['await', async (worker) => void (await worker.work())],
    ['return', (worker) => worker.work()],
    ['return from an async function', async (worker) => worker.work()],
    ['a chain', async (worker) => await worker.work().then(String).catch(String)],
    ['Promise.all', (worker) => Promise.all([worker.work()])],
    ['two more tasks', (worker) => worker.run(() => worker.run(() => worker.work()))],
    ['submit', (worker, app) => app.get(TaskExecutor).submit(() => worker.work())],
    [
      'emitAsync',
      (worker, app) => {
        const emitter = app.get(EventEmitter2);
        return emitter.on('ping', () => worker.work()).emitAsync('ping');
      },
    ],
  ])('stops the call that it awaits through %s', async (_, wait) => {
    const { app, worker, log, start, uncaught } = await bootWorker();
    const job = await start(() => wait(worker, app));
    await job.stop();

    expect([log, uncaught]).toEqual([['child stopped', 'job ended'], []]);
  });

  it('gives the call its own reason, also at a timeout', async () => {
    const { app, worker } = await bootWorker();
    let signal!: AbortSignal;
    const child = () => once((signal = currentTask()!.signal), 'abort');
    jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'performance'] });
    const outcome = app.get(TaskExecutor).submit(() => worker.run(child), { timeout: '1s' });
    const failure = outcome.catch((error) => error);
    await turns();
    jest.advanceTimersByTime(1_000);
    jest.useRealTimers();
    await turns();

    expect(await failure).toBeInstanceOf(TaskTimeoutError);
    expect(signal.reason).toBe(await failure);
  });

  it('starts none of its queued calls', async () => {
    const { worker, log, start } = await bootWorker(1);
    const job = await start(() => Promise.all(['a', 'b', 'c'].map((name) => worker.work(name))));
    await job.stop();

    expect(log).toEqual(['a stopped', 'job ended']);
  });

  it.each([
    ['alone', (stubborn) => stubborn, ['child ended', 'finally', 'job ended']],
    [
      'beside one that stops',
      (stubborn, worker) => Promise.all([stubborn, worker.work('other')]),
      ['other stopped', 'finally', 'child ended', 'job ended'],
    ],
  ])('ends only after a call that ignores its signal, awaited %s', async (_, wait, order) => {
    const { worker, log, start, runtime } = await bootWorker();
    const proceed = latch();
    const job = await start(async () => {
      const stubborn = worker.run(() => proceed.opened.then(() => log.push('child ended')));
      try {
        await wait(stubborn, worker);
      } finally {
        log.push('finally');
      }
    });
    await job.stop();
    await expect(job.result).rejects.toBe(reason);
    expect(runtime.executors.find('jobs')!.stats().active).toBe(1);

    proceed.open();
    await job.ended;
    expect(log).toEqual(order);
  });

  it('stops the next call that it awaits, if it has not noticed the stop', async () => {
    const { worker, log, start } = await bootWorker();
    const proceed = latch();
    const job = await start(async () => {
      await proceed.opened;
      await Promise.all([worker.work('a'), worker.work('b')]);
    });
    await job.stop();
    proceed.open();
    await turns();

    expect(log).toEqual(['job ended']);
  });

  it.each([
    ['a stopped call', (worker) => worker.run(() => once(currentTask()!.signal, 'abort'))],
    ['its signal', () => once(currentTask()!.signal, 'abort')],
  ])('may await a call to clean up, once %s has told it', async (_, wait) => {
    const { worker, log, start } = await bootWorker();
    worker.release.open();
    const job = await start(() => wait(worker).finally(() => worker.work('clean-up')));
    await job.stop();

    expect(log).toEqual(['clean-up finished', 'job ended']);
  });

  it("lends its worker to a stopped call's clean-up", async () => {
    const { worker, log, start } = await bootWorker(2);
    worker.release.open();
    const child = () => once(currentTask()!.signal, 'abort').then(() => worker.work('clean-up'));
    const job = await start(() => worker.run(child), 'default');
    await job.stop();
    await job.ended;

    expect(log).toEqual(['clean-up finished', 'job ended']);
  });

  it.each([
    ['fired', (worker) => void worker.work()],
    ['given handlers', (worker) => void worker.work().then(String, String).finally(String)],
    ['seen accepted', (worker) => accepted(worker.work())],
    [
      'left to the listener of an event',
      (worker, app) => {
        const emitter = app.get(EventEmitter2);
        emitter.on('ping', async () => await worker.work()).emit('ping');
      },
    ],
    [
      'left to the listener of a commit',
      (worker) => inCleanContext(awaitedByCaller(async () => await worker.work())),
    ],
  ])('leaves a call alone that it has only %s', async (_, fire) => {
    const { app, worker, log, start } = await bootWorker();
    const job = await start(async () => {
      await fire(worker, app);
      await worker.release.opened;
    });
    await job.stop();
    worker.release.open();
    await job.ended;
    await turns();

    expect(log.sort()).toEqual(['child finished', 'job ended']);
  });

  it.each(['made', 'awaits too'])('leaves a call alone that somebody else %s', async (how) => {
    const { worker, log, start } = await bootWorker();
    let shared = how === 'made' ? worker.work() : undefined;
    const job = await start(() => (shared ??= worker.work()));
    if (how !== 'made') void Promise.all([shared]);
    await job.stop();
    worker.release.open();
    await job.ended;

    expect(log).toEqual(['child finished', 'job ended']);
  });

  it("leaves a companion's task alone that happens to start in its context", async () => {
    const { worker, log, start, runtime } = await bootWorker();
    const other = () => worker.work('other');
    const job = await start(
      () => runtime.tasks.start(other, { executor: 'jobs', name: 'b' }).result,
    );
    await job.stop();
    worker.release.open();
    await job.ended;

    expect(log).toEqual(['other finished', 'job ended']);
  });
});

it('shutdown still reports a task and the call that it awaits, each by its name', async () => {
  const { app, worker, start, uncaught } = await bootWorker();
  await start(() => worker.run(() => latch().opened));
  await app.close();

  expect(uncaught.map(({ error }) => error.task).sort()).toEqual(['Worker.run', 'job']);
});
