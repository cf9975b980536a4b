import { setImmediate as nextTurn, setTimeout as pause } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, it, jest } from '@jest/globals';
import { currentJob, Durable, enqueued, withJobOptions } from 'nestjs-async/durable';
import { replayWorkflows, skipBackoff } from 'nestjs-async/testing';
import { currentWorkflow, Workflow } from 'nestjs-async/workflows';
import { latch, until } from '@nestjs-async/test-support';
import type { Suite } from '../engines.js';
import { Approved, Expired, failingFor, Refused } from '../support.js';

export const replaySuite: Suite = (open) =>
  describe('replay', () => {
    it('runs each step once, under a key of its own, and gives the result', async () => {
      const { finish, steps, statesOf } = await open();
      const job = await finish(async (flow) => {
        let sum = 0;
        for (const value of [1, 2]) sum += await steps.echo(value);
        await flow.sleep('3d');
        return sum + (await steps.other(4));
      }, '3d');

      expect(job).toMatchObject({ state: 'completed', result: 7, isWorkflow: true });
      expect(steps.log).toEqual(['echo 1', 'echo 2', 'other 4']);
      const names = ['Steps.echo#1', 'Steps.echo#2', 'sleep#1', 'Steps.other#1'];
      expect(await statesOf(job.id)).toEqual(names.map((name) => `${name} completed`));
      expect(steps.keys).toEqual(names.toSpliced(2, 1).map((name) => `${job.id}:${name}`));
    });

    it('makes a step a plain call outside a workflow, and inside another step', async () => {
      const { finish, steps, statesOf } = await open();
      expect(await steps.other('plain')).toBe('plain');
      steps.effect = (value) => (value === 'outer' ? steps.other('inner') : value);
      const job = await finish(() => steps.echo('outer'));

      expect(job.result).toBe('inner');
      expect(await statesOf(job.id)).toEqual(['Steps.echo#1 completed']);
    });

    it('hides a suspension from catch and finally', async () => {
      const { start, run, jobs } = await open();
      const seen = [];
      const id = await start(async (flow) => {
        try {
          await flow.sleep('1d');
        } catch {
          seen.push('catch');
        } finally {
          seen.push('finally');
        }
      });
      await run('23h');
      expect(await jobs.get(id)).toMatchObject({ state: 'delayed', waitingFor: 'sleep' });
      expect(seen).toEqual([]);
      await run('1h');
      expect(seen).toEqual(['finally']);
    });

    it.each(['before', 'after'] as const)(
      'gives parallel branches their own results, with a crash %s any write',
      async (moment) => {
        const { finish, steps, crashAt } = await open();
        steps.effect = async (value) => {
          for (let turns = (value.charCodeAt(0) * 7 + Number(value[1])) % 4; turns > 0; turns--)
            await nextTurn();
          return value;
        };
        const branch = async (name) =>
          (await steps.echo(`${name}1`)) +
          (await steps.echo(`${name}2`)) +
          (await steps.echo(`${name}3`));
        for (let last = 1; last <= 6; last++) {
          crashAt((write) => (write === last ? moment : undefined));
          const job = await finish(() => Promise.all([...'ABC'].map(branch)), '2s');
          expect(job.result).toEqual(['A1A2A3', 'B1B2B3', 'C1C2C3']);
        }
      },
    );

    it('keeps the first winner of a race', async () => {
      const { finish, steps } = await open();
      const hasWon = latch();
      steps.effect = async (value) => {
        if (value === 'slow') await hasWon.opened;
        if (value === 'next') hasWon.open();
        return value;
      };
      const job = await finish(async (flow) => {
        const winner = await Promise.race([steps.echo('slow'), steps.echo('fast')]);
        await steps.other('next');
        await flow.sleep('1h');
        return winner;
      }, '1h');

      expect(job.result).toBe('fast');
      expect(steps.log).toEqual(['echo slow', 'echo fast', 'other next']);
    });

    it('gives the same Date, and a refusal of the same class, on every run', async () => {
      const { finish, steps } = await open();
      const date = new Date(5);
      steps.effect = (value) => (value === 'date' ? date : Promise.reject(new Expired('card')));
      const seen = [];
      await finish(async (flow) => {
        const copy = await steps.echo('date');
        const error = await steps.echo('refuse').catch((thrown) => thrown);
        seen.push([
          copy === date,
          copy.getTime(),
          error instanceof Expired,
          error.advice,
          error.message,
        ]);
        await flow.sleep('1h');
      }, '1h');

      expect(seen.length).toBeGreaterThan(1);
      for (const each of seen)
        expect(each).toEqual([false, 5, true, 'Renew card.', 'It was refused.']);
      expect(new Refused() instanceof Expired).toBe(false);
    });

    it('takes no class of the same name and another parent for that of a refusal', async () => {
      const { finish, steps } = await open();
      class Blocked extends Refused {}
      const stranger = { Expired: class extends Blocked {} }.Expired;
      steps.effect = () => Promise.reject(new Expired());
      const job = await finish(async () => {
        const error = await steps.echo().catch((thrown) => thrown);
        return [stranger, Blocked, Expired, Refused].map((type) => error instanceof type);
      });
      expect(job.result).toEqual([false, false, true, true]);
      const others: unknown[] = [null, 1, new Expired(), new Error()];
      expect(others.map((each) => each instanceof Refused)).toEqual([false, false, true, false]);
    });

    it("keeps a step from changing the body's own values", async () => {
      const { finish, steps } = await open();
      steps.effect = (list) => list.push('changed');
      const job = await finish(async () => {
        const list = [];
        await steps.echo(list);
        return list;
      });
      expect(job.result).toEqual([]);
    });

    it('names the cure for a step that was renamed', async () => {
      const { app, start, run, steps, flows } = await open();
      await start(async (flow) => (await steps.echo('a'), flow.sleep('1h')));
      await run();
      flows.body = () => steps.other('a');
      const [{ error }] = await replayWorkflows(app);
      expect(error.message).toContain("@Step({ name: 'Steps.echo' })");
    });

    const deploys = {
      'renames a step': (steps) => async (flow) => (
        await steps.other('a'),
        await steps.echo('b'),
        flow.sleep('1h')
      ),
      'inserts a step': (steps) => async (flow) => (
        await steps.echo('a'),
        await steps.other('x'),
        await steps.echo('b'),
        flow.sleep('1h')
      ),
      'removes a step': (steps) => async (flow) => (
        await steps.echo('a'),
        await flow.sleep('1h'),
        steps.other('x')
      ),
      'reorders steps': (steps) => async (flow) => (
        await steps.echo('b'),
        await steps.echo('a'),
        flow.sleep('1h')
      ),
      'returns early': (steps) => async () => void (await steps.echo('a')),
    };
    it.each(Object.keys(deploys))(
      'runs nothing after a deploy that %s, and goes on after a rollback',
      async (deploy) => {
        const { app, start, run, steps, flows, jobs } = await open();
        const released = async (flow) => {
          await steps.echo('a');
          await steps.echo('b');
          await flow.sleep('1h');
          return steps.echo('c');
        };
        const id = await start(released);
        await run();
        expect(await replayWorkflows(app)).toEqual([]);

        flows.body = deploys[deploy](steps);
        const error = expect.objectContaining({
          name: 'WorkflowMismatchError',
          message: expect.stringMatching(
            /recorded Steps.echo#\d, but the code asks for|argument 1 of Steps.echo#1/,
          ),
        });
        expect(await replayWorkflows(app)).toEqual([{ id, name: 'Flows.run', error }]);
        await run('1h');
        expect(await jobs.get(id)).toMatchObject({ state: 'delayed', waitingFor: 'retry', error });
        await run('6m');
        expect(await jobs.get(id)).toMatchObject({ state: 'dead', error });
        expect(steps.log).toEqual(['echo a', 'echo b']);

        flows.body = released;
        await jobs.retry(id);
        await run();
        expect(await jobs.get(id)).toMatchObject({ state: 'completed', result: 'c' });
      },
    );

    it('goes on by itself if a release that fits gets it in time', async () => {
      const { start, run, steps, flows, jobs } = await open();
      const released = async (flow) => (
        await flow.sleep('1h'),
        await flow.sleep('1h'),
        steps.echo('a')
      );
      const id = await start(released);
      await run();
      flows.body = () => steps.other();
      await run('1h');
      expect((await jobs.get(id)).error.name).toBe('WorkflowMismatchError');
      flows.body = released;
      await run('1m');
      expect((await jobs.get(id)).error).toBeUndefined();
      await run('1h');
      expect(await jobs.get(id)).toMatchObject({ state: 'completed', result: 'a' });
    });

    it('takes a change ahead of a run as it is, and an earlier one behind changed()', async () => {
      const { start, run, steps, jobs } = await open();
      const old = await start(
        async (flow, name) => void (await steps.echo(name), await flow.sleep('1h')),
        'old',
      );
      await run();
      const next = await start(async (flow, name) => {
        if (flow.changed('check')) await steps.other(name);
        await steps.echo(name);
        await flow.sleep('1h');
        await steps.other('ahead');
        return flow.changed('check');
      }, 'new');
      await run('1h');

      expect([(await jobs.get(old)).result, (await jobs.get(next)).result]).toEqual([false, true]);
      expect(steps.log).toEqual([
        'echo old',
        'other new',
        'echo new',
        'other ahead',
        'other ahead',
      ]);
    });

    it('takes over a job whose method has become a workflow, and refuses the reverse', async () => {
      class Before {
        @Durable({ name: 'changing' })
        async run() {}
      }
      class After {
        @Workflow({ name: 'changing' })
        async run() {
          await after.steps.echo('a');
          await currentWorkflow().sleep('1h');
          await after.steps.echo('b');
        }
      }
      const before = await open({}, { providers: [Before] });
      const after = await open({}, { providers: [After], keepsJobs: true });
      const { id } = await enqueued(before.app.get(Before).run());
      await after.run();
      await before.run('1h');
      expect((await before.jobs.get(id)).error.message).toContain('is no longer a @Workflow');
      await after.jobs.retry(id);
      await after.run();
      expect(after.steps.log).toEqual(['echo a', 'echo b']);
    });

    it('finds a random argument in a test, before its step runs', async () => {
      const { finish, steps } = await open();
      const job = await finish(() => steps.echo(Math.random()));
      expect(job).toMatchObject({ state: 'dead', error: { name: 'WorkflowMismatchError' } });
      expect(steps.log).toEqual([]);
    });

    it('stops a body that awaits I/O, or calls an @Async method, whatever it catches', async () => {
      const { finish, steps } = await open();
      const stray = await finish(async () => (await pause(1), steps.echo()));
      expect(stray.error.message).toMatch(/awaits something that is not a step.*@Step/);
      const called = await finish(() => steps.background().catch(() => steps.echo()));
      expect(called.error.message).toMatch(/calls Steps.background, which has @Async.*@Step/);
      expect(steps.log).toEqual([]);
    });

    it('stops a body whose I/O ends beside a step', async () => {
      const { finish, steps } = await open();
      const [io, asked] = [latch(), latch()];
      steps.effect = () => (io.open(), asked.opened);
      const beside = () => io.opened.then(() => (asked.open(), steps.other()));
      const job = await finish(() => Promise.all([steps.echo(), beside()]));
      expect(job.error.name).toBe('WorkflowUsageError');
      expect(steps.log).toEqual(['echo undefined']);
    });

    it('reports a body whose own timer ends after it was suspended', async () => {
      const { finish, steps, uncaught } = await open();
      const timer = latch();
      const { id } = await finish(async (flow) => {
        await Promise.race([flow.waitFor(Approved, { timeout: 'never' }), timer.opened]);
        await steps.echo();
      });
      timer.open();
      await nextTurn();
      expect(uncaught).toMatchObject([{ error: { name: 'WorkflowUsageError' }, task: { id } }]);
      expect(steps.log).toEqual([]);
    });

    it('names a sleep or a wait inside a step, and does not retry it', async () => {
      const { finish, steps } = await open();
      steps.effect = () => currentWorkflow().sleep('1s');
      const inStep = await finish(() => steps.echo());
      expect(inStep.error.message).toMatch(/in Steps.echo, outside the body.*cannot sleep or wait/);
      const inJoin = await finish((flow) => flow.join(() => flow.sleep('1s')));
      expect(inJoin).toMatchObject({
        state: 'dead',
        error: { message: expect.stringContaining('sleep() was called') },
      });
    });

    it('resumes in another process, which a worker that has lost the job does not disturb', async () => {
      const first = await open();
      const second = await open({}, { keepsJobs: true });
      const [reached, gate] = [latch(), latch()];
      first.steps.effect = (value) =>
        value === 2 ? (reached.open(), gate.opened.then(() => 'stale')) : value;
      const bodyOn =
        ({ steps }) =>
        async () => [await steps.echo(1), await steps.echo(2), await steps.echo(3)];
      second.flows.body = bodyOn(second);
      const id = await first.start(bodyOn(first));
      const running = first.run();
      await reached.opened;

      await second.engine.worker.evict((await first.jobs.workers())[0].id, 0);
      await second.run();
      gate.open();
      await running;
      expect(await first.jobs.get(id)).toMatchObject({ state: 'completed', result: [1, 2, 3] });
      expect([first.steps.log, second.steps.log]).toEqual([
        ['echo 1', 'echo 2'],
        ['echo 2', 'echo 3'],
      ]);
      expect((await first.jobs.steps(id, { withValues: true }))[1].result).toBe(2);
    });

    it('stores a running step at shutdown, and leaves the next to another process', async () => {
      const first = await open({ workers: true });
      const [reached, gate] = [latch(), latch()];
      first.steps.effect = (value) => (reached.open(), gate.opened.then(() => value));
      const bodyOn =
        ({ steps }) =>
        async () => [await steps.echo(1), await steps.echo(2)];
      const id = await first.start(bodyOn(first));
      await reached.opened;
      const closing = first.app.close();
      await until(() => first.runtime.lifecycle.isShuttingDown);
      gate.open();
      await closing;

      const second = await open({}, { keepsJobs: true });
      second.flows.body = bodyOn(second);
      await second.run();
      expect((await second.jobs.get(id)).result).toEqual([1, 2]);
      expect([first.steps.log, second.steps.log]).toEqual([['echo 1'], ['echo 2']]);
    });

    it('makes one small write for each step, also for the thousandth', async () => {
      const { start, jobs, steps, crashAt, engine } = await open();
      const sizes = [];
      crashAt((_, entries) => void sizes.push(JSON.stringify(entries).length));
      const reads = [
        jest.spyOn(engine.workflows, 'entries'),
        jest.spyOn(engine.workflows, 'inboxes'),
      ];
      let runs = 0;
      const id = await start(async () => {
        runs++;
        for (let step = 0; step < 1_000; step++) await steps.echo(step);
      });
      await jobs.runDue();

      expect([runs, sizes.length, ...reads.map(({ mock }) => mock.calls.length)]).toEqual([
        1, 1_001, 0, 0,
      ]);
      expect(sizes[999]).toBeLessThan(sizes[1] + 20);
      expect((await jobs.get(id)).state).toBe('completed');
    });

    it('lets go of the bodies that wait', async () => {
      const { flows, jobs } = await open();
      const held = [];
      flows.body = async (flow) => {
        const state = {};
        held.push(new WeakRef(state));
        await flow.sleep('1d');
        return state;
      };
      await Promise.all(Array.from({ length: 300 }, () => flows.run()));
      await jobs.runDue();
      expect(await jobs.count({ state: 'delayed' })).toBe(300);

      setFlagsFromString('--expose-gc');
      await nextTurn();
      runInNewContext('gc')();
      expect(held.filter((each) => each.deref()).length).toBeLessThan(20);
    });

    it('is a dead letter with no undo once its history has 10 MB', async () => {
      const { start, jobs, steps } = await open();
      steps.effect = (value) => (value === 'first' ? value : 'x'.repeat(1_000_000));
      const id = await start(async () => {
        await steps.reserve('first');
        for (;;) await steps.echo();
      });
      await jobs.runDue();
      expect((await jobs.get(id)).error.name).toBe('WorkflowLimitError');
      expect(steps.log).toEqual(['reserve first', ...Array(12).fill('echo undefined')]);
    });

    it('is a dead letter after 10,000 steps', async () => {
      const { start, jobs, steps } = await open();
      const id = await start(() => Promise.all(Array.from({ length: 10_001 }, () => steps.echo())));
      await jobs.runDue();
      expect((await jobs.get(id)).error.message).toContain('10,000 steps');
    });

    it('goes on for ever by calling itself, under its dedupe key', async () => {
      const { flows, run, steps, jobs } = await open();
      flows.body = async (flow, key, round) => {
        await steps.echo(round);
        await flow.sleep('1d');
        await flows.keyed(key, round + 1);
      };
      const { id } = await enqueued(flows.keyed('a'));
      await run();
      expect(await enqueued(flows.keyed('a'))).toEqual({ id });
      await run('2d');
      expect(steps.log).toEqual(['echo 1', 'echo 2', 'echo 3']);
      expect(await jobs.count({ state: 'delayed' })).toBe(1);
    });

    it.each([undefined, 'before', 'after'] as const)(
      'passes the signals that it has not used to its follow-up, once (crash: %s)',
      async (crash) => {
        const { flows, run, steps, jobs, crashAt } = await open();
        flows.body = async (flow, key, round) => {
          const wait = () => flow.waitFor(Approved, { timeout: 'never' });
          await steps.echo((await wait()).by);
          await Promise.race([wait(), 'lost']);
          await flow.sleep('1h');
          await flows.keyed(key, round + 1);
        };
        const { id } = await enqueued(flows.keyed('a'));
        for (const by of ['ann', 'bob', 'cy']) await jobs.signal(id, new Approved(by));
        const crashes = [crash];
        crashAt((_, entries) =>
          JSON.stringify(entries).includes('isFollowUp') ? crashes.pop() : undefined,
        );
        await run('1d');
        expect(steps.log).toEqual(['echo ann', 'echo bob', 'echo cy']);
      },
    );

    it('passes on no signal that its follow-up has got too, and none to another key', async () => {
      const { flows, run, steps, jobs } = await open();
      steps.effect = async () => {
        for (const { id } of (await jobs.list({ name: 'Flows.keyed' })).items) {
          if (id !== other) await jobs.signal(id, new Approved('both'), { dedupeKey: 1 });
        }
      };
      let other;
      flows.body = async (flow, key, round) => {
        if (round === 2) {
          await flow.sleep('1h');
          const wait = async () => (await flow.waitFor(Approved, { timeout: '1h' }))?.by;
          return [key, await wait(), await wait()];
        }
        other = (await enqueued(flows.keyed('b', 2))).id;
        await flows.keyed(key, 2);
        await steps.echo();
      };
      await flows.keyed('a');
      await run('1d');
      const results = (await jobs.list({ name: 'Flows.keyed' })).items.map(({ id }) =>
        jobs.get(id),
      );
      expect((await Promise.all(results)).map(({ result }) => result).sort()).toEqual([
        ['a', 'both', undefined],
        ['b', undefined, undefined],
        undefined,
      ]);
    });

    it('passes signals on under a dedupe key that was given at the call', async () => {
      const { flows, run, steps, jobs } = await open();
      const keyed = (round) => withJobOptions(flows, { dedupeKey: 'own' }).keyed('a', round);
      flows.body = async (flow, _key, round) => {
        await steps.echo((await flow.waitFor(Approved, { timeout: 'never' })).by);
        await keyed(round + 1);
      };
      const { id } = await enqueued(keyed(1));
      for (const by of ['ann', 'bob']) await jobs.signal(id, new Approved(by));
      await run('1d');
      expect(steps.log).toEqual(['echo ann', 'echo bob']);
    });

    it('reports an unused signal if its follow-up has ended first', async () => {
      const { flows, run, jobs, uncaught } = await open();
      flows.body = async (flow, key, round) => {
        if (round === 2) return;
        await flows.keyed(key, 2);
        await flow.sleep('1h');
      };
      const { id } = await enqueued(flows.keyed('a'));
      await jobs.signal(id, new Approved('ann'));
      await run('1d');
      expect(uncaught.map(({ error }) => error.message)).toEqual([
        expect.stringContaining('has not used the signal Approved, and its follow-up'),
      ]);
    });

    it('ends a backoff, and no sleep, under skipBackoff', async () => {
      const { app, start, run, steps, jobs } = await open();
      steps.effect = failingFor('a', () => new Error('Down.'));
      const id = await start(async (flow) => {
        currentJob().setProgress(0.5);
        await Promise.all([flow.sleep('10s'), steps.echo('a')]);
      });
      await run();
      expect(await jobs.get(id)).toMatchObject({ waitingFor: 'retry', progress: 0.5 });
      expect(await replayWorkflows(app)).toEqual([]);

      steps.effect = (value) => value;
      skipBackoff(app);
      await run();
      expect(steps.log).toEqual(['echo a', 'echo a']);
      expect(await jobs.get(id)).toMatchObject({ state: 'delayed', waitingFor: 'sleep' });
    });
  });
