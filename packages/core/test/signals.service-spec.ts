import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { describe, expect, it } from '@jest/globals';

describe('a process', () => {
  async function run(mode: string, ...signals: NodeJS.Signals[]) {
    const child = spawn(process.execPath, ['packages/core/test/draining-app.js', mode]);
    let output = '';
    child.stdout.on('data', (chunk) => {
      if (output === '') for (const signal of signals) child.kill(signal);
      output += chunk;
    });
    const [code, signal] = await once(child, 'close');
    const count = (line: string) => output.split('\n').filter((it) => it === line).length;
    return { end: signal ?? code, done: count('done'), reported: count('reported') };
  }

  it.each([
    ['plain', 'SIGTERM'],
    ['plain', 'SIGINT'],
    ['hooks', 'SIGTERM'],
    ['hooks', 'SIGINT'],
    ['signal-exit', 'SIGTERM'],
    ['last-listener', 'SIGTERM'],
    ['raises-again', 'SIGTERM'],
  ] as const)('in mode %s finishes its tasks on %s and then ends by it', async (mode, signal) => {
    expect(await run(mode, signal)).toEqual({ end: signal, done: 25, reported: 0 });
  });

  it('takes a Ctrl-C that arrives twice for one', async () => {
    expect(await run('plain', 'SIGINT', 'SIGINT')).toEqual({
      end: 'SIGINT',
      done: 25,
      reported: 0,
    });
  });

  it('reports its tasks and ends on a second Ctrl-C', async () => {
    expect(await run('impatient', 'SIGINT')).toEqual({ end: 'SIGINT', done: 0, reported: 25 });
  });

  it('leaves the signal to a handler of its own', async () => {
    expect(await run('own-handler', 'SIGTERM')).toEqual({ end: 7, done: 25, reported: 0 });
  });

  it.each(['exit', 'exit-after-close'])('reports its tasks on %s', async (mode) => {
    expect(await run(mode)).toEqual({ end: 0, done: 0, reported: 25 });
  });

  it('outlives a failure, and ends by itself once its executors are idle', async () => {
    expect(await run('idle')).toEqual({ end: 0, done: 25, reported: 1 });
  });
});
