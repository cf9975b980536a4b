import { afterAll, beforeEach, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-async';
import { actionStep, JobLauncher, type JobResult, type Step } from 'nestjs-async/batch';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import pg from 'pg';
import { createDatabase, until } from '@nestjs-async/test-support';
import { bootJob, copyStep, heldStep, outputOf, range, resetSql } from './support.js';

const { url: database, drop } = await createDatabase();
const pool = new pg.Pool({ connectionString: database, max: 2 }).on('error', () => {});
afterAll(() => pool.end().then(drop));

let calls: number;
let results: JobResult[];
beforeEach(() => {
  [calls, results] = [0, []];
  return pool.query(resetSql());
});

@Injectable()
class Nightly {
  constructor(private readonly launcher: JobLauncher) {}

  /** With one attempt, a deploy that spent it would leave a dead letter. */
  @Durable('nightly')
  @Retryable({ maxAttempts: 1 })
  async settle(): Promise<void> {
    calls++;
    results.push(await this.launcher.run('job'));
  }
}

@Injectable()
class Pages {
  constructor(private readonly launcher: JobLauncher) {}

  @Durable('pages', { dedupeKey: () => 'sync' })
  async sync(page: number): Promise<void> {
    results.push(await this.launcher.run('job', { page }));
  }
}

async function bootNode(step: Step, { durable = true, pollInterval = '1h' } = {}) {
  const node = await bootJob({ database, pollInterval }, () => [step], {
    imports: [DurableModule.forRoot({ database, workers: durable })],
    providers: [Nightly],
  });
  return { ...node, jobs: node.app.get(DurableJobs) };
}

async function deploy(node: Awaited<ReturnType<typeof bootNode>>, release: () => void) {
  const closed = node.app.close();
  await until(() => node.runtime.lifecycle.isShuttingDown);
  release();
  await closed;
  expect(node.uncaught).toEqual([]);
}

/** @returns the id of a durable job whose batch a deploy has stopped at 6 of 10 items */
async function interruptedJob() {
  const { step, reached, release } = heldStep();
  const node = await bootNode(step);
  const { id } = await enqueued(node.app.get(Nightly).settle());
  await reached;
  await deploy(node, release);
  expect([results, await outputOf(pool)]).toEqual([[], range(1, 6)]);
  return id;
}

async function expectDone(jobs: DurableJobs, id: string) {
  expect((await jobs.finished(id, { timeout: '40s' })).state).toBe('completed');
  expect(results).toMatchObject([{ status: 'completed', steps: [{ written: 10 }] }]);
  expect(await outputOf(pool)).toEqual(range(1, 10));
}

it('comes back after a deploy, and resumes its batch', async () => {
  const id = await interruptedJob();
  await expectDone((await bootNode(copyStep())).jobs, id);
});

it('is done at once if another process has completed its batch', async () => {
  const id = await interruptedJob();
  const { launcher } = await bootNode(copyStep(), { durable: false, pollInterval: '20ms' });
  await until(async () => (await launcher.execution('2'))?.status === 'completed');
  await expectDone((await bootNode(copyStep())).jobs, id);
});

it('waits, through one more deploy, for the process that has resumed its batch', async () => {
  const id = await interruptedJob();
  const { step, reached, release } = heldStep(8);
  await bootNode(step, { durable: false, pollInterval: '20ms' });
  await reached;

  const waiting = await bootNode(copyStep());
  await until(() => calls === 2);
  await deploy(waiting, () => {});
  const { jobs } = await bootNode(copyStep());
  await until(() => calls === 3);
  expect((await jobs.get(id))?.state).toBe('running');
  release();
  await expectDone(jobs, id);
});

it('stops its batch when it is cancelled', async () => {
  const { step, reached, release } = heldStep();
  const { app, jobs, launcher } = await bootNode(step);
  const { id } = await enqueued(app.get(Nightly).settle());
  await reached;
  await jobs.cancel(id);
  await until(async () => (await launcher.execution('1'))?.isStopping);
  release();
  await until(async () => (await launcher.execution('1'))?.status === 'stopped');
  expect([results, await outputOf(pool)]).toEqual([[], range(1, 6)]);
});

it("stores a follow-up that a step makes with its durable job's dedupe key", async () => {
  const next = (page: number) => page < 3 && app.get(Pages).sync(page + 1);
  const { app } = await bootJob(
    { database },
    ({ page }) => [actionStep({ name: 'next', action: () => next(page as number) })],
    { imports: [DurableModule.forRoot({ database })], providers: [Pages] },
  );
  await app.get(Pages).sync(1);
  await until(() => results.length === 3);
  expect(results.map(({ status }) => status)).toEqual(['completed', 'completed', 'completed']);
});
