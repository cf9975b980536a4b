import { once } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentTask, proxyOf, Recover, Retryable } from 'nestjs-async';
import { enqueued, RetryLater } from 'nestjs-async/durable';
import { Step, Workflow } from 'nestjs-async/workflows';
import { latch } from '@nestjs-async/test-support';
import type { Suite } from '../engines.js';
import { Expired, fail, failingFor, RecoveredFlows, Refused } from '../support.js';

class NotWanted extends Error {}

@Injectable()
class Quotes {
  @Step({ timeout: 20 })
  @Retryable({ maxAttempts: 2, backoff: 0 })
  async fetch(): Promise<string> {
    await once(currentTask().signal, 'abort');
    return 'late';
  }

  @Recover()
  async cached(error: Error): Promise<string> {
    return `cached after ${error.name}`;
  }
}

@Injectable()
class OneClass {
  readonly log = [];

  @Workflow()
  async run(how: string): Promise<void> {
    await proxyOf(this).hold(how);
    throw new NotWanted();
  }

  @Step({ undo: 'free' })
  @Retryable({ maxAttempts: 1 })
  async hold(how: string): Promise<void> {
    if (how === 'fails') throw new NotWanted();
  }

  free() {
    this.log.push('free');
  }

  @Recover(NotWanted)
  async recover(): Promise<void> {
    this.log.push('recover');
  }
}

export const failuresSuite: Suite = (open) =>
  describe('failures', () => {
    it('suspends for a backoff, and after the last attempt is a dead letter with no undo', async () => {
      const { finish, steps, jobs, run } = await open();
      steps.effect = failingFor('b', () => new Error('Down.'));
      const { id, waitingFor } = await finish(async () => {
        await steps.reserve('a');
        return steps.echo('b').catch(() => 'caught');
      });
      expect(waitingFor).toBe('retry');
      expect((await jobs.steps(id))[1]).toMatchObject({
        state: 'waiting',
        waitingFor: 'retry',
        attempts: 1,
        until: expect.any(Date),
      });
      await run('1h');
      expect(await jobs.get(id)).toMatchObject({ state: 'dead', error: { message: 'Down.' } });
      expect((await jobs.steps(id))[1]).toMatchObject({
        state: 'failed',
        attempts: 3,
        error: { message: 'Down.' },
        failures: [{ attempt: 1 }, { attempt: 2 }, { attempt: 3 }],
      });

      steps.effect = (value) => value;
      await jobs.retry(id);
      await run();
      expect((await jobs.get(id)).result).toBe('b');
      expect(steps.log).toEqual(['reserve a', ...Array(4).fill('echo b')]);
      expect(new Set(steps.keys).size).toBe(2);
    });

    it('retries a step with no @Retryable as a job, and spends no attempt on RetryLater', async () => {
      const { finish, steps } = await open();
      steps.effect = () => fail(steps.log.length <= 2 ? new RetryLater('1m') : new Error('Down.'));
      expect((await finish(() => steps.other(), '1h')).state).toBe('dead');
      expect(steps.log).toHaveLength(12);
    });

    it("times a step out, and lets the step's @Recover give a value", async () => {
      const { finish, app } = await open({}, { providers: [Quotes] });
      expect((await finish(() => app.get(Quotes).fetch())).result).toBe(
        'cached after TaskTimeoutError',
      );
    });

    it('does not repeat a step whose result cannot be stored', async () => {
      const { finish, steps } = await open();
      steps.effect = () => ({ close: () => {} });
      const job = await finish(() => steps.echo(), '1h');
      expect(job).toMatchObject({
        state: 'dead',
        error: { message: expect.stringContaining('result.close') },
      });
      expect(steps.log).toHaveLength(1);
    });

    it('neither undoes nor recovers a bug, and goes on once it is mended', async () => {
      const { app, steps, jobs, run } = await open();
      const flows = app.get(RecoveredFlows);
      flows.body = async () => (await steps.reserve('a')).missing.field;
      const { id } = await enqueued(flows.run());
      await run();
      expect(await jobs.get(id)).toMatchObject({ state: 'dead', error: { name: 'TypeError' } });

      flows.body = async () => steps.echo(await steps.reserve('a'));
      await jobs.retry(id);
      await run();
      expect([steps.log, flows.recovered]).toEqual([['reserve a', 'echo a'], []]);
    });

    it.each([undefined, 4, 5, 6, 7])(
      'undoes in reverse, but not the refusal, and then recovers (crash after write %s)',
      async (last) => {
        const { app, steps, jobs, run, statesOf, crashAt } = await open();
        crashAt((write) => (write === last ? 'after' : undefined));
        const flows = app.get(RecoveredFlows);
        steps.effect = (value) => (value === 'c' ? fail(new Expired('c')) : value.toUpperCase());
        flows.body = async () => {
          for (const value of 'abc') await steps.reserve(value);
        };
        const { id } = await enqueued(flows.run());
        await run('2s');

        expect(steps.log.slice(3)).toEqual(['release B b', 'release A a']);
        expect(flows.recovered.map((error) => error instanceof Expired && error.code)).toEqual([
          'c',
        ]);
        expect(await jobs.get(id)).toMatchObject({ state: 'completed', recovered: true });
        expect(await statesOf(id)).toEqual([
          'Steps.reserve#1 undone',
          'Steps.reserve#2 undone',
          'Steps.reserve#3 refused',
        ]);
      },
    );

    it("undoes for an error that its @Recover names, which its class's steps do not take", async () => {
      const { app, run, jobs } = await open({}, { providers: [OneClass] });
      const flow = app.get(OneClass);
      const failing = await enqueued(flow.run('fails'));
      await flow.run('works');
      await run();
      expect(flow.log).toEqual(['free', 'recover']);
      expect((await jobs.get(failing.id)).state).toBe('dead');
    });

    it('lets a running sibling end, stores it, and undoes it too', async () => {
      const { finish, steps, uncaught } = await open();
      const hasRefused = latch();
      steps.effect = async (value) => {
        if (value === 'slow') return hasRefused.opened.then(() => 'done');
        if (value === 'flaky') throw new Error('Down.');
        setTimeout(hasRefused.open, 20);
        throw new Refused();
      };
      const job = await finish(() =>
        Promise.all(['slow', 'flaky', 'bad', 'bad'].map((each) => steps.reserve(each))),
      );
      expect(job).toMatchObject({ state: 'dead', error: { name: 'Refused' } });
      expect(steps.log.slice(4)).toEqual(['release undefined flaky', 'release done slow']);
      expect(uncaught).toHaveLength(1);
    });

    it('stores a job that nobody awaits, although a refusal ends the body', async () => {
      const { finish, steps, children } = await open();
      steps.effect = failingFor('bad', () => new Refused());
      const job = await finish(async () => {
        try {
          await steps.reserve('good');
          await steps.echo('bad');
        } finally {
          void children.work('apology');
          void steps.reserve('late');
        }
      });
      expect(job).toMatchObject({ state: 'dead', error: { name: 'Refused' } });
      expect(children.log).toEqual(['apology']);
      expect(steps.log).toEqual(['reserve good', 'echo bad', 'release good good']);
    });

    it('retries a step that has only a catch, and not one whose then has lost a race', async () => {
      const { finish, steps } = await open();
      steps.effect = (value) =>
        value === 'lost' || steps.log.length < 3 ? fail(new Error('Down.')) : value;
      const job = await finish(async (flow) => {
        await Promise.race([steps.echo('lost').then(String), flow.sleep('1s')]);
        void steps.echo('unawaited').catch(() => {});
      }, '1h');
      expect(job.state).toBe('completed');
      expect(steps.log).toEqual(['echo lost', 'echo unawaited', 'echo unawaited']);
    });

    it('finishes a step that nobody awaits, but does not retry one that has lost a race', async () => {
      const { finish, steps } = await open();
      steps.effect = (value) =>
        value === 'lost' || steps.log.length < 4 ? fail(new Error('Down.')) : value;
      const job = await finish(async (flow) => {
        await Promise.race([steps.echo('lost'), flow.sleep('1s')]);
        await flow.sleep('1h');
        void steps.echo('unawaited');
      }, '2h');
      expect(job.state).toBe('completed');
      expect(steps.log).toEqual(['echo lost', ...Array(3).fill('echo unawaited')]);
    });

    it('aborts a running step at a cancel, and undoes it with no result', async () => {
      const { start, steps, jobs } = await open({ workers: true });
      const reached = latch();
      steps.effect = (value) =>
        value === 'a' ? 'A' : (reached.open(), once(currentTask().signal, 'abort'));
      const id = await start(async () => {
        for (const value of 'abc') await steps.reserve(value);
      });
      await reached.opened;
      expect(await jobs.cancel(id)).toBe(true);
      expect((await jobs.finished(id)).state).toBe('cancelled');
      expect(steps.log).toEqual(['reserve a', 'reserve b', 'release undefined b', 'release A a']);
    });

    it('undoes with no replay, and goes on after an undo that has failed', async () => {
      const { finish, steps, jobs, run, flows } = await open();
      const { id } = await finish(async (flow) => {
        for (const value of 'abc') await steps.reserve(value);
        await flow.sleep('1d');
      });
      flows.body = () => fail(new Error('It must not be replayed.'));
      steps.undoEffect = failingFor('b', () => new Error('Stuck.'));
      await jobs.cancel(id);
      await run('1h');
      expect(await jobs.get(id)).toMatchObject({ state: 'dead', error: { message: 'Stuck.' } });
      expect((await jobs.steps(id)).map(({ undo }) => undo && [undo.state, undo.attempts])).toEqual(
        [undefined, ['failed', 2], ['completed', 1], undefined],
      );
      await expect(jobs.retry(id, { from: 'Steps.reserve#1' })).rejects.toThrow('the undo of');

      steps.undoEffect = () => {};
      await jobs.retry(id);
      await run();
      expect((await jobs.get(id)).state).toBe('cancelled');
      expect(steps.log.slice(3)).toEqual([...'cbbba'].map((value) => `release ${value} ${value}`));
    });

    it('runs no undo for a delete', async () => {
      const { finish, steps, jobs, run } = await open();
      const { id } = await finish(async (flow) => (await steps.reserve('a'), flow.sleep('1h')));
      expect(await jobs.delete(id)).toBe(true);
      await run('1h');
      expect([steps.log, await jobs.steps(id)]).toEqual([['reserve a'], []]);
    });

    it('repeats a step and what came after it, with new keys, and leaves its sibling', async () => {
      const { finish, steps, jobs, run } = await open();
      steps.effect = failingFor('d', () => new Refused());
      const { id } = await finish(async () => {
        await steps.echo('a');
        await Promise.all([steps.echo('b'), steps.other('sibling')]);
        return [await steps.echo('c'), await steps.echo('d')];
      });
      await expect(jobs.retry(id, { from: 'Steps.echo' })).rejects.toThrow(
        "no step 'Steps.echo'. Its last steps: 'Steps.echo#1'",
      );

      steps.effect = (value) => value;
      expect(await jobs.retry(id, { from: 'Steps.echo#2' })).toBe(true);
      await run();
      expect((await jobs.get(id)).result).toEqual(['c', 'd']);
      expect(steps.log.slice(5)).toEqual(['echo b', 'echo c', 'echo d']);
      expect(new Set(steps.keys).size).toBe(8);
      expect(await jobs.retry(id, { from: 'Steps.echo#2' })).toBe(false);
    });

    it('lets new code take over from the step that is repeated', async () => {
      const { finish, steps, jobs, run, flows } = await open();
      steps.effect = failingFor('typo', () => new Error('Down.'));
      const { id } = await finish(() => steps.echo('typo'), '1h');
      flows.body = () => steps.other('mended');
      await jobs.retry(id, { from: 'Steps.echo#1' });
      await run();
      expect(await jobs.steps(id, { withValues: true })).toMatchObject([
        { name: 'Steps.other#1', args: ['mended'], result: 'mended' },
      ]);
    });
  });
