import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { createDatabase, until, freePort } from '@nestjs-async/test-support';
import { starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { postgresEngine } from 'nestjs-async/internal/postgres';

/** PgBouncer in front of a database of its own, for the enclosing suite. */
function usePgBouncer(mode: string) {
  const pooler = { url: '', log: '' };
  let database, child, folder;
  beforeAll(async () => {
    database = await createDatabase();
    const url = new URL(database.url);
    const port = await freePort();
    folder = mkdtempSync(join(tmpdir(), 'pgbouncer-'));
    chmodSync(folder, 0o755);
    const password = url.password && `password=${url.password}`;
    const settings = `[databases]
* = host=${url.hostname} port=${url.port || 5432} user=${url.username} ${password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = ${mode}
default_pool_size = ${mode === 'session' ? 20 : 3}`;
    writeFileSync(join(folder, 'pgbouncer.ini'), settings);
    // It refuses to run as root.
    const user = process.getuid?.() === 0 ? ['-u', 'nobody'] : [];
    child = spawn('pgbouncer', [...user, join(folder, 'pgbouncer.ini')]);
    child.stderr.on('data', (text) => (pooler.log += text));
    await once(child, 'spawn');
    await until(() => pooler.log.includes('process up'));
    url.host = `127.0.0.1:${port}`;
    pooler.url = url.href;
  });
  afterAll(async () => {
    child.kill('SIGKILL');
    await once(child, 'close');
    rmSync(folder, { recursive: true });
    await database.drop();
  });
  return pooler;
}

describe.each(['transaction', 'session'])('behind PgBouncer in %s mode', (mode) => {
  const pooler = usePgBouncer(mode);
  const start = starterFor(() => ({ database: pooler.url }));

  it('runs jobs with keys and limits, and gives the pooler nothing to warn of', async () => {
    const method = { orderKey: (n) => n % 5, concurrencyLimit: { max: 3 }, dedupeKey: (n) => n };
    const worker = await start(method);
    const { add, jobs } = await start(method, { workers: false });
    const ids = [];
    for (let n = 0; n < 100; n++) ids.push(await add(n));
    await Promise.all(ids.map((id) => jobs.finished(id)));

    const ofOneKey = Array.from({ length: 20 }, (_, n) => 5 * n);
    expect(worker.work.runs.filter((n) => n % 5 === 0)).toEqual(ofOneKey);
    expect(/WARNING.*/.exec(pooler.log)?.[0]).toBeUndefined();
  });

  it("leaves a worker's life to its lease, and listens only if the session is its own", async () => {
    const open = () =>
      postgresEngine(pooler.url, 'nestjs_async').open({ onTrouble: () => {} } as never);
    const [engine, other] = [await open(), await open()];
    try {
      const worker = { id: 'w', host: 'h', pid: 1, lease: 1, queues: [], methods: {}, revision: 1 };
      await engine.worker.heartbeat(worker, []);
      expect((await engine.reader.workers()).map(({ isConnected }) => isConnected)).toEqual([
        undefined,
      ]);

      const heard = [];
      await engine.reader.subscribe((id) => heard.push(id));
      await other.writer.add([
        { id: 'a', queue: 'q', name: 'n', call: { payload: '' }, isWatched: true },
      ]);
      await other.controls.cancel(['a']);
      if (mode === 'session') await until(() => heard.includes('a'));
    } finally {
      await Promise.all([engine.close(), other.close()]);
    }
    expect(/WARNING.*/.exec(pooler.log)?.[0]).toBeUndefined();
  });
});
