import { readFileSync } from 'node:fs';
import type { LoadHook } from 'node:module';

/** A change to the built code, so that neither the library nor the demo needs a switch for it. */
export interface Patch {
  /** From the root of the repository. */
  readonly file: string;
  readonly find: string;
  /** `$&` stands for what was found. */
  readonly replace: string;
}

const urlOf = ({ file }: Patch): URL => new URL(`../../../${file}`, import.meta.url);

/** Throws unless the patch fits in exactly one place. */
export function checkPatch(patch: Patch): void {
  const places = readFileSync(urlOf(patch), 'utf8').split(patch.find).length - 1;
  if (places !== 1) throw new Error(`${patch.file} has ${places} places for: ${patch.find}`);
}

/** The variables that make a new process load its modules with these patches. */
export function environmentWith(patches: readonly Patch[]): NodeJS.ProcessEnv {
  if (patches.length === 0) return {};
  patches.forEach(checkPatch);
  const preload = new URL('saboteur.js', import.meta.url);
  return { NODE_OPTIONS: `--import ${preload.href}`, PATCHES: JSON.stringify(patches) };
}

let active: readonly Patch[];

// The rest is a module hook, which saboteur.ts registers.
export function initialize(patches: string): void {
  active = JSON.parse(patches) as Patch[];
}

export const load: LoadHook = async (url, context, next) => {
  const loaded = await next(url, context);
  const patches = active.filter((patch) => urlOf(patch).href === url);
  if (patches.length === 0) return loaded;
  let source = new TextDecoder().decode(loaded.source as Uint8Array);
  for (const { find, replace } of patches) source = source.replace(find, replace);
  return { ...loaded, source };
};
