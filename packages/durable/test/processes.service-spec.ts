import { describe, expect } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { enqueued } from 'nestjs-async/durable';
import { sideBySide } from './world.js';

const declare = sideBySide({ atOnce: 4 });

const completed = (jobs, count: number) =>
  until(async () => (await jobs.count({ state: 'completed' })) === count);

describe.each(['PostgreSQL', 'Redis'] as const)('on %s', (engine) => {
  const scenario = (name, body) => declare(name, body, engine);

  scenario("a killed worker's job runs again, long before its lease is over", async (world) => {
    const { work, jobs } = await world.startApp({ workers: false });
    const doomed = await world.startProcess({ holds: true, lease: '10m' });
    await work.run(1);
    await until(() => world.runs.length === 1);
    const heir = await world.startProcess();
    const workers = await jobs.workers();
    expect(workers).toMatchObject([
      { pid: doomed.child.pid, queues: ['work'], running: 1 },
      { pid: heir.child.pid, running: 0 },
    ]);

    doomed.child.kill('SIGKILL');
    // Counted in the survivor's heartbeats, which are a second apart, so that load cannot fail it.
    const beats = new Set();
    await until(async () => {
      beats.add(+(await jobs.workers()).at(-1).lastSeenAt);
      return (await jobs.count({ state: 'completed' })) === 1;
    });
    expect(beats.size).toBeLessThanOrEqual(6);
    expect((await jobs.get(world.runs[0].id)).attempts).toMatchObject([
      { attempt: 1, outcome: 'crashed', worker: workers[0].id },
      { attempt: 1, outcome: 'completed', worker: workers[1].id },
    ]);
    expect(await jobs.workers()).toMatchObject([{ id: workers[1].id }]);
  });

  scenario(
    'a job that blocks its event loop past the lease stays with its worker',
    async (world) => {
      const { work, jobs } = await world.startApp({ workers: false });
      await Promise.all([world.startProcess({ lease: '2s' }), world.startProcess({ lease: '2s' })]);
      await work.run('blocking');
      await completed(jobs, 1);
      expect(world.runs).toHaveLength(1);
      expect((await jobs.get(world.runs[0].id)).attempts).toMatchObject([{ outcome: 'completed' }]);
    },
  );

  scenario("a killed worker's declarations give way to those of the one before", async (world) => {
    const { work, jobs } = await world.startApp({ keepFinished: 0 });
    const doomed = await world.startProcess();
    await jobs.pause('work');
    const isCancelledJobKept = async () => {
      const { id } = await enqueued(work.run(1));
      await jobs.cancel(id);
      return (await jobs.get(id)) !== undefined;
    };
    expect(await isCancelledJobKept()).toBe(true);
    doomed.child.kill('SIGKILL');
    await until(async () => (await jobs.workers()).length === 1);
    await until(async () => !(await isCancelledJobKept()));
  });

  scenario('a blocked process holds up no limit', async (world) => {
    const producer = await world.startApp({ workers: false });
    await world.startProcess();
    const { work, jobs } = await world.startApp();
    await jobs.pause('work', { local: true });
    await producer.work.run('blocking');
    await until(() => world.runs.length === 1);

    await jobs.resume('work', { local: true });
    await Promise.all(Array.from({ length: 10 }, () => work.runLimited()));
    await until(
      async () => (await jobs.count({ name: 'Work.runLimited', state: 'completed' })) === 10,
    );
    expect(await jobs.get(world.runs[0].id)).toMatchObject({ state: 'running' });
  });

  scenario("a process that only calls runDue() frees a dead worker's job", async (world) => {
    const producer = await world.startApp({ workers: false });
    const doomed = await world.startProcess({ holds: true, lease: '1s' });
    await producer.work.run(1);
    await until(() => world.runs.length === 1);
    doomed.child.kill('SIGKILL');
    await doomed.ended;
    const [{ lastSeenAt }] = await producer.jobs.workers();
    await until(() => Date.now() - lastSeenAt > 1_200);

    const { app, work, jobs } = await world.startApp({ workers: false });
    expect(await jobs.runDue()).toBe(1);
    expect(work.runs).toEqual([{ order: 1, attempt: 1 }]);
    await app.close();
    expect(await producer.jobs.workers()).toEqual([]);
  });

  async function closeUnderStubbornJob(world) {
    const { work, jobs } = await world.startApp({ workers: false });
    const leaving = await world.startProcess({ holds: true, lease: '1s' });
    await work.run('stubborn');
    await until(() => world.runs.length === 1);
    await world.startProcess();
    leaving.child.send('close');
    await Promise.race([leaving.closed, leaving.ended]);
    const attempts = async () => (await jobs.get(world.runs[0].id)).attempts;
    return { jobs, leaving, attempts };
  }

  scenario('a body that ignores the shutdown keeps its job until it ends', async (world) => {
    const { jobs, leaving, attempts } = await closeUnderStubbornJob(world);
    const closedAt = Date.now();
    const seenAt = async () =>
      (await jobs.workers()).find(({ pid }) => pid === leaving.child.pid).lastSeenAt;
    await until(async () => (await seenAt()) - closedAt > 2_000);
    expect(world.runs).toHaveLength(1);

    leaving.child.send('finish');
    await completed(jobs, 1);
    expect(await attempts()).toMatchObject([{ outcome: 'interrupted' }, { outcome: 'completed' }]);
    await until(async () => (await jobs.workers()).length === 1);
  });

  scenario('such a body does not keep its process alive, and counts no crash', async (world) => {
    const { jobs, leaving, attempts } = await closeUnderStubbornJob(world);
    leaving.child.send('disconnect');
    await until(() => leaving.child.exitCode === 0);
    await completed(jobs, 1);
    expect((await attempts()).map(({ outcome }) => outcome)).not.toContain('crashed');
  });

  scenario('waiting jobs follow a method that is renamed, moved and limited', async (world) => {
    const { work, jobs } = await world.startApp({ workers: false });
    const orders = Array.from({ length: 12 }, (_, order) => order);
    for (const order of orders) await work.run(order);
    await world.startProcess({ isNextRelease: true });
    await completed(jobs, 12);
    await until(() => world.runs.length >= 12);
    expect(world.runs).toMatchObject(
      orders.map((order) => ({ order, executor: 'durable:moved', beside: 0 })),
    );
    expect(await jobs.count({ queue: 'moved', name: 'Work.run' })).toBe(12);
  });

  scenario('two releases side by side run each job once, and so does a rollback', async (world) => {
    const { work, jobs } = await world.startApp({ workers: false });
    await world.startProcess();
    const next = await world.startProcess({ isNextRelease: true });
    const orders = Array.from({ length: 60 }, (_, order) => order);
    await Promise.all(orders.slice(0, 40).map((order) => work.run(order)));
    await completed(jobs, 40);
    next.child.kill('SIGTERM');
    await next.ended;
    await Promise.all(orders.slice(40).map((order) => work.run(order)));
    await completed(jobs, 60);
    await until(() => world.runs.length >= 60);
    expect(world.runs.map(({ order }) => order).sort((a, b) => a - b)).toEqual(orders);
  });
});
