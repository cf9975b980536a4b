import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';

it('makes each attempt at a step on a thread pool, unless it is faked, and brings its refusal back', async () => {
  const { url, drop } = await createDatabase();
  const entry = fileURLToPath(new URL('thread.module.mjs', import.meta.url));
  const options = { env: { ...process.env, DATABASE_URL: url }, timeout: 50_000 };
  const { stdout } = await promisify(execFile)(process.execPath, [entry], options).finally(drop);
  expect(JSON.parse(stdout)).toEqual({
    isTooLarge: true,
    isMainThread: false,
    isFake: true,
    attempt: 2,
    step: 'Reports.render#2',
    attempts: [1, 2],
  });
});
