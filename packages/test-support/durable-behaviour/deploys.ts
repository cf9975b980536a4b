import { describe, expect, it } from '@jest/globals';
import { latch, until } from '../waiting.js';
import { Gone, type Start } from './start.js';

type Process = Awaited<ReturnType<Start>>;

const idle = { workers: false };
const limit = (max: number) => ({ concurrencyLimit: { max } });

/** Calls the method four times, and expects the limit to let `max` of the jobs run. */
async function expectLimit({ work, add, jobs }: Process, max: number) {
  const gate = latch();
  work.behaviour = () => gate.opened;
  await jobs.pause('work');
  const ids = await Promise.all([1, 2, 3, 4].map((n) => add(n)));
  await jobs.resume('work');
  try {
    await until(async () => (await jobs.count({ state: 'running' })) >= max);
    expect(await jobs.queueStats()).toContainEqual(
      expect.objectContaining({
        active: max,
        backlog: expect.objectContaining({ limit: 4 - max }),
      }),
    );
  } finally {
    gate.open();
  }
  for (const id of ids) await jobs.finished(id);
}

export function describeDeploys(start: Start) {
  describe('a deploy', () => {
    it.each([
      ['has no workers', idle],
      ['serves another queue', { workers: ['other'], queues: { work: {}, other: {} } }],
    ])('leaves a limit to the workers, if the new process %s', async (_, module) => {
      const worker = await start(limit(1));
      await start(limit(3), module);
      await expectLimit(worker, 1);
    });

    it("brings back the latest live worker's limit when a later one has left", async () => {
      const [first, second] = [await start(limit(1)), await start(limit(2))];
      await first.jobs.pause('work', { local: true });
      await (await start(limit(3))).app.close();
      await expectLimit(second, 2);
      await second.app.close();
      await first.jobs.resume('work', { local: true });
      await expectLimit(first, 1);
    });

    it('keeps the new size of a shared limit while the old workers leave', async () => {
      const shared = (max: number) => ({ concurrencyLimit: { name: 'shared', max } });
      const old = { name: 'Old.run', ...shared(3) };
      const [first, second] = [await start(old), await start(old)];
      const next = await start(shared(1));
      await first.app.close();
      await second.jobs.runDue();
      await expectLimit(next, 1);
    });

    it('applies the limit of a process with no workers while that runs the due jobs', async () => {
      await (await start(limit(1))).app.close();
      const { add, work, jobs } = await start(limit(2), idle);
      work.behaviour = () => until(() => work.runs.length === 2);
      await Promise.all([add(1), add(2)]);
      await jobs.runDue();
      expect(await jobs.count({ state: 'completed' })).toBe(2);
    });

    it.each([false, true])(
      'keeps nothing for as short as a passing process says, with workers: %s',
      async (workers) => {
        const { add, jobs } = await start({ delay: '1h' });
        await (await start({}, { workers, keepFinished: 0, keepDead: 0 })).app.close();
        const id = await add(1);
        await jobs.cancel(id);
        expect(await jobs.get(id)).toMatchObject({ state: 'cancelled' });
      },
    );

    it("brings back the worker's keepDead after a passing process", async () => {
      const { add, work, jobs, uncaught } = await start({}, { keepDead: 0 });
      await (await start()).app.close();
      work.behaviour = () => Promise.reject(new Gone());
      const id = await add(1);
      await until(() => uncaught.length > 0);
      await until(async () => (await jobs.get(id)) === undefined);
    });

    it("puts the jobs that follow a method under its new queue's pause, and not the old one's", async () => {
      const old = await start({}, idle);
      await old.jobs.pause('work');
      const first = await old.add(1);
      const moved = await start({ queue: 'other' });
      expect(await moved.jobs.finished(first)).toMatchObject({ queue: 'other' });

      await old.jobs.resume('work');
      await old.jobs.pause('other');
      const second = await old.add(2);
      await until(async () => (await old.jobs.get(second)).queue === 'other');
      expect(await moved.jobs.runDue()).toBe(0);
      expect(await old.jobs.get(second)).toMatchObject({ waitingFor: 'resume' });
    });
  });
}
