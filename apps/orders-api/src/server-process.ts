import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

export interface ServerProcess {
  /** Resolves once it listens, and rejects with its output if it ends first. */
  readonly url: Promise<string>;
  readonly output: readonly string[];
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Overrides whatever the shell or a `.env` file has. */
export const NO_SERVICES = { DATABASE_URL: '', REDIS_URL: '', AMQP_URL: '', KAFKA_BROKERS: '' };

/** Runs the built application in a process of its own, on a free port. */
export function startServer(environment: NodeJS.ProcessEnv): ServerProcess {
  const main = fileURLToPath(new URL('../dist/main.js', import.meta.url));
  const child = spawn(process.execPath, [main], {
    env: { ...process.env, PORT: '0', ...environment },
  });
  const closed = once(child, 'close');
  const output: string[] = [];
  const url = new Promise<string>((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', (line) => {
        output.push(line);
        if (line.startsWith('Listening on ')) resolve(line.slice('Listening on '.length));
      });
    }
    void closed.then(() => reject(new Error(`The application ended:\n${output.join('\n')}`)));
  });
  return {
    url,
    output,
    async stop(signal = 'SIGTERM') {
      child.kill(signal);
      await closed;
    },
  };
}
