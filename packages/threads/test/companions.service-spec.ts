import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { createDatabase } from '../../core/test/services.js';
import { closeAfterTest } from '../../core/test/support.js';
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
