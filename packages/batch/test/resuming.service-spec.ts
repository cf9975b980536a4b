import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { actionStep, JobAlreadyRunningError, JobCrashedError } from 'nestjs-async/batch';
import type { BatchModuleOptions, JobLauncher, Step } from 'nestjs-async/batch';
import { ContextPropagationModule } from 'nestjs-async/context';
import { closeAfterTest, latch, until } from '@nestjs-async/test-support';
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

const eager: BatchModuleOptions = { database, pollInterval: 20 };
const copy = () => [copyStep()];

async function statusesOf(launcher: JobLauncher) {
  return (await launcher.executions()).items.map(({ status }) => status).reverse();
}

/** Leaves an execution that a shutdown stopped after two chunks. */
async function interrupt(params = {}) {
  const { step, reached, release } = heldStep();
  const { app, launcher, runtime } = await bootJob({ database }, () => [step]);
  const { result } = await launcher.start('job', params);
  await reached;
  const closed = app.close();
  await until(() => runtime.lifecycle.isShuttingDown);
  release();
  await closed;
  return result;
}

/** Makes the execution look like one whose process died a minute ago, before any commit. */
const crash = (id: string, earlierCrashes: number) =>
  pool.query(`
    UPDATE nestjs_async.batch_executions SET status = 'running', ended_at = NULL,
           lease_until = now() - interval '1 minute', crashes = ${earlierCrashes} WHERE id = ${id};
    UPDATE nestjs_async.batch_steps SET items_per_second = NULL WHERE execution_id = ${id}`);

describe('an execution that a shutdown interrupted', () => {
  it('is finished by one of the processes that have the job', async () => {
    expect(await interrupt()).toMatchObject({ status: 'stopped', stoppedBy: 'shutdown' });
    const [{ launcher }] = await Promise.all([bootJob(eager, copy), bootJob(eager, copy)]);
    await completion(launcher);
    expect(await outputOf(pool)).toEqual(range(1, 10));
    expect(await statusesOf(launcher)).toEqual(['stopped', 'completed']);
    expect(await launcher.execution('1')).toMatchObject({ willResume: false, resumedBy: '2' });
    for (const id of ['1', '2']) {
      expect(await launcher.latestExecution(id)).toMatchObject({ id: '2', status: 'completed' });
    }
    for (const id of ['3', 'x']) expect(await launcher.latestExecution(id)).toBeUndefined();
  });

  it.each([
    ['outlasts the shutdownTimeout', () => new Promise(() => {})],
    [
      'answers the signal with an error of its own',
      (signal: AbortSignal) =>
        new Promise((_, reject) => (signal.onabort = () => reject(new Error('canceled')))),
    ],
  ])('resumes if its step %s', async (_, wait) => {
    const reached = latch();
    const reader = {
      read: (_: unknown, { signal }: { signal: AbortSignal }) =>
        (reached.open(), wait(signal)) as Promise<number[]>,
      positionOf: (item: number) => item,
    };
    const first = await bootJob(
      { database },
      () => [copyStep({ reader })],
      {},
      { shutdownTimeout: 50 },
    );
    const { result } = await first.launcher.start('job');
    await reached.opened;
    await first.app.close();
    expect(await result).toMatchObject({ status: 'stopped', stoppedBy: 'shutdown' });
    await completion((await bootJob(eager, copy)).launcher);
  });

  it("gets its launcher's stored context", async () => {
    const tenants = new AsyncLocalStorage<string>();
    const propagator = {
      name: 'tenant',
      capture: () => tenants.getStore(),
      restore: <Result>(tenant: string, run: () => Result) => tenants.run(tenant, run),
      serialize: (tenant: string) => tenant,
    };
    const metadata = { imports: [ContextPropagationModule.forRoot({ propagators: [propagator] })] };
    const api = await bootJob({ database, workers: false }, copy, metadata);
    await tenants.run('acme', () => api.launcher.start('job'));
    const seen = latch<unknown>();
    const action = () => seen.open(tenants.getStore());
    await bootJob(eager, () => [actionStep({ name: 'look', action })], metadata);
    expect(await seen.opened).toBe('acme');
  });

  it('fails and is reported if its steps can no longer be made', async () => {
    await interrupt();
    const error = new Error('no such tenant', { cause: new RangeError('gone') });
    const { launcher, uncaught } = await bootJob(eager, () => {
      throw error;
    });
    await until(() => uncaught.length > 0);
    expect(uncaught).toMatchObject([{ error, task: { name: 'job', id: '2' } }]);
    expect(await launcher.execution('2')).toMatchObject({
      status: 'failed',
      willResume: false,
      errorDetails: { message: 'no such tenant', cause: { name: 'RangeError' } },
    });
    const later = await bootJob({ database }, copy);
    expect((await later.launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 10));
  });
});

it('does not resume what failed or what a user stopped, even after the shutdown', async () => {
  const { launcher } = await bootJob({ database }, ({ end }) => [
    actionStep({
      name: 'end',
      action: () => (end === 'failed' ? Promise.reject(new Error()) : void launcher.stop('2')),
    }),
    copyStep(),
  ]);
  await launcher.run('job', { end: 'failed' });
  await launcher.run('job', { end: 'stopped' });
  expect(await launcher.stop((await interrupt({ end: 'stopped later' })).executionId)).toBe(true);
  // Executions are taken oldest first, so the others have had their chance when this one is done.
  await interrupt();
  await completion((await bootJob(eager, copy)).launcher);
  expect(await statusesOf(launcher)).toEqual([
    'failed',
    'stopped',
    'stopped',
    'stopped',
    'completed',
  ]);
});

describe('after crashes', () => {
  it('an execution that made no commit three times fails, and can still be launched', async () => {
    await crash((await interrupt()).executionId, 2);
    const { launcher, uncaught } = await bootJob(eager, copy);
    await until(() => uncaught.length > 0);
    expect(uncaught).toMatchObject([{ error: expect.any(JobCrashedError), task: { id: '1' } }]);
    expect(await launcher.execution('1')).toMatchObject({ status: 'failed', willResume: false });
    expect((await launcher.run('job')).status).toBe('completed');
  });

  it.each([
    ['a commit starts the count again', 10, 'completed'],
    ['work with no commit does not', 7, 'failed'],
  ])('%s', async (_, heldAt, status) => {
    await crash((await interrupt()).executionId, 1);
    const { step, reached, release } = heldStep(heldAt);
    const frozen = await bootJob({ ...eager, lease: '1h' }, () => [step]);
    await reached;
    await pool.query(`UPDATE nestjs_async.batch_executions SET lease_until = now() WHERE id = 2`);

    const { launcher, uncaught } = await bootJob(eager, copy);
    await until(async () => uncaught.length > 0 || (await statusesOf(launcher))[2] === 'completed');
    expect((await launcher.latestExecution('1'))?.status).toBe(status);
    release();
    await frozen.idle();
  });

  it('executions that crashed twice run one at a time, and hold up no other', async () => {
    for (const n of [1, 2, 3]) await interrupt({ n });
    for (const id of ['1', '2']) await crash(id, 1);
    const gate = latch();
    const started: unknown[] = [];
    const { launcher } = await bootJob(eager, ({ n }) => {
      started.push(n);
      return [copyStep({ processor: (item) => (n === 3 ? item : gate.opened.then(() => item)) })];
    });
    await completion(launcher);
    expect(started).toEqual([1, 3]);
    gate.open();
    await completion(launcher, 3);
  });
});

describe('a process with workers: false', () => {
  const bootApi = (steps: () => Step[] = copy) => bootJob({ ...eager, workers: 'false' }, steps);

  it('runs nothing, and leaves its launches to a worker', async () => {
    await interrupt({ n: 1 });
    const steps = jest.fn(copy);
    const { launcher } = await bootApi(steps);
    const { executionId, result } = await launcher.start('job');
    await expect(launcher.start('job')).rejects.toThrow(JobAlreadyRunningError);
    await expect(launcher.start('jbo')).rejects.toThrow("Known jobs: 'job'");
    expect(await statusesOf(launcher)).toEqual(['stopped', 'waiting']);

    await bootJob(eager, copy);
    expect(await result).toEqual({
      status: 'completed',
      executionId,
      steps: [{ name: 'copy', read: 10, written: 10, filtered: 0, skipped: 0 }],
    });
    expect(steps).not.toHaveBeenCalled();
  });

  it('learns of a failure with its class and cause', async () => {
    const action = () => Promise.reject(new TypeError('fetch failed', { cause: new Error('dns') }));
    await bootJob(eager, () => [actionStep({ name: 'call', action })]);
    const { error } = await (await bootApi()).launcher.run('job');
    expect(error).toMatchObject({ name: 'TypeError', cause: { message: 'dns' } });
  });

  function watchWarnings() {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    closeAfterTest({ close: async () => warn.mockRestore() });
    return (text: string) => warn.mock.calls.filter(([line]) => String(line).includes(text));
  }

  it('says once that no worker has taken a launch, also if nobody awaits it', async () => {
    const warnings = watchWarnings();
    const { launcher } = await bootApi();
    await launcher.stop((await launcher.start('job', { n: 1 })).executionId);
    const { executionId } = await launcher.start('job');
    await until(() => warnings(`execution ${executionId}`).length > 0);
    await bootJob(eager, copy);
    await completion(launcher);
    expect(warnings(`execution ${executionId}`)).toEqual([
      [expect.stringContaining("No worker has taken the job 'job'")],
    ]);
  });

  it('waits on while it cannot read the execution, and ends if that is deleted', async () => {
    const warnings = watchWarnings();
    const { launcher } = await bootApi();
    const { result } = await launcher.start('job');
    await pool.query('ALTER TABLE nestjs_async.batch_steps RENAME TO away');
    await until(() => warnings('Could not read').length > 0);
    await pool.query('ALTER TABLE nestjs_async.away RENAME TO batch_steps');
    await pool.query('DELETE FROM nestjs_async.batch_instances');
    expect(await result).toMatchObject({ status: 'failed', error: { name: 'JobNotFoundError' } });
  });

  it('can stop a launch that is waiting', async () => {
    const { launcher } = await bootApi();
    const { executionId, result } = await launcher.start('job');
    expect(await launcher.stop(executionId)).toBe(true);
    expect(await result).toMatchObject({ status: 'stopped', stoppedBy: 'user' });
  });
});

it('prunes the instances that ended long ago, and none that is still to run', async () => {
  await interrupt({ n: 'interrupted' });
  const { launcher } = await bootJob({ database }, copy);
  await launcher.run('job', { n: 'old' });
  await pool.query(
    `UPDATE nestjs_async.batch_executions SET ended_at = now() - interval '31 days'`,
  );
  await launcher.run('job', { n: 'new' });

  expect(await launcher.prune({ olderThan: '30d', job: 'other' })).toBe(0);
  await expect(launcher.prune({ olderThan: '30d', job: undefined })).rejects.toThrow('left out');
  expect(await launcher.prune({ olderThan: '30d' })).toBe(1);
  const { items } = await launcher.executions();
  expect(items.map(({ params }) => params.n)).toEqual(['new', 'interrupted']);
  await expect(launcher.prune({} as never)).rejects.toThrow('JobLauncher.prune.olderThan');
});
