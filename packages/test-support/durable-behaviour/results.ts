import { describe, expect, it, jest } from '@jest/globals';
import { Async } from 'nestjs-async';
import { currentJob, enqueued, JobCancelledError, JobDeadlockError } from 'nestjs-async/durable';
import { Durable, JobNotFoundError, resultOf, withJobOptions } from 'nestjs-async/durable';
import { lastValueFrom, tap } from 'rxjs';
import { latch, until } from '../waiting.js';
import { Gone, type Start } from './start.js';

const idle = { workers: false };

class Maths {
  behaviour: (value) => unknown = (value) => value;

  @Durable('maths')
  async work(value?: unknown): Promise<unknown> {
    return this.behaviour(value);
  }
}

class Helper {
  @Async()
  async run(work: () => unknown): Promise<unknown> {
    return await work();
  }
}

export function describeResults(start: Start) {
  async function startBoth(options = {}) {
    const web = await start({}, { ...options, ...idle }, [Maths]);
    const worker = await start({}, options, [Maths]);
    return { ...web, maths: web.app.get(Maths), worker: worker.app.get(Maths) };
  }

  describe('resultOf', () => {
    it('gives what the method has returned in another process, and a plain call nothing', async () => {
      const { maths } = await startBoth();
      const values = [{ at: new Date(0) }, 0, null, false, undefined];
      expect(await Promise.all(values.map((value) => resultOf(maths.work(value))))).toEqual(values);
      expect(await maths.work(1)).toBeUndefined();
    });

    it('is told of the end, and needs no poll', async () => {
      const { maths, worker, jobs } = await startBoth();
      const farOff = await enqueued(withJobOptions(maths, { delay: '1d' }).work());
      jobs.finished(farOff.id).catch(() => {});
      // No poll comes due.
      const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now());
      try {
        for (const value of [1, 2, 3]) {
          const gate = latch();
          worker.behaviour = () => gate.opened.then(() => value);
          const call = maths.work();
          const result = resultOf(call);
          const { id } = await enqueued(call);
          await until(async () => (await jobs.get(id)).state === 'running');
          gate.open();
          expect(await result).toBe(value);
        }
      } finally {
        clock.mockRestore();
      }
    });

    it("rejects with the job's error, at a cancel and at its timeout", async () => {
      const { work, maths, worker, jobs } = await startBoth();
      worker.behaviour = () =>
        Promise.reject(new Gone('no more', { cause: new RangeError('why') }));
      await expect(
        resultOf(withJobOptions(maths, { maxAttempts: 1 }).work()),
      ).rejects.toMatchObject({
        name: 'Gone',
        message: 'no more',
        cause: { name: 'RangeError' },
      });

      const late = withJobOptions(work, { id: 'late', delay: '1d' });
      await expect(resultOf(late.run(), { timeout: 20 })).rejects.toThrow('has not finished');
      const cancelled = resultOf(late.run()).catch((error) => error);
      await jobs.cancel('late');
      expect(await cancelled).toBeInstanceOf(JobCancelledError);
      await expect(resultOf(Promise.resolve())).rejects.toThrow('proxyOf(this)');
    });

    it('gives a result though nothing is kept, and never a false undefined', async () => {
      const { maths, worker, jobs } = await startBoth({ keepFinished: 0 });
      expect(await resultOf(maths.work('kept'))).toBe('kept');

      const call = maths.work('dropped');
      const { id } = await enqueued(call);
      await until(async () => !(await jobs.get(id)));
      await expect(resultOf(call)).rejects.toThrow('no longer kept');

      worker.behaviour = () => ({ stream() {} });
      await expect(resultOf(maths.work())).rejects.toThrow('result.stream is a function');
    });

    it('stops waiting in a job that is cancelled', async () => {
      const { add, work, jobs } = await start();
      const ended = latch<unknown>();
      work.behaviour = () =>
        resultOf(withJobOptions(work, { delay: '1d' }).run()).catch(ended.open);
      const id = await add();
      await until(async () => (await jobs.count({ state: 'delayed' })) === 1);
      await jobs.cancel(id);
      expect(await ended.opened).toBeInstanceOf(JobCancelledError);
    });
  });

  describe('a job that is stopped while it awaits others', () => {
    class Children {
      @Durable('children', { delay: '1d' })
      async plain(): Promise<void> {}

      @Durable('children', { debounce: { wait: '1d', key: (key) => key } })
      async debounced(_key: string, _by?: string): Promise<void> {}
    }

    async function startParent(method = {}) {
      const parent = await start(method, {}, [Children, Helper]);
      const { app, jobs } = parent;
      const child = (tag, options = {}) =>
        withJobOptions(app.get(Children), { tags: [tag], ...options });
      const tagsOf = async (state) =>
        (await jobs.list({ queue: 'children', state })).items.flatMap(({ tags }) => tags).sort();
      return { ...parent, child, tagsOf, helper: app.get(Helper) };
    }

    it('cancels those that its calls have created, and no other', async () => {
      const { add, work, jobs, child, helper, tagsOf } = await startParent();
      await child('duplicate', { dedupeKey: 'taken' }).plain();
      await child('same id', { id: 'taken' }).plain();
      const ended = latch();
      work.behaviour = async () => {
        helper.run(() => resultOf(child('fired').plain())).catch(() => {});
        resultOf(child('not awaited').plain()).catch(() => {});
        await Promise.allSettled([
          resultOf(child('duplicate', { dedupeKey: 'taken' }).plain()),
          resultOf(child('same id', { id: 'taken' }).plain()),
          resultOf(child('own').plain()),
          resultOf(child('own key', { dedupeKey: 'free' }).plain()),
          resultOf(child('own debounce').debounced('a')),
          resultOf(child('replaced').debounced('b')),
          helper.run(() => resultOf(child('own by helper').plain())),
          enqueued(child('finished').plain()).then(({ id }) => jobs.finished(id)),
        ]);
        await resultOf(child('clean-up').plain()).catch(() => ended.open());
      };
      const id = await add();
      await until(async () => (await tagsOf('delayed')).length === 10);
      await child('replaced').debounced('b', 'somebody else');
      await jobs.cancel(id);
      await ended.opened;

      expect(await tagsOf('cancelled')).toEqual([
        'own',
        'own by helper',
        'own debounce',
        'own key',
      ]);
      expect(await tagsOf('delayed')).toHaveLength(7);
    });

    it('cancels one at its timeout, also if it was busy until then', async () => {
      const { add, work, child, tagsOf } = await startParent({ timeout: 1 });
      const [timedOut, ended] = [latch(), latch()];
      work.behaviour = async () => {
        // Due after the job's own timer.
        setTimeout(timedOut.open, 2);
        await timedOut.opened;
        await resultOf(child('own').plain()).catch(() => ended.open());
      };
      await add();
      await ended.opened;
      expect(await tagsOf('cancelled')).toEqual(['own']);
    });

    it('cancels none at the end of the wait alone, or at a shutdown', async () => {
      const { app, add, work, child } = await startParent();
      const { tagsOf, jobs } = await startParent({ name: 'Other.run' });
      work.behaviour = async () => {
        await resultOf(child('given up').plain(), { timeout: 1 }).catch(() => {});
        await resultOf(child('awaited').plain());
      };
      await add();
      await until(async () => (await jobs.count({ queue: 'children' })) === 2);
      await app.close();
      expect(await tagsOf('delayed')).toEqual(['awaited', 'given up']);
    });
  });

  describe('watch', () => {
    it('tells each change of state and progress in another process, and completes', async () => {
      const { maths, worker, jobs } = await startBoth();
      const seen = [];
      worker.behaviour = async () => {
        for (const step of [1, 2]) {
          currentJob().setProgress(step);
          await until(() => seen.includes(`running ${step}`));
        }
        return 'done';
      };
      const { id } = await enqueued(withJobOptions(maths, { delay: '1d' }).work());
      const note = tap(({ state, progress }) => seen.push(`${state} ${progress}`));
      const last = lastValueFrom(jobs.watch(id).pipe(note));
      await until(() => seen.length > 0);
      await jobs.promote(id);
      expect(await last).toMatchObject({ state: 'completed', result: 'done' });
      expect(seen.filter((each) => !/(waiting|running) undefined/.test(each))).toEqual([
        'delayed undefined',
        'running 1',
        'running 2',
        'completed 2',
      ]);
    });

    it('fails for no job, and at shutdown', async () => {
      const { app, add, jobs } = await start({}, idle);
      await expect(lastValueFrom(jobs.watch('none'))).rejects.toThrow(JobNotFoundError);
      const open = lastValueFrom(jobs.watch(await add())).catch((error) => error);
      await app.close();
      expect((await open).message).toContain('has shut down');
    });
  });
}

/** These take seconds of real time. */
export function describeDeadlocks(start: Start) {
  describe('jobs that await children on their own queue', () => {
    const options = { queues: { work: { concurrency: 2 } } };

    it('get an error that names @Workflow, in every process', async () => {
      const processes = [await start({}, options), await start({}, options)];
      const [errors, allRun] = [[], latch()];
      let parents = 0;
      for (const { work, jobs, add } of processes) {
        work.behaviour = async (how) => {
          if (how === 'child') return;
          if (++parents === 4) allRun.open();
          await allRun.opened;
          const end =
            how === 'result' ? resultOf(work.run('child')) : jobs.finished(await add('child'));
          await end.catch((error) => errors.push(error));
        };
      }
      const { work, jobs } = processes[0];
      await Promise.all(['result', 'finished', 'result', 'finished'].map((how) => work.run(how)));
      await until(async () => (await jobs.count({ state: 'completed' })) === 8);

      // Once one process has freed its slots, the waits of the other may end by themselves.
      expect(errors.length).toBeGreaterThanOrEqual(2);
      expect(errors[0]).toBeInstanceOf(JobDeadlockError);
      expect(errors[0].message).toMatch(/'work'.*Work\.run.*@Workflow/);
      const health = await Promise.all(processes.map((each) => each.jobs.health()));
      expect(health).toContainEqual(
        expect.objectContaining({ ok: false, stalledQueues: ['work'] }),
      );
    });

    it('get an error if they hold the key that the children need, and only then', async () => {
      const gate = latch();
      async function startParents(name, method, count) {
        const options = { name, queue: name, ...method };
        const processes = [await start(options), await start(options)];
        const [errors, allRun] = [[], latch()];
        let parents = 0;
        for (const { work } of processes) {
          work.behaviour = async (role) => {
            if (role === 'child') return gate.opened;
            if (++parents === count) allRun.open();
            await allRun.opened;
            await resultOf(work.run('child')).catch((error) => errors.push(error));
          };
        }
        const { work, jobs } = processes[0];
        for (let parent = 0; parent < count; parent++) await work.run('parent');
        await allRun.opened;
        const isDone = async () => (await jobs.count({ name, state: 'completed' })) === 2 * count;
        return { errors, isDone };
      }
      const roomy = await startParents('roomy', { concurrencyLimit: { max: 3 } }, 2);
      // Its wait outlives it, and so holds nothing.
      const gone = await start({ name: 'gone', queue: 'gone', concurrencyLimit: { max: 1 } });
      const [outlived, childRuns] = [latch(), latch()];
      gone.work.behaviour = (role) => {
        if (role === 'child') return (childRuns.open(), gate.opened);
        resultOf(gone.work.run('child')).then(() => outlived.open('ended'), outlived.open);
      };
      await gone.work.run('parent');
      await childRuns.opened;
      const stuck = [
        await startParents('limited', { concurrencyLimit: { max: 2 } }, 2),
        await startParents('debounced', { debounce: { wait: 0 } }, 1),
      ];
      await until(() => stuck.every(({ errors }) => errors.length > 0));
      gate.open();
      for (const { isDone } of [roomy, ...stuck]) await until(isDone);

      expect([roomy.errors, await outlived.opened]).toEqual([[], 'ended']);
      for (const { errors } of stuck) {
        expect(errors[0]).toBeInstanceOf(JobDeadlockError);
        expect(errors[0].message).toMatch(/another key/);
      }
    });

    it('get an error through a helper, beside a worker that lacks the method, and in a circle', async () => {
      const outcomes = {};
      const note = (name, wait) =>
        wait.then(
          () => void (outcomes[name] ??= 'ended'),
          (error) => void (outcomes[name] ??= error),
        );
      const startAlone = (name) =>
        start({ name, queue: name }, { queues: { [name]: { concurrency: 1 } } }, [Helper]);

      // It keeps its slot, but awaits neither its helper nor its own end.
      const [fired, gate] = [await startAlone('fired'), latch()];
      fired.work.behaviour = (role) => {
        if (role === 'child') return;
        void fired.app.get(Helper).run(() => note('fired', resultOf(fired.work.run('child'))));
        void note('own end', fired.jobs.finished(currentJob().id));
        return gate.opened;
      };
      await fired.add();

      const helped = await startAlone('helped');
      const helper = helped.app.get(Helper);
      helped.work.behaviour = (role) =>
        role === 'child' ||
        helper.run(() => helper.run(() => note('helped', resultOf(helped.work.run('child')))));

      const shared = await startAlone('shared');
      await start({ name: 'other', queue: 'shared' });
      shared.work.behaviour = (role) =>
        role === 'child' || note('shared', resultOf(shared.work.run('child')));

      // Each process runs one of the two jobs, and stores the other's as a duplicate.
      const circle = { name: 'circle', queue: 'circle', dedupeKey: (key) => key };
      const one = { queues: { circle: { concurrency: 2 } } };
      const [a, b] = [await start(circle, one), await start(circle, one)];
      const bothRun = latch();
      a.work.behaviour = (key) =>
        key === 'bystander'
          ? note('bystander', resultOf(a.work.run('b')))
          : bothRun.opened.then(() => note('circle', resultOf(a.work.run('b'))));
      b.work.behaviour = () => (bothRun.open(), note('circle', resultOf(b.work.run('a'))));
      await b.jobs.pause('circle', { local: true });
      await a.add('a');
      await until(() => a.work.runs.length === 1);
      await a.jobs.pause('circle', { local: true });
      await b.jobs.resume('circle', { local: true });
      await b.add('b');
      await bothRun.opened;
      await b.jobs.pause('circle', { local: true });
      await a.jobs.resume('circle', { local: true });
      await Promise.all([a.add('bystander'), helped.add(), shared.add()]);

      await until(() =>
        ['helped', 'shared', 'circle', 'bystander'].every((each) => outcomes[each]),
      );
      gate.open();
      await until(() => outcomes['fired'] && outcomes['own end']);
      expect(outcomes).toEqual({
        helped: expect.any(JobDeadlockError),
        shared: expect.any(JobDeadlockError),
        circle: expect.any(JobDeadlockError),
        bystander: 'ended',
        fired: 'ended',
        'own end': 'ended',
      });
      expect(outcomes['circle'].message).toMatch(/'circle' waits for circle.*in turn/);
    });

    it('go on waiting while another process is merely busy', async () => {
      const one = { queues: { work: { concurrency: 1 } } };
      const busy = await start({}, one);
      const gate = latch();
      busy.work.behaviour = () => gate.opened;
      await busy.add('long');
      await until(() => busy.work.runs.length === 1);

      const { work, jobs } = await start({}, one);
      work.behaviour = () => resultOf(work.run('child'));
      const { id } = await enqueued(work.run('parent'));
      await expect(jobs.finished(id, { timeout: '8s' })).rejects.toThrow('has not finished');
      gate.open();
      expect(await jobs.finished(id)).toMatchObject({ attempts: [{ outcome: 'completed' }] });
    });
  });
}
