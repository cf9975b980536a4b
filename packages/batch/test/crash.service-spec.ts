import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, afterEach, beforeEach, expect, it } from '@jest/globals';
import fc from 'fast-check';
import pg from 'pg';
import { createDatabase } from '@nestjs-async/test-support';
import { outputOf, range, resetSql } from './support.js';

const { url, drop } = await createDatabase();
const pool = new pg.Pool({ connectionString: url, max: 2 }).on('error', () => {});
const children: ChildProcess[] = [];

const EXPECTED_OUTPUT = range(1, 1000).filter((id) => id % 10 !== 0 && id % 100 !== 33);
const EXPECTED_RESULT = {
  status: 'completed',
  steps: [{ name: 'copy', read: 1000, written: 890, filtered: 100, skipped: 10 }],
};

beforeEach(() =>
  pool.query(`${resetSql()}; CREATE TABLE input AS SELECT generate_series(1, 1000) AS id`),
);
afterEach(() => children.splice(0).forEach((child) => child.kill('SIGKILL')));
afterAll(() => pool.end().then(drop));

/** `onWrite` is called while the child's transaction is open, with the count of its writes. */
async function runProcess(
  onWrite?: (count: number, child: ChildProcess) => unknown,
  role = 'launcher',
) {
  const child = fork(new URL('job-process.mjs', import.meta.url).pathname, [url, role], {
    execArgv: [],
  });
  children.push(child);
  let [writes, result] = [0, undefined as unknown];
  child.on('message', (message: { result?: unknown }) => {
    if (message.result) result = message.result;
    else void Promise.resolve(onWrite?.(++writes, child)).then(() => child.send('go', () => {}));
  });
  const [, signal] = (await once(child, 'close')) as [number, string | null];
  return { result, signal };
}

it('gives the result of an uninterrupted run after kills, also amid isolating bad rows', async () => {
  const kills = fc.sample(fc.tuple(fc.integer({ min: 2, max: 18 }), fc.nat(4)), {
    seed: 6,
    numRuns: 5,
  });
  for (const [write, millisLater] of kills) {
    const { signal } = await runProcess((count, child) => {
      if (count === write) setTimeout(() => child.kill('SIGKILL'), millisLater);
    });
    expect(signal).toBe('SIGKILL');
  }
  expect((await runProcess()).result).toEqual(EXPECTED_RESULT);
  expect(await outputOf(pool)).toEqual(EXPECTED_OUTPUT);
  const skips = await pool.query('SELECT position FROM nestjs_async.batch_skips ORDER BY id');
  expect(skips.rows).toEqual(range(0, 9).map((n) => ({ position: `"${n * 100 + 33}"` })));
}, 120_000);

it('takes over from a process that froze while it held row locks', async () => {
  await pool.query('ALTER TABLE output ADD PRIMARY KEY (id)');
  let successor: unknown;
  const frozen = await runProcess(async (count, child) => {
    if (count !== 15) return;
    child.kill('SIGSTOP');
    successor = (await runProcess()).result;
    child.kill('SIGCONT');
  });
  expect(successor).toEqual(EXPECTED_RESULT);
  expect(frozen.result).toMatchObject({
    status: 'failed',
    error: expect.stringMatching(/lost its lease/),
  });
  expect(await outputOf(pool)).toEqual(EXPECTED_OUTPUT);
});

it.each(['SIGINT', 'SIGTERM'] as const)('stops at a commit on %s', async (name) => {
  const { signal } = await runProcess((count, child) => count === 15 && child.kill(name));
  expect(signal).toBe(name);
  const { rows } = await pool.query('SELECT status, written::int FROM nestjs_async.batch_steps');
  expect(rows).toEqual([{ status: 'stopped', written: (await outputOf(pool)).length }]);
});

it('is finished by a process that did not launch it, after a kill and after a deploy', async () => {
  await runProcess((count, child) => count === 5 && child.kill('SIGKILL'));
  await runProcess((count, child) => count === 5 && child.kill('SIGTERM'), 'worker');
  expect((await runProcess(undefined, 'worker')).result).toMatchObject(EXPECTED_RESULT);
  expect(await outputOf(pool)).toEqual(EXPECTED_OUTPUT);
});

it('is reported, and left alone, once it has killed three processes', async () => {
  const die = (_: number, child: ChildProcess) => (child.kill('SIGKILL'), once(child, 'close'));
  for (const role of ['launcher', 'worker', 'worker']) {
    expect((await runProcess(die, role)).signal).toBe('SIGKILL');
  }
  expect((await runProcess(die, 'worker')).result).toEqual({ reported: 'JobCrashedError' });
});
