import assert from 'node:assert/strict';
import { run } from './command.js';
import { isPeer } from './manifest.js';
import { FORMATS, type Project } from './project.js';

export const COMPANIONS_WITH_PEERS = [
  'batch',
  'cls',
  'durable',
  'scheduling',
  'telemetry',
  'threads',
  'transactions',
];

/** Boots a companion, and installs what its error asks for until it asks for nothing more. */
export async function followInstallCommands(
  project: Project,
  companion: string,
  nest: number,
): Promise<void> {
  await project.compile('own-peers', 'empty.module');
  const followed = new Set<string>();
  for (;;) {
    const outcome = await boot(project, companion);
    if (outcome === 'booted') break;
    assert.ok(!followed.has(outcome), `This was done, and did not help: ${outcome}`);
    followed.add(outcome);
    await project.install(...packagesIn(outcome, nest));
  }
  assert.notEqual(followed.size, 0, `${companion} booted with no peer, so nothing was checked.`);
}

async function boot({ folder }: Project, companion: string): Promise<string> {
  const outcomes = new Set<string>();
  for (const format of FORMATS) {
    outcomes.add(
      (await run(folder, [process.execPath, `${format}/own-peers.js`, companion])).trim(),
    );
  }
  assert.equal(outcomes.size, 1, `ESM and CommonJS disagree:\n${[...outcomes].join('\n')}`);
  return [...outcomes][0]!;
}

/** Reads 'npm install a b', and 'npm install a (with Nest 11: a@6)'. */
function packagesIn(message: string, nest: number): string[] {
  const [, usual, onNest11] = /npm install ([^(]+)(?:\(\w+ Nest 11: (.+)\))?$/.exec(message) ?? [];
  assert.ok(usual, `This names no install command: ${message}`);
  const packages = ((nest === 11 && onNest11) || usual).trim().split(' ');
  assert.ok(packages.every(isPeer), `This names a package that is no declared peer: ${message}`);
  return packages;
}
