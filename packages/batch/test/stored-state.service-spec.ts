import { readFileSync } from 'node:fs';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { JobAlreadyCompletedError, SourceChangedError } from 'nestjs-async/batch';
import { storedImportSteps, storedJobSteps, STORED_FILE } from './stored-job.js';
import { bootJob, completion, outputOf, range, useDatabase } from './support.js';

const { database, pool } = await useDatabase();
const eager = { database, pollInterval: 20 };

const restore = (version: number) =>
  pool.query(readFileSync(new URL(`stored-v${version}.sql`, import.meta.url), 'utf8'));

it('finishes, at a launch, the state that version 1 stored', async () => {
  await restore(1);
  const { launcher } = await bootJob({ database }, () => storedJobSteps());
  await expect(launcher.run('job', { day: 'done' })).rejects.toThrow(JobAlreadyCompletedError);

  const result = await launcher.run('job', { tenant: 7n, since: new Date(0), day: 'crashed' });
  expect(result.steps.slice(1)).toEqual([
    { name: 'copy', read: 10, written: 8, filtered: 1, skipped: 1 },
  ]);
  expect(await outputOf(pool)).toEqual([0, 1, ...range(4, 10)]);
  expect((await launcher.skippedItems(result.executionId)).items).toMatchObject([
    { position: '2026-01-01 00:00:00.000002', error: { name: 'BadRow' } },
  ]);
});

describe('what version 1 left unfinished', () => {
  async function load(change: string) {
    await restore(1);
    await pool.query(`UPDATE nestjs_async.batch_executions SET ${change} WHERE status = 'running'`);
  }

  it.each([
    ['a crash', `lease_until = now() - interval '1 hour'`],
    ['a shutdown', `status = 'stopped', ended_at = now() - interval '1 hour'`],
  ])('resumes after %s in the day before the upgrade', async (_, change) => {
    await load(change);
    await completion((await bootJob(eager, storedJobSteps)).launcher, 2);
    expect(await outputOf(pool)).toEqual([0, 1, ...range(4, 10)]);
  });

  it.each([
    ["a user's stop", `status = 'stopped', ended_at = now(), stop_requested = true`],
    ['an older interruption', `status = 'stopped', ended_at = now() - interval '25 hours'`],
  ])('does not resume after %s', async (_, change) => {
    await load(change);
    const { launcher } = await bootJob({ database }, storedJobSteps);
    expect(await launcher.execution('2')).toMatchObject({ willResume: false, isRestartable: true });
  });
});

it('finishes, by itself, the state that version 2 stored', async () => {
  await restore(2);
  const { launcher } = await bootJob(eager, ({ day }) =>
    day === 'waiting' ? [] : storedJobSteps(),
  );
  await expect(launcher.run('job', { day: 'done' })).rejects.toThrow(JobAlreadyCompletedError);
  await completion(launcher, 3);
  expect(await outputOf(pool)).toEqual([0, 1, ...range(4, 10)]);
  expect((await launcher.skippedItems('4')).items).toMatchObject([
    { item: { id: 2 }, error: { name: 'BadRow', cause: { name: 'RangeError' } } },
  ]);
});

it('keeps the position before a checkpoint that version 2 stored', async () => {
  await restore(2);
  await bootJob({ database }, () => []);
  const { rows } = await pool.query(
    'SELECT previous_position FROM nestjs_async.batch_steps WHERE previous_position IS NOT NULL',
  );
  expect(rows).toEqual([{ previous_position: '["2026-01-01 00:00:00.000005"]' }]);
});

describe('the import that version 3 stored', () => {
  beforeEach(async () => {
    await restore(3);
    await pool.query(`UPDATE nestjs_async.batch_executions SET lease_until = '2026-01-01'`);
  });

  it('is finished by itself', async () => {
    const { launcher } = await bootJob(eager, () => storedImportSteps());
    expect((await launcher.skippedItems('1')).items).toMatchObject([
      { position: 3, isUncommitted: true },
    ]);
    await completion(launcher);
    expect(await launcher.latestExecution('1')).toMatchObject({
      steps: [{ read: 9, written: 7, ignored: 1, skipped: 1 }],
    });
    expect(await outputOf(pool)).toEqual(range(1, 7));
  });

  it('still refuses a file that has changed', async () => {
    const file = STORED_FILE.replace('2', '9');
    const { launcher } = await bootJob({ database }, () => storedImportSteps({ file }));
    expect((await launcher.run('job')).error).toBeInstanceOf(SourceChangedError);
  });
});
