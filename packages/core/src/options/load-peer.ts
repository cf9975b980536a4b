import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import satisfies from 'semver/functions/satisfies.js';
import { packageFolders, requirePackage } from '../../assets/locate.cjs';
import { AsyncConfigurationError } from './configuration-error.js';
import { PEERS, type Peer, type PeerName } from './peers.js';

const NOT_FOUND = ['ERR_MODULE_NOT_FOUND', 'MODULE_NOT_FOUND'];

/** Node names what it could not find only in its message. A path does not match. */
const MISSING_PACKAGE = /^Cannot find (?:package|module) '((?:@[\w.-]+\/)?\w[\w.-]*)['/]/;

/** `undefined` if the package is missing, and in a bundle. */
function installedVersion(name: string): string | undefined {
  // Not `require.resolve`: many packages do not export their package.json.
  const file = packageFolders.map((folder) => join(folder, name, 'package.json')).find(existsSync);
  return file && (JSON.parse(readFileSync(file, 'utf8')) as { version?: string }).version;
}

/** Throws if the peer is installed in a version that we cannot work with. */
export function checkPeer(neededBy: string, name: PeerName): void {
  const { range } = PEERS[name];
  const version = installedVersion(name);
  if (version === undefined || satisfies(version, range, { includePrerelease: true })) return;
  throw new AsyncConfigurationError(
    `${neededBy} needs ${name} ${range}, but ${version} is installed. Run: ${installCommand(name)}`,
  );
}

/**
 * Checks an optional peer's version and loads it. A static import of a missing package would fail
 * before any code of ours could say what to install.
 */
export async function loadPeer<Exports>(
  neededBy: string,
  name: PeerName,
  load: () => Promise<Exports>,
): Promise<Exports> {
  checkPeer(neededBy, name);
  try {
    return await load();
  } catch (cause) {
    throw explained(cause, neededBy, name);
  }
}

/** `loadPeer` for a caller that cannot wait. */
export function requirePeer<Exports>(neededBy: string, name: PeerName): Exports {
  checkPeer(neededBy, name);
  try {
    return requirePackage(name) as Exports;
  } catch (cause) {
    throw explained(cause, neededBy, name);
  }
}

function explained(cause: unknown, neededBy: string, name: PeerName): unknown {
  const { code, message } = cause as NodeJS.ErrnoException;
  if (!NOT_FOUND.includes(String(code))) return cause;
  const missing = MISSING_PACKAGE.exec(message)?.[1];
  // A file is missing from a package that is there. Node's message says which.
  if (missing !== name && installedVersion(missing ?? name) !== undefined) return cause;
  if (missing === undefined || missing === name) {
    return new AsyncConfigurationError(
      `${neededBy} needs a package that is not installed. Run: ${installCommand(name)}`,
      { cause },
    );
  }
  const cure = missing in PEERS ? installCommand(missing as PeerName) : `npm install ${missing}`;
  return new AsyncConfigurationError(
    `${neededBy} needs ${name}, which needs ${missing}, and that is not installed. Run: ${cure}`,
    { cause },
  );
}

function installCommand(name: PeerName): string {
  const { install, installOnNest11 = install }: Peer = PEERS[name];
  const isNest11 = installedVersion('@nestjs/core')?.startsWith('11.');
  return `npm install ${name}@${isNest11 ? installOnNest11 : install}`;
}
