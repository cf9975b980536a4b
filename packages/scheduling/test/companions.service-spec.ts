import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { postgresLockStore, Scheduled } from 'nestjs-async/scheduling';
import { closeAfterTest, createDatabase, until } from '@nestjs-async/test-support';
import { bootScheduling } from './support.js';

it('stores a durable job at each tick of a @Durable method', async () => {
  const { url, drop } = await createDatabase();
  closeAfterTest({ close: drop });
  const ids = new Set();
  @Injectable()
  class Jobs {
    @Scheduled({ fixedRate: 200, overlap: true })
    @Durable('reports')
    async report() {
      ids.add(currentTask()!.id);
    }
  }
  const durable = DurableModule.forRoot({ database: url, queues: { reports: { concurrency: 1 } } });
  const { uncaught } = await bootScheduling(
    { imports: [durable], providers: [Jobs] },
    { lockStore: postgresLockStore(url) },
  );
  await until(() => ids.size >= 2);
  expect(ids).not.toContain(undefined);
  expect(uncaught).toEqual([]);
});

it('runs a job in a pool of threads, where no schedule starts', async () => {
  const script = fileURLToPath(new URL('threaded-app.mjs', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [script], { timeout: 50_000 });
  expect(JSON.parse(stdout)).toEqual({ isMainThread: false, hasTick: true, runs: 1 });
});

it('keeps 5,000 cron schedules in less than 50 MB', async () => {
  const script = fileURLToPath(new URL('many-schedules.mjs', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', script]);
  const { heap, rss } = JSON.parse(stdout);
  expect(Math.max(heap, rss)).toBeLessThan(50);
});
