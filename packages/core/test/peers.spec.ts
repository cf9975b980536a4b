import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { runInThisContext } from 'node:vm';
import { afterAll, expect, it, jest } from '@jest/globals';

const root = mkdtempSync(join(tmpdir(), 'peers-'));
const folder = join(root, 'node_modules');
afterAll(() => rmSync(root, { recursive: true }));

// Node's own `require`, whose errors are the ones that an application gets.
const { createRequire } = runInThisContext('process').getBuiltinModule('module');
const locate = { packageFolders: [folder], requirePackage: createRequire(join(root, 'app.js')) };
jest.unstable_mockModule('../assets/locate.cjs', () => locate);
const { loadPeer, PEERS, requirePeer } = await import('nestjs-async/internal');

function install(name: string, version: string) {
  mkdirSync(join(folder, name), { recursive: true });
  writeFileSync(join(folder, name, 'package.json'), JSON.stringify({ version }));
}

it.each([
  ['11.1.0', '3'],
  ['12.0.0', '12'],
])('names the version of a missing peer that fits Nest %s', async (nest, version) => {
  install('@nestjs/core', nest);
  const load = async () => locate.requirePackage('@nestjs/event-emitter');

  await expect(loadPeer('XModule', '@nestjs/event-emitter', load)).rejects.toThrow(
    `XModule needs a package that is not installed. Run: npm install @nestjs/event-emitter@${version}`,
  );
});

it.each([
  [
    'bullmq',
    '6.0.0',
    "require('ioredis/built/utils')",
    'ioredis, and that is not installed. Run: npm install ioredis@5',
  ],
  [
    'typeorm-transactional',
    '0.5.0',
    "import '@acme/orm'",
    '@acme/orm, and that is not installed. Run: npm install @acme/orm',
  ],
] as const)('names the package that %s itself lacks', (name, version, source, rest) => {
  install(name, version);
  writeFileSync(join(folder, name, 'index.js'), source);

  expect(() => requirePeer('XModule', name)).toThrow(`XModule needs ${name}, which needs ${rest}`);
});

it('does not ask to install a peer that only lacks a file', () => {
  install('pg', '8.11.0');
  writeFileSync(join(folder, 'pg', 'index.js'), "require('./gone.js')");

  expect(() => requirePeer('XModule', 'pg')).toThrow(/^Cannot find module '.\/gone.js'/);
});

it('refuses a peer of another version before it loads it', async () => {
  const load = jest.fn(async () => 'loaded');
  install('pg', '7.18.2');
  await expect(loadPeer('XModule', 'pg', load)).rejects.toThrow(
    /^XModule needs pg \^8.*, but 7.18.2 is installed. Run: npm install pg@8$/,
  );
  expect(() => requirePeer('XModule', 'pg')).toThrow('7.18.2 is installed');
  expect(load).not.toHaveBeenCalled();

  install('pg', '8.99.0-beta.1');
  expect(await loadPeer('XModule', 'pg', load)).toBe('loaded');
});

it('lets any version of an optional peer be installed', () => {
  const manifest = JSON.parse(readFileSync('package.json', 'utf8'));
  const optional = Object.keys(manifest.peerDependenciesMeta);

  expect(optional).toEqual(expect.arrayContaining(Object.keys(PEERS)));
  expect(optional.filter((name) => manifest.peerDependencies[name] !== '*')).toEqual([]);
});
