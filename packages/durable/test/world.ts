import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { beforeAll, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { createDatabase, latch, proxyTo, REDIS_URL, until } from '@nestjs-async/test-support';
import { Redis } from 'ioredis';
import { AsyncModule, currentTask } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import pg from 'pg';
import { storedJobs } from './support.js';

const WORKER = fileURLToPath(new URL('worker-process.mjs', import.meta.url));

/** The twin of the class in the worker process. */
@Injectable()
class Work {
  readonly runs = [];
  behaviour: (order: unknown) => unknown = () => {};

  @Durable('work')
  async run(order: unknown): Promise<void> {
    this.runs.push({ order, attempt: currentTask().attempt });
    await this.behaviour(order);
  }

  @Durable('work', { dedupeKey: () => 'same' })
  async runOnce(order: unknown): Promise<void> {
    this.runs.push({ order, attempt: currentTask().attempt });
    await this.behaviour(order);
  }

  @Durable('work', { rateLimit: { max: 100, per: '1s' } })
  async runLimited(): Promise<void> {}
}

type Body = (world: ReturnType<typeof worldOn>) => Promise<void>;

/** Whether `-t` selects a test that is being declared. Jest has no public way to ask. */
function isSelected(name: string) {
  const symbols = Object.getOwnPropertySymbols(globalThis);
  const state = globalThis[symbols.find(({ description }) => description === 'JEST_STATE_SYMBOL')];
  const path = [name];
  for (let block = state.currentDescribeBlock; block.parent; block = block.parent) {
    path.unshift(block.name);
  }
  return () => state.testNamePattern?.test(path.join(' ')) ?? true;
}

/**
 * Gives a function that declares a test. These tests wait out real heartbeats and deadlines, so
 * those of a file run side by side, each on a store of its own. Under `it.concurrent`, Jest would
 * refuse one test's dynamic import once another has ended.
 */
export function sideBySide({ atOnce = Infinity } = {}) {
  const scenarios: (() => Promise<void> | undefined)[] = [];
  beforeAll(async () => {
    const takeTurns = async () => {
      while (scenarios.length > 0)
        await scenarios
          .shift()()
          ?.catch(() => {});
    };
    await Promise.all(scenarios.slice(0, atOnce).map(takeTurns));
  }, 480_000);

  return (name: string, body: Body, engine: 'PostgreSQL' | 'Redis' = 'PostgreSQL') => {
    const test = async () => {
      const { url, prefix, drop } = await (engine === 'Redis' ? createPrefix() : createDatabase());
      const cleanUps: (() => unknown)[] = [drop];
      try {
        await body(worldOn(url, prefix, (cleanUp) => cleanUps.unshift(cleanUp)));
      } finally {
        for (const cleanUp of cleanUps) await cleanUp();
      }
    };
    const isWanted = isSelected(name);
    let outcome: Promise<void>;
    scenarios.push(() => (isWanted() ? (outcome = test()) : undefined));
    it(name, () => outcome);
  };
}

function createPrefix() {
  const prefix = `nestjs-async-test-${randomUUID()}`;
  const drop = async () => {
    const redis = new Redis(REDIS_URL);
    const keys = (await redis.scanStream({ match: `${prefix}*`, count: 5000 }).toArray()).flat();
    if (keys.length > 0) await redis.unlink(keys);
    redis.disconnect();
  };
  return { url: REDIS_URL, prefix, drop };
}

/** With a `prefix`, the URL is that of Redis, and the parts that speak SQL are of no use. */
function worldOn(url: string, prefix: string | undefined, defer: (cleanUp: () => unknown) => void) {
  const createPool = (max: number, connectionString = url) => {
    const pool = new pg.Pool({ connectionString, max }).on('error', () => {});
    defer(() => pool.end());
    return pool;
  };
  const observer = createPool(1);
  const runs = [];

  async function createProxy() {
    const proxy = await proxyTo(url);
    defer(proxy.close);
    return proxy;
  }

  async function startApp(options = {}) {
    const uncaught = [];
    const onUncaughtError = (error, task) => void uncaught.push({ error, task });
    const store = prefix
      ? { engine: bullmqEngine({ connection: url, prefix }) }
      : { database: createPool(2) };
    const durable = DurableModule.forRoot({ ...store, ...options });
    const imports = [AsyncModule.forRoot({ shutdownTimeout: '1s', onUncaughtError }), durable];
    const app = await Test.createTestingModule({ imports, providers: [Work] }).compile();
    app.useLogger(false);
    defer(() => app.close());
    await app.init();
    return { app, work: app.get(Work), jobs: app.get(DurableJobs), uncaught };
  }

  async function startProcess(options = {}) {
    const child = spawn(
      process.execPath,
      [WORKER, JSON.stringify({ database: url, prefix, ...options })],
      {
        stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
      },
    );
    const ended = once(child, 'close');
    defer(() => (child.kill('SIGKILL'), ended));
    const ready = latch();
    const [closed, reports] = [latch(), []];
    createInterface(child.stdout).on('line', (text) => {
      const line = JSON.parse(text);
      if (line.isReady) ready.open();
      else if (line.isClosed) closed.open();
      else if (line.reported) reports.push(line.reported);
      else runs.push({ ...line, pid: child.pid });
    });
    await Promise.race([ready.opened, ended]);
    return { child, ended, reports, closed: closed.opened };
  }

  const stored = () => storedJobs(observer);
  const emptied = () => until(async () => (await stored()).length === 0);
  return {
    url,
    defer,
    createPool,
    createProxy,
    observer,
    runs,
    startApp,
    startProcess,
    stored,
    emptied,
  };
}
