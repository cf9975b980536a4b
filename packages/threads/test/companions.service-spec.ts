import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { closeAfterTest, createDatabase } from '@nestjs-async/test-support';
import { fixture } from './support.js';

it('a thread starts no @Scheduled job and no durable worker', async () => {
  const { url, drop } = await createDatabase();
  closeAfterTest({ close: drop });
  const { stdout } = await promisify(execFile)(
    process.execPath,
    [fileURLToPath(fixture('companions.main.js'))],
    { env: { ...process.env, DATABASE_URL: url }, timeout: 50_000 },
  );
  expect(stdout.trim().split('\n').sort()).toEqual([
    'boot in main',
    'boot in thread',
    'tick in main',
  ]);
});
