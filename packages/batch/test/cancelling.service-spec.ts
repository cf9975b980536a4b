import { describe, expect, it } from '@jest/globals';
import { TaskAbandonedError, TaskTimeoutError } from 'nestjs-async';
import { JobAlreadyCompletedError, LeaseLostError, type JobLauncher } from 'nestjs-async/batch';
import { latch, until } from '@nestjs-async/test-support';
import {
  bootJob,
  completion,
  copyStep,
  heldStep,
  outputOf,
  range,
  useDatabase,
} from './support.js';

const { database, pool } = await useDatabase();

describe.each([
  ['in its own process', true, undefined],
  ['in its own process, with the id of a stored job,', true, 'id'],
  ['on another process', false, 'id'],
])('a task that has launched a batch job %s', (_, workers, id) => {
  /** Aborts the task while the batch job is in its second chunk. */
  async function abortTask(body: (launcher: JobLauncher) => Promise<unknown>, reason: Error) {
    const { step, reached, release } = heldStep();
    const options = { database, pollInterval: 20 };
    const { launcher, runtime } = await bootJob({ ...options, workers }, () => [step]);
    if (!workers) await bootJob(options, () => [step]);
    const outcome = latch<unknown>();
    const work = () => body(launcher).then(outcome.open, outcome.open);
    const task = runtime.tasks.start(work, {
      executor: 'default',
      name: 'caller',
      details: { id },
    });
    await reached;
    task.cancel(reason);
    await expect(task.result).rejects.toBe(reason);
    return { launcher, release, outcome: outcome.opened };
  }

  const timeout = new TaskTimeoutError('caller', 1);

  it.each<[string, (launcher: JobLauncher) => Promise<unknown>, unknown]>([
    ['run()', async (launcher) => await launcher.run('job'), timeout],
    ['it among others', (launcher) => Promise.all([launcher.run('job')]), timeout],
    [
      'a chain on run()',
      async (launcher) => await launcher.run('job').then(String).finally(String),
      timeout,
    ],
    [
      'the result of start()',
      async (launcher) => await (await launcher.start('job')).result,
      expect.objectContaining({ status: 'stopped' }),
    ],
  ])('stops it if it is aborted while it awaits %s', async (_, body, expected) => {
    const { launcher, release, outcome } = await abortTask(body, timeout);
    await until(async () => (await launcher.execution('1'))?.isStopping);
    release();
    expect(await outcome).toEqual(expected);
    expect(await launcher.execution('1')).toMatchObject({ stoppedBy: 'user', willResume: false });
    expect(await outputOf(pool)).toEqual(range(1, 6));
  });

  it('can run another one to clean up after that', async () => {
    const body = async (launcher: JobLauncher) => {
      await launcher.run('job').catch(() => {});
      return await launcher.run('job', { isCleanUp: true });
    };
    const { launcher, release, outcome } = await abortTask(body, timeout);
    await until(async () => (await launcher.execution('1'))?.isStopping);
    release();
    expect(await outcome).toMatchObject({ status: 'completed' });
  });

  it.each<[string, (launcher: JobLauncher) => unknown, Error]>([
    ['awaits only start()', (launcher) => launcher.start('job'), timeout],
    ['does not await run()', (launcher) => void launcher.run('job'), timeout],
    [
      'has only callbacks on run()',
      (launcher) => void launcher.run('job').then(String).catch(String).finally(String),
      timeout,
    ],
    [
      'has moved to another worker',
      (launcher) => launcher.run('job'),
      new LeaseLostError('caller'),
    ],
    ['is abandoned', (launcher) => launcher.run('job'), new TaskAbandonedError('caller', true, '')],
  ])('lets it go on if it %s', async (_, launch, reason) => {
    const gate = latch();
    const body = async (launcher: JobLauncher) => (await launch(launcher), gate.opened);
    const { launcher, release } = await abortTask(body, reason);
    release();
    gate.open();
    await completion(launcher);
    expect(
      (await pool.query('SELECT stop_requested FROM nestjs_async.batch_executions')).rows,
    ).toEqual([{ stop_requested: false }]);
  });
});

describe('a run() that nobody awaits', () => {
  it('reports a refused launch, and does not end the process', async () => {
    const { launcher, uncaught } = await bootJob({ database }, () => [copyStep()]);
    await launcher.run('job');
    void launcher.run('job');
    await until(() => uncaught.length > 0);
    expect(uncaught).toMatchObject([
      { error: expect.any(JobAlreadyCompletedError), task: { name: 'job' } },
    ]);
  });

  it("reports a shutdown that ends a stored job's wait for it", async () => {
    const options = { database, workers: false };
    const { app, launcher, runtime, uncaught } = await bootJob(options, () => [copyStep()]);
    const caller = { executor: 'default', name: 'caller', details: { id: 'id' } };
    await runtime.tasks.start(() => void launcher.run('job'), caller).result;
    await until(() => launcher.execution('1'));
    await app.close();
    await until(() => uncaught.length > 0);
    expect(uncaught).toMatchObject([{ error: expect.any(TaskAbandonedError) }]);
  });
});
