import { threadPool, type ThreadPoolOptions } from 'nestjs-async/threads';
import { compile } from '@nestjs-async/test-support';
import { Cruncher, Ledger, providers } from './fixtures/providers.js';

export const fixture = (name: string) => new URL(`fixtures/${name}`, import.meta.url);

/** Starts an application whose executor 'cpu' has one thread. The caller closes it. */
export async function start(options: Partial<ThreadPoolOptions> = {}, metadata = {}) {
  const cpu = threadPool({ entry: fixture('plain.module.js'), threads: 1, ...options });
  const compiled = await compile({ providers, ...metadata }, { executors: { cpu } });
  const { app, runtime } = compiled;
  await app.init();
  const executor = runtime.executors.find('cpu')!;
  return { ...compiled, executor, cruncher: app.get(Cruncher), ledger: app.get(Ledger) };
}

export type Started = Awaited<ReturnType<typeof start>>;

/** A latch that reaches into threads. */
export function gate() {
  const cells = new Int32Array(new SharedArrayBuffer(8));
  return {
    cells,
    count: () => Atomics.load(cells, 0),
    open() {
      Atomics.store(cells, 1, 1);
      Atomics.notify(cells, 1);
    },
  };
}

export const failureOf = (call: Promise<unknown>) =>
  call.then(
    () => Promise.reject(new Error('The call succeeded.')),
    (error) => error,
  );
