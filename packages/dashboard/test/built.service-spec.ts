import { expect, it } from '@jest/globals';
import { execFile } from 'node:child_process';
import { tmpdir } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const app = fileURLToPath(new URL('built-app.mjs', import.meta.url));

it.each(['esm', 'commonjs'])('finds its files as %s, from any directory', async (format) => {
  const { stdout } = await promisify(execFile)(process.execPath, [app, format], { cwd: tmpdir() });
  expect(stdout).toBe('200\n200\n200\n');
});
