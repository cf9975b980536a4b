// Builds the package in the working directory as ESM and as CommonJS. Both are needed: the default
// Jest of a Nest 11 application cannot load the first, and that of Nest 12 cannot load the second.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const formats = [
  { folder: 'dist/esm', type: 'module', flags: [] },
  {
    folder: 'dist/cjs',
    type: 'commonjs',
    flags: ['--module', 'commonjs', '--moduleResolution', 'bundler'],
  },
];

for (const { folder, type, flags } of formats) {
  const args = [tsc, '-p', 'tsconfig.build.json', '--outDir', folder, ...flags];
  execFileSync(process.execPath, args, { stdio: 'inherit' });
  writeFileSync(`${folder}/package.json`, JSON.stringify({ type }));
}
if (existsSync('assets')) cpSync('assets', 'dist/assets', { recursive: true });
