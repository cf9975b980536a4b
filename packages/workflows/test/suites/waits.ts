import { describe, expect, it, jest } from '@jest/globals';
import { JobNotFoundError, enqueued } from 'nestjs-async/durable';
import { eventually, latch } from '@nestjs-async/test-support';
import type { Suite } from '../engines.js';
import { Approved, fail, Rejected } from '../support.js';

const HOUR = 3_600_000;
const NEVER = { timeout: 'never' };

export const waitsSuite: Suite = (open, inTransaction) =>
  describe('waits', () => {
    it('lets other branches go on while one sleeps', async () => {
      const { finish, steps } = await open();
      const job = await finish((flow) =>
        Promise.all([flow.sleep('1d'), steps.echo(1).then(() => steps.echo(2))]),
      );
      expect(steps.log).toEqual(['echo 1', 'echo 2']);
      expect(job).toMatchObject({ state: 'delayed', waitingFor: 'sleep' });
    });

    it('ends a sleep, and takes a signal, while a step is running', async () => {
      const { start, jobs, steps } = await open({ workers: true });
      const [slept, gate] = [latch(), latch()];
      steps.effect = (value) =>
        ({ long: () => gate.opened, slept: slept.open, ann: gate.open })[value]();
      const id = await start(async (flow) => {
        const long = steps.echo('long');
        await flow.sleep(20);
        await steps.echo('slept');
        await steps.echo((await flow.waitFor(Approved, NEVER)).by);
        await long;
      });
      await slept.opened;
      await jobs.signal(id, new Approved());
      expect((await jobs.finished(id)).state).toBe('completed');
    });

    it('sleeps until a Date, and shows that', async () => {
      const { finish, jobs, run } = await open();
      const date = new Date(Date.now() + 2 * HOUR);
      const { id } = await finish((flow) => flow.sleep(date));
      const [step] = await jobs.steps(id);
      expect(step).toMatchObject({ kind: 'sleep', state: 'waiting', waitingFor: 'sleep' });
      expect(Math.abs(+step.until - +date)).toBeLessThan(30_000);
      await run('2h');
      expect((await jobs.get(id)).state).toBe('completed');
    });

    it('ends one sleep for each promote, and no wait for a signal', async () => {
      const { finish, jobs, run, statesOf } = await open();
      const { id } = await finish(async (flow) => {
        await flow.sleep('1d');
        await flow.sleep('1d');
        await flow.waitFor(Approved, { timeout: '1d' });
      });
      const promote = () => jobs.promote(id).then(() => run());
      await promote();
      expect(await statesOf(id)).toEqual(['sleep#1 completed', 'sleep#2 waiting']);
      await promote();
      await promote();
      expect(await jobs.get(id)).toMatchObject({ state: 'delayed', waitingFor: 'signal' });
    });

    it('buffers signals in their order, and delivers each once', async () => {
      const { start, jobs, run } = await open();
      const id = await start(async (flow) => {
        await flow.sleep('1h');
        const got = [];
        for (let signal; (signal = await flow.waitFor([Approved, Rejected], { timeout: '1h' }));) {
          got.push(signal instanceof Approved ? signal.by : 'no');
        }
        return got;
      });
      await jobs.signal(id, new Approved('ann'), { dedupeKey: 1 });
      await jobs.signal(id, new Approved('again'), { dedupeKey: '1' });
      await run();
      await jobs.signal(id, new Rejected());
      await jobs.signal(` ${id.toUpperCase()} `, new Approved('bob'));
      await run('2h');

      expect((await jobs.get(id)).result).toEqual(['ann', 'no', 'bob']);
      const shown = await jobs.steps(id, { withValues: true });
      expect(shown[1]).toMatchObject({
        signals: ['Approved', 'Rejected'],
        result: new Approved('ann'),
      });
      expect(shown.map(({ isTimedOut }) => isTimedOut)).toEqual([
        undefined,
        false,
        false,
        false,
        true,
      ]);
      expect((await jobs.steps(id))[1]).not.toHaveProperty('result');
    });

    it.each(['id', 'tag'])(
      'takes a signal by %s from the transaction that starts it',
      async (by) => {
        const { start, jobs, run } = await open();
        const id = await inTransaction(async () => {
          const started = await start(async (flow) => (await flow.waitFor(Approved, NEVER)).by);
          expect(await jobs.signal(by === 'id' ? started : { tag: 'flow' }, new Approved())).toBe(
            1,
          );
          return started;
        });
        await run();
        expect((await jobs.get(id as string)).result).toBe('ann');
      },
    );

    it('sends nothing from a transaction that rolls back, and by tag to each', async () => {
      const { start, jobs, run } = await open();
      for (let count = 0; count < 2; count++) await start((flow) => flow.waitFor(Approved, NEVER));
      const send = () => jobs.signal({ tag: 'flow' }, new Approved());
      await expect(inTransaction(() => send().then(() => fail(new Error('No.'))))).rejects.toThrow(
        'No.',
      );
      await run();
      expect(await jobs.count({ state: 'delayed' })).toBe(2);
      expect(await send()).toBe(2);
      await run();
      expect(await jobs.count({ state: 'completed' })).toBe(2);
    });

    it('sends only to the workflows that have every tag of a list', async () => {
      const { start, jobs } = await open();
      await start((flow) => flow.waitFor(Approved, NEVER));
      const send = (tag) => jobs.signal({ tag }, new Approved());
      await expect(send(['flow', 'other'])).rejects.toThrow("with the tags 'flow', 'other'");
      await expect(send([])).rejects.toThrow('empty list');
      expect(await send(['flow'])).toBe(1);
    });

    it('refuses a signal with no receiver, and reports one from a transaction', async () => {
      const { finish, jobs, children, uncaught, run } = await open();
      const { id } = await finish(async () => {});
      const plain = await enqueued(children.later('a'));
      for (const to of [id, plain.id, 'unknown', { tag: 'none' }]) {
        await expect(jobs.signal(to, new Approved())).rejects.toThrow(JobNotFoundError);
      }
      await expect(jobs.signal(id, { by: 'ann' })).rejects.toThrow('Object is not listed');

      await inTransaction(() => jobs.signal(id, new Approved()));
      await inTransaction(() => jobs.signal({ tag: 'none' }, new Approved()));
      await run();
      const error = expect.objectContaining({
        message: expect.stringContaining('no workflow was there'),
      });
      await eventually(() => expect(uncaught).toMatchObject([{ error }, { error }]), 10_000);
    });

    it('decides between a signal and its deadline by their times, while no worker runs', async () => {
      const { start, jobs, run, engine } = await open();
      const body = async (flow) =>
        (await flow.waitFor(Approved, { timeout: '1h' }))?.by ?? 'timed out';
      const [early, late] = [await start(body), await start(body)];
      await run();
      await jobs.signal(early, new Approved());
      for (let left = 2 * HOUR; left > 0;) left -= await engine.testing.fastForward(left);
      await jobs.signal(late, new Approved());
      await run();
      expect([(await jobs.get(early)).result, (await jobs.get(late)).result]).toEqual([
        'ann',
        'timed out',
      ]);
    });

    it('ends when its method does, although a wait has lost a race', async () => {
      const { finish, steps, statesOf } = await open();
      const job = await finish((flow) =>
        Promise.race([flow.waitFor(Approved, NEVER), flow.sleep('1d'), steps.echo('won')]),
      );
      expect(job).toMatchObject({ state: 'completed', result: 'won' });
      expect(await statesOf(job.id)).toEqual([
        'waitFor#1 abandoned',
        'sleep#1 abandoned',
        'Steps.echo#1 completed',
      ]);
    });

    it('gives no signal to a wait that has lost a race, unless it is awaited again', async () => {
      const { start, jobs, run } = await open();
      const id = await start(async (flow) => {
        await Promise.race([flow.waitFor(Approved, NEVER), flow.sleep('1h').then(() => 'tick')]);
        const rejection = flow.waitFor(Rejected, NEVER);
        await Promise.race([rejection, flow.sleep('1h')]);
        await flow.sleep('1h');
        await rejection;
        return (await flow.waitFor(Approved, NEVER)).by;
      });
      await run('150m');
      expect((await jobs.get(id)).waitingFor).toBe('sleep');
      await jobs.signal(id, new Approved());
      await jobs.signal(id, new Rejected());
      await run('1h');
      expect((await jobs.get(id)).result).toBe('ann');
    });

    const own = async (promise) => await promise;
    it.each([
      ['the wait is in an async function', (wait, sleep) => [own(wait), sleep]],
      ['the winner is in an async function', (wait, sleep) => [wait, own(sleep)]],
      ['the wait has a then', (wait, sleep) => [wait.then((signal) => signal?.by), sleep]],
    ])('loses no signal to the loser of a race, if %s', async (_, members) => {
      const { start, jobs, run } = await open();
      const body = async (flow, timeout) => {
        await Promise.race(members(flow.waitFor(Approved, { timeout }), flow.sleep('1h')));
        await flow.sleep('1d');
        const first = await flow.waitFor(Approved, { timeout: '1h' });
        await flow.sleep('1h');
        return [first, await flow.waitFor(Approved, { timeout: '1h' })];
      };
      const ids = [await start(body, 'never'), await start(body, '5h')];
      await run('2h');
      await jobs.signal({ tag: 'flow' }, new Approved('ann'));
      await jobs.signal(ids[1], new Approved('bob'));
      await run('2d');
      expect((await jobs.get(ids[0])).result).toEqual([new Approved('ann'), undefined]);
      expect((await jobs.get(ids[1])).result).toEqual([new Approved('ann'), new Approved('bob')]);
    });

    it('gives a later wait no signal that the body has used', async () => {
      const { start, jobs, run } = await open();
      const id = await start(async (flow) => {
        const approval = own(flow.waitFor(Approved, NEVER));
        await Promise.race([approval, flow.sleep('1h')]);
        await flow.sleep('1d');
        return [await approval, await flow.waitFor(Approved, { timeout: '1h' })];
      });
      await run('2h');
      await jobs.signal(id, new Approved());
      await run('2d');
      expect((await jobs.get(id)).result).toEqual([new Approved(), undefined]);
    });

    it('gives a signal back to the branch that it came for, if a later wait has not used it', async () => {
      const { start, jobs, run } = await open();
      const id = await start((flow) => {
        const wait = () => flow.waitFor(Approved, { timeout: '1d' });
        return Promise.all([wait(), flow.sleep('3h').then(wait)]);
      });
      await run('2h');
      await jobs.signal(id, new Approved());
      await run('2d');
      expect((await jobs.get(id)).result).toEqual([new Approved(), undefined]);
    });

    it('does not tell a branch that no signal came, if a later wait has used it', async () => {
      const { start, jobs, run } = await open();
      const id = await start((flow) => {
        const wait = () => flow.waitFor(Approved, { timeout: '1d' });
        const late = async () => (await flow.sleep('3h'), await wait(), flow.sleep('1h'));
        return Promise.all([wait(), late()]);
      });
      await run('2h');
      await jobs.signal(id, new Approved());
      await run('2d');
      expect((await jobs.get(id)).error.message).toContain('still needs waitFor#1');
    });

    it('wakes for a signal that comes while it suspends', async () => {
      const { start, jobs, run, steps, engine } = await open();
      const id = await start(
        async (flow) => (await steps.echo(1), (await flow.waitFor(Approved, NEVER)).by),
      );
      const settle = engine.worker.settle.bind(engine.worker);
      jest
        .spyOn(engine.worker, 'settle')
        .mockImplementationOnce((each) => jobs.signal(id, new Approved()).then(() => settle(each)));
      await run();
      expect((await jobs.get(id)).result).toBe('ann');
      expect(steps.log).toEqual(['echo 1']);
    });

    it('names what is wrong with a wait', async () => {
      const { finish } = await open();
      const messageOf = async (body) => (await finish(body)).error.message;
      expect(await messageOf((flow) => flow.waitFor(Approved))).toContain(
        'Flows.run: waitFor() needs a timeout.',
      );
      expect(await messageOf((flow) => flow.waitFor(Approved, { timeout: 'soon' }))).toContain(
        "timeout can be 'never' or a Date. Otherwise it must be",
      );
      expect(await messageOf((flow) => flow.waitFor(class Unlisted {}, NEVER))).toContain(
        'Unlisted, which nobody could send',
      );
      expect(await messageOf((flow) => flow.sleep('soon'))).toContain('Flows.run: sleep()');
    });
  });
