import { describe, expect } from '@jest/globals';
import { latch, until } from '@nestjs-async/test-support';
import { sideBySide } from './world.js';

const scenario = sideBySide({ atOnce: 6 });

/** Resolves when every worker has made `count` more heartbeats, and so has looked at the others. */
async function heartbeats(jobs, count: number) {
  for (let beat = 0; beat < count; beat++) {
    const seen = new Map((await jobs.workers()).map(({ id, lastSeenAt }) => [id, +lastSeenAt]));
    await until(async () =>
      (await jobs.workers()).every(({ id, lastSeenAt }) => +lastSeenAt !== seen.get(id)),
    );
  }
}

describe('on PostgreSQL', () => {
  scenario(
    'a job that crashes every worker is a dead letter, and its neighbours are not',
    async (world) => {
      const { work, jobs } = await world.startApp({ workers: false });
      await Promise.all(['before', 'poison', 'after'].map((order) => work.run(order)));
      let worker;
      await until(async () => {
        if (!worker || worker.child.signalCode) worker = await world.startProcess();
        return (await world.stored()).length === 0;
      }, 220_000);

      const { items } = await jobs.deadLetters();
      expect(items).toMatchObject([{ error: { name: 'JobCrashedError' } }]);
      expect(await jobs.argumentsOf(items[0].id)).toEqual(['poison']);
      // Four if it is the first of the suspects to run alone.
      const crashes = world.runs.filter(({ order }) => order === 'poison').length;
      expect([4, 5]).toContain(crashes);
    },
  );

  scenario('a long job outlives the jobs that keep crashing its process', async (world) => {
    const { work, jobs } = await world.startApp({ workers: false });
    await work.run('long');
    const isDone = async () => (await jobs.count({ state: 'completed' })) === 1;
    const longRuns = () => world.runs.filter(({ order }) => order === 'long').length;
    let [worker, poisoned] = [undefined, 0];
    await until(async () => {
      if (!worker || worker.child.signalCode) worker = await world.startProcess();
      // A fresh one arrives during each of its runs.
      if (longRuns() > poisoned) await work.run('poison').then(() => poisoned++);
      return isDone();
    }, 220_000);
    const [job] = (await jobs.list({ state: 'completed' })).items;
    expect(await jobs.argumentsOf(job.id)).toEqual(['long']);
    expect(job.attempts.slice(0, 2)).toMatchObject([
      { attempt: 1, outcome: 'crashed', error: { name: 'JobCrashedError' } },
      { attempt: 1, outcome: 'crashed' },
    ]);
  });

  scenario('calls that nobody awaits are reported if the process exits', async (world) => {
    const producer = await world.startProcess({ workers: false });
    producer.child.send({ callAndExit: 500 });
    await producer.ended;
    expect(new Set(producer.reports.flat()).size).toBe(500);
  });

  scenario('calls that nobody awaits are reported at a SIGTERM with no database', async (world) => {
    const proxy = await world.createProxy();
    const producer = await world.startProcess({ database: proxy.url, workers: false });
    proxy.cut();
    producer.child.send({ callAndStop: 500 });
    await producer.ended;
    expect(new Set(producer.reports.flat()).size).toBe(500);
  });

  scenario(
    'a long job is not started again, even if its pool has no connection left',
    async (world) => {
      const pool = world.createPool(1);
      const first = await world.startApp({ database: pool, lease: '1s' });
      const gate = latch();
      first.work.behaviour = () =>
        pool.connect().then((client) => gate.opened.then(() => client.release()));
      world.defer(gate.open);
      await first.work.run(1);
      await until(() => first.work.runs.length === 1);
      const second = await world.startApp();

      await heartbeats(second.jobs, 4);
      gate.open();
      await world.emptied();
      expect([...first.work.runs, ...second.work.runs]).toHaveLength(1);
    },
  );

  scenario('workers outlast an outage, and start no job twice because of it', async (world) => {
    const proxy = await world.createProxy();
    const apps = [
      await world.startApp({ database: proxy.url, lease: '1s' }),
      await world.startApp({ database: proxy.url, lease: '1s' }),
    ];
    const gates = { 'ends meanwhile': latch(), 'runs on': latch() };
    for (const { work } of apps) work.behaviour = (order: string) => gates[order]?.opened;
    const orders = () => apps.flatMap(({ work }) => work.runs.map(({ order }) => order)).sort();
    await Promise.all(Object.keys(gates).map((order) => apps[0].work.run(order)));
    await until(() => orders().length === 2);

    const { jobs } = await world.startApp({ workers: false });

    proxy.cut();
    gates['ends meanwhile'].open();
    await expect(apps[0].work.run('refused')).rejects.toThrow();
    // Past the lease, and past the silence after which a worker with no connection is dead.
    await until(async () => (await jobs.workers()).every((w) => Date.now() - w.lastSeenAt > 3_500));
    proxy.mend();
    await apps[1].work.run('later');
    await heartbeats(jobs, 2);
    gates['runs on'].open();
    await world.emptied();
    expect(orders()).toEqual(['ends meanwhile', 'later', 'runs on']);
  });

  scenario('a stale worker leaves a later job with the same dedupe key alone', async (world) => {
    const proxy = await world.createProxy();
    const stale = await world.startApp({ database: proxy.url });
    const [oldGate, newGate] = [latch(), latch()];
    world.defer(() => (oldGate.open(), newGate.open()));
    stale.work.behaviour = () => oldGate.opened;
    await stale.work.runOnce('old');
    await until(() => stale.work.runs.length === 1);
    const { work } = await world.startApp();
    work.behaviour = (order) => order === 'new' && newGate.opened;

    proxy.cut();
    oldGate.open();
    await world.emptied();
    await work.runOnce('new');
    await until(() => work.runs.length === 2);
    proxy.mend();
    await until(() =>
      stale.jobs.runDue().then(
        () => true,
        () => false,
      ),
    );
    expect(await world.stored()).toMatchObject([{ state: 'running' }]);
  });

  scenario('a dedupe key holds while its job runs, and after a failed attempt', async (world) => {
    const { work } = await world.startApp();
    const gate = latch();
    world.defer(gate.open);
    work.behaviour = () => (work.runs.length === 1 ? Promise.reject(new Error()) : gate.opened);
    await work.runOnce('first');
    await until(async () => (await world.stored())[0].attempt === 2);
    await work.runOnce('after the failure');
    await until(() => work.runs.length === 2);
    await work.runOnce('during the run');
    gate.open();
    await world.emptied();
    expect(work.runs.map(({ order }) => order)).toEqual(['first', 'first']);
  });

  scenario('a row that someone has locked holds up no other outcome', async (world) => {
    const { work, jobs } = await world.startApp({ database: world.url });
    const gate = latch();
    work.behaviour = (order) => order === 'locked' && gate.opened;
    await work.run('locked');
    await until(() => work.runs.length === 1);
    const locker = await world.createPool(1).connect();
    world.defer(() => locker.release());
    await locker.query('BEGIN; SELECT FROM nestjs_async.durable_jobs FOR UPDATE');
    gate.open();
    await Promise.all(Array.from({ length: 100 }, (_, order) => work.run(order)));
    await until(async () => (await jobs.count({ state: 'completed' })) === 100, 90_000);
    await locker.query('COMMIT');
    await world.emptied();
    expect(work.runs).toHaveLength(101);
  });

  scenario('a kill just after the commit still leads to a run', async (world) => {
    const producer = await world.startProcess({ workers: false });
    producer.child.send({ commitAndDie: 7 });
    expect(await producer.ended).toEqual([null, 'SIGKILL']);
    const { work } = await world.startApp();
    await until(() => work.runs.length > 0);
    expect(work.runs).toEqual([{ order: 7, attempt: 1 }]);
  });

  scenario('SIGTERM hands an unfinished job back at once', async (world) => {
    const { work } = await world.startApp({ workers: false });
    const worker = await world.startProcess({ holds: true });
    await work.run(1);
    await until(() => world.runs.length === 1);
    worker.child.kill('SIGTERM');
    await worker.ended;
    expect(await world.stored()).toMatchObject([{ state: 'waiting', attempt: 1, crashes: 0 }]);
  });

  scenario('processes boot together, share the load, and run each job once', async (world) => {
    const [{ work }] = await Promise.all([
      world.startApp({ workers: false }),
      world.startProcess(),
      world.startProcess(),
    ]);
    const orders = [];
    await until(async () => {
      const more = Array.from({ length: 400 }, (_, index) => orders.length + index);
      orders.push(...more);
      await Promise.all(more.map((order) => work.run(order)));
      await world.emptied();
      await until(() => world.runs.length >= orders.length);
      return new Set(world.runs.map(({ pid }) => pid)).size === 2;
    });
    expect(world.runs.map(({ order }) => order).sort((a, b) => a - b)).toEqual(orders);
  });

  scenario('a role that can create nothing runs jobs in tables that exist', async (world) => {
    await world.startApp({ workers: false });
    const url = new URL(world.url);
    const role = (url.username = url.password = url.pathname.slice(1));
    await world.observer.query(`
      CREATE ROLE ${role} LOGIN PASSWORD '${role}';
      GRANT USAGE ON SCHEMA nestjs_async TO ${role};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA nestjs_async TO ${role};
      DELETE FROM nestjs_async.durable_queues`);
    world.defer(() => world.observer.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`));

    const { work, jobs } = await world.startApp({ database: url.href });
    await work.run(1);
    await world.emptied();
    expect(work.runs).toHaveLength(1);
    expect(await jobs.queues()).toMatchObject([{ queue: 'work' }]);
  });
});
