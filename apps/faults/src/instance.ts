import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

export interface LogLine {
  readonly msg: string;
  readonly task?: string;
  readonly orderId?: number;
  readonly scheduledFor?: string;
  readonly err?: { readonly type: string };
}

const DEMO = fileURLToPath(new URL('../../orders-api/dist/main.js', import.meta.url));

const alive = new Set<Instance>();
process.once('exit', () => alive.forEach((instance) => instance.signal('SIGKILL')));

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

  constructor(environment: NodeJS.ProcessEnv) {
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
  }
}
