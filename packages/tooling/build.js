// Builds the package in the working directory as ESM and as CommonJS. Both are needed: the default
// Jest of a Nest 11 application cannot load the first, and that of Nest 12 cannot load the second.
import { execFileSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { dirname } from 'node:path';

const require = createRequire(import.meta.url);
const tsc = require.resolve('typescript/bin/tsc');
const formats = [
  { folder: 'dist/esm', type: 'module', flags: [] },
  {
    folder: 'dist/cjs',
    type: 'commonjs',
    flags: ['--module', 'commonjs', '--moduleResolution', 'bundler'],
  },
];

for (const { folder, type, flags } of formats) {
  // So that no file of a deleted source is packed.
  rmSync(folder, { recursive: true, force: true });
  const args = [tsc, '-p', 'tsconfig.build.json', '--outDir', folder, ...flags];
  execFileSync(process.execPath, args, { stdio: 'inherit' });
  writeFileSync(`${folder}/package.json`, JSON.stringify({ type }));
  markOptionalPeers(folder);
}
if (existsSync('assets')) cpSync('assets', 'dist/assets', { recursive: true });
if (existsSync('src/devalue.ts')) inlineDevalue();

/**
 * A bundler fails for a package that is not installed, unless it is loaded right inside a `try`. The
 * source cannot say that: for CommonJS, the compiler moves each `import()` into a callback.
 */
function markOptionalPeers(folder) {
  const peers = Object.keys(require('../../package.json').peerDependenciesMeta).join('|');
  const load = new RegExp(`\\b(import|require)\\('(${peers})(/[^']*)?'\\)`, 'g');
  const inTry = '(() => { try { return $&; } catch (error) { throw error; } })()';
  for (const file of readdirSync(folder, { recursive: true }).filter((name) =>
    name.endsWith('.js'),
  )) {
    const text = readFileSync(`${folder}/${file}`, 'utf8');
    writeFileSync(`${folder}/${file}`, text.replace(load, inTry));
  }
}

/** The default Jest of a Nest 11 application cannot load an ESM-only dependency either. */
function inlineDevalue() {
  const ts = require('typescript');
  const compilerOptions = { module: 'commonjs', target: 'es2022' };
  const source = dirname(require.resolve('devalue'));
  mkdirSync('dist/cjs/devalue', { recursive: true });
  for (const file of readdirSync(source).filter((name) => /(?<!\.test)\.js$/.test(name))) {
    const text = readFileSync(`${source}/${file}`, 'utf8');
    writeFileSync(`dist/cjs/devalue/${file}`, ts.transpile(text, compilerOptions));
  }
  cpSync(`${source}/../LICENSE`, 'dist/cjs/devalue/LICENSE');
  writeFileSync('dist/cjs/devalue.js', "module.exports = require('./devalue/index.js');\n");
}
