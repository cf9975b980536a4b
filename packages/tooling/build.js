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
import { dirname, join, relative } from 'node:path';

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
inlineEsmOnly('devalue', 'devalue');
inlineEsmOnly('csv/legacy-decoder', '@exodus/bytes', '/encoding.js');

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

/**
 * The default Jest of a Nest 11 application cannot load an ESM-only dependency either. So the source
 * file `name`, which only re-exports one, is replaced with a compiled copy of the files that it needs.
 */
function inlineEsmOnly(name, dependency, subpath = '') {
  if (!existsSync(`src/${name}.ts`)) return;
  const ts = require('typescript');
  const entry = require.resolve(dependency + subpath);
  const folder = join('node_modules', dependency);
  const root = entry.slice(0, entry.lastIndexOf(folder)) + folder;
  const copyOf = (source) => join('dist/cjs', name, relative(root, source));
  const requireOf = (source, from) =>
    `require('./${relative(dirname(from), copyOf(source)).replaceAll('\\', '/')}')`;

  // A set's iterator also visits what is added on the way.
  const sources = new Set([entry]);
  for (const source of sources) {
    const copy = copyOf(source);
    let text = readFileSync(source, 'utf8');
    if (source.endsWith('.js')) {
      text = ts.transpile(text, { module: 'commonjs', target: 'es2022', removeComments: true });
    }
    text = text.replace(/\brequire\(['"](?!node:)([^'"]+)['"]\)/g, (_, specifier) => {
      const needed = createRequire(source).resolve(specifier);
      if (!needed.startsWith(root)) throw new Error(`${dependency} needs ${specifier}.`);
      sources.add(needed);
      return requireOf(needed, copy);
    });
    mkdirSync(dirname(copy), { recursive: true });
    writeFileSync(copy, text);
  }
  cpSync(join(root, 'LICENSE'), `dist/cjs/${name}/LICENSE`);
  const stub = `dist/cjs/${name}.js`;
  writeFileSync(stub, `module.exports = ${requireOf(entry, stub)};\n`);
}
