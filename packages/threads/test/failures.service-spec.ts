import { randomUUID } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { TaskTimeoutError } from 'nestjs-async';
import { ThreadCrashError } from 'nestjs-async/threads';
import { closeAfterTest, until } from '@nestjs-async/test-support';
import { failureOf, fixture, gate, start, type Started } from './support.js';

describe('a thread that dies', () => {
  let pool: Started;
  beforeAll(async () => {
    pool = await start({ threads: 2, resourceLimits: { maxOldGenerationSizeMb: '96' } });
  });
  afterAll(() => pool.app.close());

  it.each([
    ['exit', /exited with code 3/],
    ['throwLater', /stray/],
    ['hoard', /memory/],
  ] as const)('fails only its own task, and is replaced: %s', async (method, cause) => {
    const held = gate();
    const bystander = pool.cruncher.block(held.cells);
    const doomed = failureOf(pool.cruncher[method]());
    const queued = pool.cruncher.block(held.cells);

    const error = await doomed;
    expect(error).toBeInstanceOf(ThreadCrashError);
    expect(error.message).toContain(`Cruncher.${method}`);
    expect(error.message).toMatch(cause);
    await until(() => held.count() === 2);
    held.open();
    expect(await bystander).not.toBe(await queued);
  });

  it('counts as a failed attempt', async () => {
    expect(await pool.ledger.survive()).toBe(2);
  });

  it('fails no task if it was idle', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const fuse = gate();
    const dead = await pool.cruncher.exitWhenIdle(fuse.cells);
    fuse.open();
    await until(() => warn.mock.calls.length);
    warn.mockRestore();

    const held = gate();
    const calls = [pool.cruncher.block(held.cells), pool.cruncher.block(held.cells)];
    await until(() => held.count() === 2);
    held.open();
    expect(await Promise.all(calls)).not.toContain(dead);
  });
});

it('a timeout ends a busy loop, and the next task is not charged for the new boot', async () => {
  const { app, cruncher, executor } = await start({ entry: fixture('slow.module.js') });
  closeAfterTest(app);
  const loop = gate();
  const [before, error, after] = await Promise.all([
    cruncher.quick(),
    failureOf(cruncher.spin(loop.cells)),
    cruncher.quick(),
  ]);
  expect(error).toBeInstanceOf(TaskTimeoutError);
  expect(after).not.toBe(before);
  expect(executor.stats()).toMatchObject({ completed: 2, failed: 1 });

  const turns = loop.count();
  await cruncher.echo();
  expect(turns).not.toBe(0);
  expect(loop.count()).toBe(turns);
});

it('cancelling a task ends the thread that it awaits, before the task counts as ended', async () => {
  const { app, runtime, cruncher, executor } = await start();
  closeAfterTest(app);
  const before = await cruncher.quick();
  const held = gate();
  const job = runtime.tasks.start(() => cruncher.block(held.cells), {
    executor: 'default',
    name: 'job',
  });
  await until(() => held.count() === 1);
  job.cancel(new Error('cancelled'));
  await expect(job.result).rejects.toThrow('cancelled');
  await job.ended;

  expect(executor.stats()).toMatchObject({ active: 0, failed: 1 });
  expect(await cruncher.quick()).not.toBe(before);
});

it('a replacement that cannot boot is tried again by each later task', async () => {
  const outage = (process.env.OUTAGE_FILE = join(tmpdir(), `outage-${randomUUID()}`));
  const { app, cruncher } = await start({ entry: fixture('fragile.module.js') });
  closeAfterTest(app);
  await writeFile(outage, '');
  try {
    await expect(cruncher.exit()).rejects.toBeInstanceOf(ThreadCrashError);
    await expect(cruncher.echo()).rejects.toThrow(/could not boot.*The database is down/);
  } finally {
    await rm(outage);
  }
  expect(await cruncher.echo(1)).toEqual([1]);
});

it('threads that die after every boot are not restarted until a task needs one', async () => {
  const warn = jest.spyOn(Logger.prototype, 'warn');
  const { app, cruncher } = await start({ entry: fixture('short-lived.module.js') });
  closeAfterTest(app);
  await until(() => warn.mock.calls.length >= 2);
  warn.mockRestore();

  // Thread ids are handed out in order, so a restart would come before this marker.
  await setImmediate();
  const marker = new Worker('', { eval: true });
  const { threadId } = marker;
  await marker.terminate();
  expect((await cruncher.gross(0)).threadId).toBeGreaterThan(threadId);
});

it('shutdown drains the queue, and then refuses calls', async () => {
  const { app, cruncher } = await start();
  const calls = [1, 2, 3].map((each) => cruncher.echo(each));
  await app.close();
  expect(await Promise.all(calls)).toEqual([[1], [2], [3]]);
  await expect(cruncher.echo()).rejects.toThrow('its threads have shut down');
});
