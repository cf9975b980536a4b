import { readFileSync } from 'node:fs';
import path from 'node:path';
import { PEERS } from 'nestjs-async/internal';
import { CHECKOUT } from './command.js';

interface Manifest {
  name: string;
  engines: { node: string };
  exports: Record<string, unknown>;
  peerDependencies: Record<string, string>;
}

const manifest = JSON.parse(readFileSync(path.join(CHECKOUT, 'package.json'), 'utf8')) as Manifest;

export const ENTRY_POINTS = Object.keys(manifest.exports)
  .filter((entry) => !entry.endsWith('.json'))
  .map((entry) => path.posix.join(manifest.name, entry));

/** The first version that a range names is the oldest that it allows. */
const floorOf = (range: string): string => /\d[\d.]*/.exec(range)![0];

export const OLDEST_NODE = floorOf(manifest.engines.node);

/** Such as `@nestjs/core@11.0.0`: the oldest version of a peer that the package supports. */
export function oldest(peer: string): string {
  const optional: Partial<Record<string, { range: string }>> = PEERS;
  return `${peer}@${floorOf(optional[peer]?.range ?? manifest.peerDependencies[peer]!)}`;
}

export function isPeer(spec: string): boolean {
  return Object.hasOwn(manifest.peerDependencies, spec.replace(/(?<=.)@.*/, ''));
}
