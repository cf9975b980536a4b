import { execFile, execFileSync, spawnSync } from 'node:child_process';
import { chownSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { freePort } from './support.js';

const output = (program: string, ...args: string[]): string =>
  execFileSync(program, args, { encoding: 'utf8' }).trim();

/** A PostgreSQL server of the suite's own, in a temporary folder, so that it may be crashed. */
export class PostgresServer {
  readonly #programs = output('pg_config', '--bindir');
  readonly #folder = mkdtempSync(join(tmpdir(), 'nestjs-async-faults-'));
  // PostgreSQL refuses to run as root.
  readonly #owner =
    process.getuid?.() === 0
      ? { uid: Number(output('id', '-u', 'nobody')), gid: Number(output('id', '-g', 'nobody')) }
      : undefined;
  #port = 0;
  #databases = 0;

  async start(): Promise<void> {
    this.#port = await freePort();
    if (this.#owner) chownSync(this.#folder, this.#owner.uid, this.#owner.gid);
    process.once('exit', () => this.#destroy());
    await this.#run('initdb', '-D', 'data', '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '-N');
    await this.resume();
  }

  /** Ends it without a checkpoint. The next start recovers from the write-ahead log. */
  async crash(): Promise<void> {
    await this.#run('pg_ctl', 'stop', '-D', 'data', '-m', 'immediate');
  }

  async resume(): Promise<void> {
    // The machine itself does not crash, so nothing is lost without fsync.
    const settings = `-h 127.0.0.1 -p ${this.#port} -k '' -F -N 400`;
    await this.#run('pg_ctl', 'start', '-D', 'data', '-l', 'log', '-o', settings);
  }

  /** @returns its URL */
  async createDatabase(): Promise<string> {
    const server = `postgres://postgres@127.0.0.1:${this.#port}`;
    const name = `run_${++this.#databases}`;
    await query(`${server}/postgres`, `CREATE DATABASE ${name}`);
    return `${server}/${name}`;
  }

  async #run(program: string, ...args: string[]): Promise<void> {
    const options = { ...this.#owner, cwd: this.#folder };
    await promisify(execFile)(join(this.#programs, program), args, options);
  }

  #destroy(): void {
    const options = { ...this.#owner, cwd: this.#folder };
    spawnSync(join(this.#programs, 'pg_ctl'), ['stop', '-D', 'data', '-m', 'immediate'], options);
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

/** On a connection of its own, which a crash in between cannot have broken. */
export async function query<Row>(url: string, text: string, values?: unknown[]): Promise<Row[]> {
  const client = new pg.Client(url);
  await client.connect();
  const { rows } = await client.query(text, values).finally(() => client.end());
  return rows as Row[];
}
