import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';

async function runApplication(...args: string[]) {
  const { url, drop } = await createDatabase();
  const entry = fileURLToPath(new URL('thread.module.mjs', import.meta.url));
  const options = { env: { ...process.env, DATABASE_URL: url }, timeout: 110_000 };
  const running = promisify(execFile)(process.execPath, [entry, ...args], options);
  return JSON.parse((await running.finally(drop)).stdout);
}

it('stores a call from a pool thread, runs it outside, and lets the process end', async () => {
  expect(await runApplication()).toEqual({ report: 'from a pool thread', isMainThread: true });
}, 120_000);

it('runs a job with @Async on a thread, with progress, results, retries and a cancel', async () => {
  const { endless, plain, failing, unsendable, called, reported } = await runApplication('exports');
  // The pool has one thread, so the others could run only because the cancel ended this one.
  expect(endless).toMatchObject({ state: 'cancelled', progress: 'busy' });
  expect(plain).toMatchObject({
    state: 'completed',
    progress: { page: 10_000 },
    result: { isMainThread: false, id: plain.id },
  });
  expect(failing.result).toEqual({ isMainThread: true, recovered: 'attempt 2' });
  expect(called.tags).toEqual(['tenant:acme']);
  expect(unsendable.attempts).toMatchObject([{ outcome: 'completed' }]);
  expect([unsendable.result, reported]).toEqual([undefined, ['ThreadCloneError']]);
}, 120_000);
