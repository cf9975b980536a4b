import assert from 'node:assert/strict';
import { run } from './command.js';
import { isPeer } from './manifest.js';
import { FORMATS, type Project } from './project.js';

export const COMPANIONS_WITH_PEERS = [
  'batch',
  'bullmq',
  'cls',
  'durable',
  'telemetry',
  'transactions',
];

export async function bootsWithNoPeer(project: Project, companion: string): Promise<void> {
  await project.compile('own-peers', 'empty.module');
  assert.equal(await boot(project, companion), 'booted');
}

/** Boots a companion, and installs what its error asks for until it asks for nothing more. */
export async function followInstallCommands(project: Project, companion: string): Promise<void> {
  await project.compile('own-peers', 'empty.module');
  const followed = new Set<string>();
  for (;;) {
    const outcome = await boot(project, companion);
    if (outcome === 'booted') break;
    assert.ok(!followed.has(outcome), `This was done, and did not help: ${outcome}`);
    followed.add(outcome);
    await project.install(...packagesIn(outcome));
  }
  assert.notEqual(followed.size, 0, `${companion} booted at once, so nothing was checked.`);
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

function packagesIn(message: string): string[] {
  const [, command] = /npm install (.+)$/.exec(message) ?? [];
  assert.ok(command, `This names no install command: ${message}`);
  const packages = command.split(' ');
  assert.ok(packages.every(isPeer), `This names a package that is no declared peer: ${message}`);
  return packages;
}
