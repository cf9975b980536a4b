import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { Release } from './releases.js';

export interface LogLine {
  readonly level: number;
  readonly msg: string;
  readonly task?: string;
  readonly orderId?: number;
  readonly scheduledFor?: string;
  readonly err?: { readonly type: string; readonly message: string };
}

const DEMO = fileURLToPath(new URL('../../orders-api/dist/main.js', import.meta.url));

/** After a freeze, the calls that were about to leave arrive within this time. */
const THAW_MILLIS = 1_000;

const alive = new Set<Instance>();
process.once('exit', () => alive.forEach((instance) => instance.signal('SIGKILL')));

/** How often each warning or error has been logged, for when a run fails. */
export const complaints = new Map<string, number>();

/** One life of one process of the demo. */
export class Instance {
  readonly log: LogLine[] = [];
  /** Set while it takes orders. */
  url: string | undefined;
  endedBy: NodeJS.Signals | undefined;
  /** When it last began the job that settles orders. */
  lastSettlement = 0;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #closed: Promise<unknown>;
  readonly #text: string[] = [];
  readonly #freezes: { from: number; to: number }[] = [];

  constructor(
    /** The gateway knows it by this. */
    readonly number: number,
    readonly release: Release | undefined,
    environment: NodeJS.ProcessEnv,
  ) {
    this.#child = spawn(process.execPath, [DEMO], { env: { ...environment, PORT: '0' } });
    alive.add(this);
    for (const input of [this.#child.stdout, this.#child.stderr]) {
      createInterface({ input }).on('line', (line) => this.#read(line));
    }
    this.#closed = once(this.#child, 'close').then(([code, signal]) => {
      alive.delete(this);
      if (this.endedBy && (signal === this.endedBy || code === 0)) return;
      // Left unhandled, this fails the suite wherever it is.
      throw new Error(`An instance ended by itself (${code ?? signal}):\n${this.#text.join('\n')}`);
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  async freeze(millis: number): Promise<void> {
    const { url } = this;
    const from = performance.now();
    this.signal('SIGSTOP');
    this.url = undefined;
    await sleep(millis);
    this.signal('SIGCONT');
    this.url = url;
    this.#freezes.push({ from, to: performance.now() + THAW_MILLIS });
  }

  wasFrozenBetween(start: number, end: number): boolean {
    return this.#freezes.some(({ from, to }) => start < to && end > from);
  }

  async end(signal: 'SIGTERM' | 'SIGKILL'): Promise<void> {
    this.endedBy = signal;
    this.signal(signal);
    await this.#closed;
    this.url = undefined;
  }

  #read(line: string): void {
    if (line.startsWith('Listening on ')) this.url = line.slice('Listening on '.length);
    // A kill can cut a line short.
    if (!line.startsWith('{"') || !line.endsWith('"}')) return void this.#text.push(line);
    const entry = JSON.parse(line) as LogLine;
    if (entry.msg === 'Settlement started') this.lastSettlement = performance.now();
    this.log.push(entry);
    if (entry.level < 40) return;
    const complaint = `${entry.msg} ${entry.err?.message ?? ''}`.replace(/\d+/g, 'N').slice(0, 200);
    complaints.set(complaint, (complaints.get(complaint) ?? 0) + 1);
  }
}
