import { execFile, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { freePort, waitFor } from './support.js';

export async function redisCli(...args: (string | number)[]): Promise<string> {
  const { stdout } = await promisify(execFile)('redis-cli', args.map(String), { timeout: 60_000 });
  return stdout.trim();
}

/** A Redis server of the suite's own, in a temporary folder, so that it may be killed. */
export class RedisServer {
  readonly #folder = mkdtempSync(join(tmpdir(), 'nestjs-async-faults-'));
  port = 0;
  #child: ChildProcess | undefined;

  constructor(private readonly settings: readonly string[] = []) {}

  get url(): string {
    return `redis://127.0.0.1:${this.port}`;
  }

  async start(): Promise<void> {
    this.port = await freePort();
    process.once('exit', () => {
      this.#child?.kill('SIGKILL');
      rmSync(this.#folder, { recursive: true, force: true });
    });
    await this.resume();
  }

  command(...args: (string | number)[]): Promise<string> {
    return redisCli('-h', '127.0.0.1', '-p', this.port, ...args);
  }

  /** Another tenant takes more than all of `maxmemory`, so nothing that is deleted makes room. */
  async whileFull<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    await this.command('SETRANGE', key, 64 * 2 ** 20, 'x');
    await this.command('CONFIG', 'SET', 'maxmemory', '48mb');
    const result = await work();
    await this.command('DEL', key);
    await this.command('CONFIG', 'SET', 'maxmemory', 0);
    return result;
  }

  /** The next start has nothing but the append-only file. */
  async crash(): Promise<void> {
    this.#child!.kill('SIGKILL');
    await once(this.#child!, 'close');
  }

  async resume(): Promise<void> {
    const address = ['--bind', '127.0.0.1', '--port', String(this.port)];
    // Only the process dies, so fsync is not needed. `everysec` may answer before it writes.
    const storage = ['--save', '', '--appendonly', 'yes', '--appendfsync', 'no'];
    const child = spawn('redis-server', [...address, ...storage, ...this.settings], {
      cwd: this.#folder,
    });
    this.#child = child;
    let log = '';
    child.stdout.on('data', (text) => (log += String(text)));
    await waitFor('Redis to start', () => log.includes('Ready to accept connections'));
  }
}
