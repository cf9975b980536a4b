import { execFile } from 'node:child_process';
import path from 'node:path';
import { promisify } from 'node:util';

export const CHECKOUT = path.resolve(import.meta.dirname, '../../..');

const MINUTE = 60_000;

/** Runs a program with no shell and returns its standard output. A failure carries all its output. */
export async function run(
  folder: string,
  [program, ...args]: readonly [string, ...string[]],
  { minutes = 5 } = {},
): Promise<string> {
  const options = { cwd: folder, timeout: minutes * MINUTE, maxBuffer: 64 * 1024 * 1024 };
  try {
    return (await promisify(execFile)(program, args, { ...options, killSignal: 'SIGKILL' })).stdout;
  } catch (cause) {
    const { message, stdout, killed } = cause as Error & { stdout?: string; killed?: boolean };
    const timedOut = killed ? `Still running after ${minutes} min. ` : '';
    throw new Error(`${timedOut}${message}\n${stdout ?? ''}`.trim(), { cause });
  }
}

/** Makes the value on first use, so that a filtered run installs only what it needs. */
export function lazy<Value>(make: () => Promise<Value>): () => Promise<Value> {
  let made: Promise<Value> | undefined;
  return () => (made ??= make());
}
