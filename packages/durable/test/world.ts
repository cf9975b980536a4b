import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { beforeAll, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { createDatabase, latch, proxyTo, until } from '@nestjs-async/test-support';
import { AsyncModule, currentTask } from 'nestjs-async';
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
}

/**
 * Gives a function that declares a test. These tests wait out real heartbeats and deadlines, so
 * those of a file run side by side, each on a database of its own. Under `it.concurrent`, Jest would
 * refuse one test's dynamic import once another has ended.
 */
export function sideBySide() {
  const scenarios: (() => Promise<void>)[] = [];
  beforeAll(() => Promise.allSettled(scenarios.map((start) => start())), 240_000);

  return (name: string, body: (world: ReturnType<typeof worldOn>) => Promise<void>) => {
    const test = async () => {
      const { url, drop } = await createDatabase();
      const cleanUps: (() => unknown)[] = [drop];
      try {
        await body(worldOn(url, (cleanUp) => cleanUps.unshift(cleanUp)));
      } finally {
        for (const cleanUp of cleanUps) await cleanUp();
      }
    };
    let outcome: Promise<void>;
    scenarios.push(() => (outcome = test()));
    it(name, () => outcome);
  };
}

function worldOn(url: string, defer: (cleanUp: () => unknown) => void) {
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
    const durable = DurableModule.forRoot({ database: createPool(2), ...options });
    const imports = [AsyncModule.forRoot({ shutdownTimeout: '1s', onUncaughtError }), durable];
    const app = await Test.createTestingModule({ imports, providers: [Work] }).compile();
    app.useLogger(false);
    defer(() => app.close());
    await app.init();
    return { work: app.get(Work), jobs: app.get(DurableJobs), uncaught };
  }

  async function startProcess(options = {}) {
    const child = spawn(process.execPath, [WORKER, JSON.stringify({ database: url, ...options })], {
      stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    });
    const ended = once(child, 'close');
    defer(() => (child.kill('SIGKILL'), ended));
    const ready = latch();
    const reports = [];
    createInterface(child.stdout).on('line', (text) => {
      const line = JSON.parse(text);
      if (line.isReady) ready.open();
      else if (line.reported) reports.push(line.reported);
      else runs.push({ ...line, pid: child.pid });
    });
    await Promise.race([ready.opened, ended]);
    return { child, ended, reports };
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
