import { spawn, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach } from '@jest/globals';
import { proxyTo, REDIS_URL, freePort } from '@nestjs-async/test-support';
import { HOUR, METHOD, Process } from '@nestjs-async/test-support/engine-contract/store';
import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { bullmqEngine, type BullmqEngineOptions } from 'nestjs-async/bullmq';
import type { MethodDeclaration } from 'nestjs-async/internal/engine';

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});
export const afterTest = (cleanUp: () => unknown) => void cleanUps.push(cleanUp);

/** A prefix of the enclosing suite's own on the shared Redis, emptied at the end. */
export function usePrefix() {
  const prefix = `nestjs-async-test-${randomUUID()}`;
  const redis = new Redis(REDIS_URL, { lazyConnect: true });
  const keys = async () => {
    const batches = await redis.scanStream({ match: `${prefix}*`, count: 5000 }).toArray();
    return (batches as string[][]).flat();
  };
  const empty = async () => {
    const found = await keys();
    if (found.length > 0) await redis.unlink(found);
  };
  /** The BullMQ queue, as Bull Board would open it. */
  const bullQueue = (name = 'mail') => {
    const queue = new Queue(name, { connection: redis, prefix });
    afterTest(() => queue.close());
    return queue;
  };
  afterAll(() => empty().finally(() => redis.disconnect()));
  return { prefix, redis, keys, empty, bullQueue };
}

interface ProcessOptions extends Partial<BullmqEngineOptions> {
  watches?: boolean;
  limits?: Partial<MethodDeclaration>;
}

/** An engine that serves the queue `mail` until the test ends. */
export async function openProcess(options: ProcessOptions) {
  const { connection = REDIS_URL, prefix, watches = true } = options;
  const troubles: unknown[] = [];
  const warnings: string[] = [];
  const engine = await bullmqEngine({ connection, prefix }).open({
    onTrouble: (error) => troubles.push(error),
    onWarning: (message) => warnings.push(message),
    onStuck: () => {},
    onUndelivered: () => {},
  });
  const opened = Object.assign(new Process(engine), { troubles, warnings });
  afterTest(() => opened.stop());
  await opened.declare({
    queues: [{ name: 'mail', keepFinished: HOUR }],
    methods: [{ ...METHOD, ...options.limits }],
  });
  if (watches) await opened.watch();
  return opened;
}

export async function openProxy(url = REDIS_URL) {
  const proxy = await proxyTo(url);
  afterTest(() => proxy.close());
  return proxy;
}

/** A Redis of the test's own, with an append-only file, which the test may kill or reconfigure. */
export async function startRedis(settings: Record<string, string> = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'nestjs-async-redis-'));
  const port = await freePort();
  const all = { port, dir, bind: '127.0.0.1', save: '', appendonly: 'yes', ...settings };
  const args = Object.entries(all).flatMap(([name, value]) => [`--${name}`, String(value)]);
  if ('cluster-enabled' in settings) args.push('--cluster-port', String(await freePort()));
  let server: ChildProcess | undefined;

  const start = () =>
    new Promise<void>((resolve, reject) => {
      let output = '';
      server = spawn('redis-server', args, { stdio: ['ignore', 'pipe', 'inherit'] });
      server.once('error', reject).once('exit', () => reject(new Error(output)));
      server.stdout!.on('data', (text) => {
        if (/ready to accept connections/i.test((output += String(text)))) resolve();
      });
    });
  const kill = async () => {
    if (server?.kill('SIGKILL')) await once(server, 'exit');
    server = undefined;
  };
  afterTest(() => kill().then(() => rm(dir, { recursive: true })));
  await start();

  const url = `redis://127.0.0.1:${port}`;
  const command = async (name: string, ...values: (string | number)[]) => {
    const client = new Redis(url);
    return client.call(name, ...values).finally(() => client.disconnect());
  };
  const signal = (name: 'SIGSTOP' | 'SIGCONT') => server?.kill(name);
  return { url, port, start, kill, signal, command };
}
