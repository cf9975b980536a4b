import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { latch, until } from '@nestjs-async/test-support';
import { currentTask, Recover, Retryable } from 'nestjs-async';
import { currentJob, Durable, enqueued, resultOf, RetryLater } from 'nestjs-async/durable';
import { JobCrashedError, LeaseLostError, UnstorableArgumentError } from 'nestjs-async/durable';
import { postgresEngine } from 'nestjs-async/internal/postgres';
import { skipBackoff } from 'nestjs-async/testing';
import { bootDurable, sharedPGlite } from './support.js';

const database = sharedPGlite();

class Refused extends Error {}
class Declined extends Error {}

/** A release of one provider, whose method has these options. */
function release(options = {}) {
  @Injectable()
  class Work {
    readonly runs = [];
    behaviour: (order: unknown) => unknown = () => {};

    @Durable(options)
    @Retryable({ maxAttempts: 2, backoff: '1h' })
    async run(order: unknown): Promise<unknown> {
      this.runs.push(order);
      return await this.behaviour(order);
    }

    @Recover(Declined)
    async recover(): Promise<unknown> {
      return 'recovered';
    }
  }
  return Work;
}

/** The real engine. `store` lets a test replace a call of its worker, and `real` is what it replaces. */
async function start({ method = {}, ...options } = {}) {
  const [store, real] = [{}, {}];
  const engine = {
    async open(context) {
      const opened = await postgresEngine(database, 'nestjs_async').open(context);
      for (const name of ['heartbeat', 'evict', 'claim', 'start', 'save', 'settle']) {
        real[name] = opened.worker[name].bind(opened.worker);
        store[name] = opened.worker[name] = jest.fn(real[name]);
      }
      const isOutage = opened.isOutage.bind(opened);
      opened.isOutage = (error) => !(error instanceof Refused) && isOutage(error);
      return opened;
    },
  };
  const Work = release(method);
  const booted = await bootDurable({ engine, ...options }, { providers: [Work] });
  const work = booted.app.get(Work);
  const add = async (order?: unknown) => (await enqueued(work.run(order))).id;
  return { ...booted, work, add, store, real };
}

const endingsOf = ({ attempts }) => attempts.map(({ outcome }) => outcome);

describe('a result', () => {
  it('is what the method returns, or its @Recover', async () => {
    const { app, work } = await start();
    work.behaviour = () => (currentJob().setResult('replaced'), new Date(7));
    expect(await resultOf(work.run(1))).toEqual(new Date(7));

    skipBackoff(app);
    work.behaviour = () => Promise.reject(new Declined());
    expect(await resultOf(work.run(2))).toBe('recovered');
  });

  it.each([
    ['is returned', () => () => {}],
    ['is given to setResult', () => currentJob().setResult(() => {})],
    ['is given to setProgress', () => [1, 2].forEach(() => currentJob().setProgress(() => {}))],
  ])('that cannot be stored, and %s, is reported and fails nothing', async (_, behaviour) => {
    const { work, jobs, add, uncaught } = await start();
    work.behaviour = behaviour;
    const job = await jobs.finished(await add());
    expect([job.state, job.result, work.runs.length]).toEqual(['completed', undefined, 1]);
    expect(uncaught).toMatchObject([{ error: expect.any(UnstorableArgumentError) }]);
  });

  it('that the store refuses is left out, and those beside it are kept', async () => {
    const { work, jobs, add, uncaught, store, real } = await start({ workers: false });
    work.behaviour = (order) => order;
    store.settle.mockImplementation((all) =>
      all.some(({ result }) => result?.payload.includes('bad'))
        ? Promise.reject(new Refused('too large'))
        : real.settle(all),
    );
    const ids = [await add('one'), await add('bad'), await add('two')];
    await jobs.runDue();
    const records = await Promise.all(ids.map((id) => jobs.get(id)));
    expect(records.map(({ state, result }) => [state, result])).toEqual([
      ['completed', 'one'],
      ['completed', undefined],
      ['completed', 'two'],
    ]);
    expect(uncaught).toMatchObject([
      { error: { cause: expect.any(Refused) }, task: { id: ids[1] } },
    ]);
  });
});

describe('passing trouble', () => {
  it('delays an outcome, and does not change it', async () => {
    const { work, jobs, add, uncaught, store } = await start({ workers: false });
    work.behaviour = () => 'done';
    const fatal = Object.assign(new Error('busy'), { code: 'XX000', severity: 'FATAL' });
    store.settle.mockRejectedValueOnce(fatal).mockRejectedValueOnce(new Error('unheard of'));
    const id = await add();
    await jobs.runDue();
    expect(await jobs.get(id)).toMatchObject({ state: 'completed', result: 'done' });
    expect([work.runs.length, uncaught]).toEqual([1, []]);
  });

  it('with one outcome holds up no other of its batch', async () => {
    const { jobs, add, store, real } = await start({ workers: false });
    const [locked] = [await add(), await add(), await add()];
    store.settle.mockImplementation((all) =>
      all.some(({ claim }) => claim.id === locked) ? Promise.reject(new Error()) : real.settle(all),
    );
    const ran = jobs.runDue();
    await until(async () => (await jobs.count({ state: 'completed' })) === 2);
    store.settle.mockImplementation(real.settle);
    expect(await ran).toBe(3);
  });

  it('that loses the answer to a claim costs the job no attempt and no crash', async () => {
    const { work, jobs, add, store, real } = await start({ workers: false });
    const id = await add(1);
    store.claim.mockImplementationOnce((request) =>
      real.claim(request).then(() => Promise.reject(new Error('lost'))),
    );
    await expect(jobs.runDue()).rejects.toThrow('lost');
    await until(async () => (await jobs.runDue()) > 0);
    expect([work.runs, endingsOf(await jobs.get(id))]).toEqual([[1], ['completed']]);
  });

  it('that delays the answer to a claim past a heartbeat does not hand it back', async () => {
    const { work, jobs, add, store, real } = await start();
    store.claim.mockImplementation(async (request) => {
      const claims = await real.claim(request);
      if (claims.length > 0) await jobs.queueStats();
      return claims;
    });
    await jobs.finished(await add(1));
    expect(work.runs).toEqual([1]);
    expect(store.settle.mock.calls.flat(2)).toMatchObject([{ state: 'completed' }]);
  });

  it.each([
    ['throws', () => BigInt('x'), 'SyntaxError'],
    ['returns a promise', () => Promise.reject(new Error('unseen')), 'TypeError'],
  ])("in a class's decode, which %s, fails one attempt", async (_, fault, name) => {
    class Money {}
    const decode = jest.fn(() => new Money()).mockImplementationOnce(fault);
    const classes = [{ type: Money, encode: () => 1, decode }];
    const { app, work, jobs, add } = await start({ workers: false, classes });
    skipBackoff(app);
    const id = await add(new Money());
    await jobs.runDue();
    expect((await jobs.get(id)).attempts).toMatchObject([
      { attempt: 1, outcome: 'failed', error: { name } },
      { attempt: 2, outcome: 'completed' },
    ]);
    expect(work.runs).toEqual([expect.any(Money)]);
  });
});

describe('the writes for a job', () => {
  it('are a claim and an outcome if it is quick, with its progress in the outcome', async () => {
    const { work, jobs, add, store } = await start({ workers: false });
    work.behaviour = () => currentJob().setProgress({ done: 1 });
    const id = await add();
    // So that no time passes, however busy the machine is.
    const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now());
    await jobs.runDue().finally(() => clock.mockRestore());
    expect(await jobs.get(id)).toMatchObject({ state: 'completed', progress: { done: 1 } });
    expect([store.start, store.save, store.settle].map(({ mock }) => mock.calls.length)).toEqual([
      0, 0, 1,
    ]);
  });

  it('include its progress if it runs on', async () => {
    const { work, jobs, add } = await start();
    const gate = latch();
    work.behaviour = () => (currentJob().setProgress(40), gate.opened);
    const id = await add();
    await until(async () => (await jobs.get(id)).progress === 40);
    const [worker] = await jobs.workers();
    expect(worker).toMatchObject({ pid: process.pid, queues: ['default'], running: 1 });
    gate.open();
    expect((await jobs.finished(id)).attempts).toMatchObject([{ worker: worker.id }]);
  });
});

describe('prefetched jobs', () => {
  const queues = { default: { concurrency: 1 } };

  /** Quick jobs make the worker prefetch. The first job that runs beside prefetched ones is special. */
  async function startBacklog(method, special) {
    const started = await start({ workers: false, queues, method });
    const { work, add, store, real } = started;
    let [claimed, isDone] = [0, false];
    store.claim.mockImplementation(async (request) => {
      const claims = await real.claim(request);
      claimed += claims.length;
      return claims;
    });
    work.behaviour = () => {
      if (isDone || claimed < work.runs.length + 2) return undefined;
      isDone = true;
      return special();
    };
    await Promise.all(Array.from({ length: 100 }, (_, order) => add(order)));
    const handedBack = () =>
      store.settle.mock.calls
        .flat(2)
        .filter(({ state, attempt }) => state === 'waiting' && !attempt);
    return { ...started, handedBack };
  }

  it('go back if a slow job keeps the slot, and still run in their order', async () => {
    const gate = latch();
    const { work, jobs, handedBack } = await startBacklog({}, () => gate.opened);
    const ran = jobs.runDue();
    await until(() => handedBack().length > 0);
    gate.open();
    await ran;
    expect(work.runs).toEqual(Array.from({ length: 100 }, (_, order) => order));
  });

  it('share the writes of their outcomes, which a slow job does not hold up', async () => {
    const [reached, gate] = [latch(), latch()];
    const { work, jobs, store, handedBack } = await startBacklog({}, () => {});
    work.behaviour = (order) => (order === 50 ? (reached.open(), gate.opened) : undefined);
    // No time passes, so the prefetched jobs are never handed back.
    const clock = jest.spyOn(performance, 'now').mockReturnValue(performance.now());
    const ran = jobs.runDue().finally(() => clock.mockRestore());
    await reached.opened;
    await until(async () => (await jobs.count({ state: 'completed' })) === 50);
    expect(store.settle.mock.calls.length).toBeLessThan(25);
    expect(handedBack()).toEqual([]);
    gate.open();
    await ran;
  });

  it('do not start after RetryLater has held their rate key', async () => {
    let runsAtHold;
    const { work, jobs, handedBack } = await startBacklog(
      { rateLimit: { max: 100_000, per: '1m' } },
      () => ((runsAtHold = work.runs.length), Promise.reject(new RetryLater('1h'))),
    );
    await jobs.runDue();
    expect(work.runs).toHaveLength(runsAtHold);
    expect(handedBack().length).toBeGreaterThan(0);
  });
});

describe('crashes', () => {
  /** Claims every due job as a worker that then dies. */
  async function crash(times: number, { isAlone = false } = {}) {
    const ignore = () => {};
    const context = { onTrouble: ignore, onStuck: ignore, onUndelivered: ignore };
    const open = () => postgresEngine(database, 'nestjs_async').open(context);
    const [doomed, other] = [await open(), await open()];
    const info = { host: '', pid: 1, lease: 1, queues: ['default'], methods: {}, revision: 1 };
    await doomed.worker.heartbeat({ ...info, id: 'doomed' }, []);
    await doomed.worker.watch(new Proxy({}, { get: (_, key) => () => key === 'canRun' }));
    for (let token = 1; token <= times; token++) {
      await doomed.worker.heartbeat({ ...info, id: 'doomed' }, []);
      await doomed.worker.catchUp();
      const claims = await doomed.worker.claim({ queue: 'default', token, limit: 9, freeSlots: 9 });
      await doomed.worker.save(claims.map((claim) => ({ claim, isAlone })));
      await other.worker.evict('doomed', 0);
    }
    await doomed.worker.unwatch();
    await Promise.all([doomed.close(), other.close()]);
  }

  it('use up no attempt, and the jobs run side by side again after one has run alone', async () => {
    const { work, jobs, add, store } = await start({ workers: false });
    const ids = [await add(0), await add(1), await add(2), await add(3)];
    await crash(3);
    work.behaviour = (order) => order > 0 && until(() => work.runs.length === 4);
    await jobs.runDue();
    const lone = store.save.mock.calls.flat(2).filter(({ isAlone }) => isAlone);
    expect(lone).toMatchObject([{ claim: { id: ids[0] } }]);
    expect((await jobs.get(ids[3])).attempts.at(-1)).toMatchObject({
      attempt: 1,
      outcome: 'completed',
    });
  });

  it('that go on make each job run alone', async () => {
    const { work, jobs, add } = await start({ workers: false });
    await Promise.all([add(), add(), add(), add()]);
    await crash(5);
    const doneAtStart = [];
    work.behaviour = async () => void doneAtStart.push(await jobs.count({ state: 'completed' }));
    await jobs.runDue();
    expect(doneAtStart).toEqual([0, 1, 2, 3]);
  });

  it('make a dead letter at the fourth, if the job was alone in one of them', async () => {
    const { work, jobs, add, uncaught } = await start({ workers: false });
    await add(1);
    await crash(4, { isAlone: true });
    await jobs.runDue();
    expect(work.runs).toEqual([]);
    expect(uncaught).toMatchObject([{ error: expect.any(JobCrashedError), task: { args: [1] } }]);
  });

  it('abort the job of a worker that was taken for dead, and its outcome changes nothing', async () => {
    const { work, jobs, add, uncaught } = await start();
    const aborted = latch();
    work.behaviour = async () => {
      const { signal } = currentTask();
      signal.addEventListener('abort', () => aborted.open(signal.reason));
      await aborted.opened;
      throw new TypeError('late');
    };
    const id = await add();
    await until(() => work.runs.length === 1);
    await jobs.pause('default');
    const other = await start({ workers: false });
    await other.real.evict((await jobs.workers())[0].id, 0);
    expect(await aborted.opened).toBeInstanceOf(LeaseLostError);
    await jobs.runDue();
    const job = await jobs.get(id);
    expect([job.state, endingsOf(job)]).toEqual(['waiting', ['crashed']]);
    expect(uncaught).toEqual([]);
  });
});

it('a cancelled job keeps its dedupe key until its body has ended', async () => {
  const { work, jobs, add } = await start({ method: { dedupeKey: () => 'same' } });
  const [gate, aborted] = [latch(), latch()];
  work.behaviour = () => {
    currentTask().signal.addEventListener('abort', () => aborted.open());
    return gate.opened;
  };
  const first = await add('first');
  await until(() => work.runs.length === 1);
  await jobs.cancel(first);
  await aborted.opened;
  const second = await add('second');
  const other = await start({ workers: false, method: { dedupeKey: () => 'same' } });
  expect([await other.jobs.runDue(), work.runs]).toEqual([0, ['first']]);
  await other.app.close();
  gate.open();
  expect(await jobs.finished(second)).toMatchObject({ state: 'completed' });
});

it('a pause for one process leaves the jobs to the others', async () => {
  const paused = await start();
  await paused.jobs.pause('default', { local: true });
  const other = await start({ workers: false });
  await paused.add(1);
  expect([await paused.jobs.runDue(), await other.jobs.runDue()]).toEqual([0, 1]);

  const id = await paused.add(2);
  await paused.jobs.resume('default', { local: true });
  await paused.jobs.finished(id);
  expect([other.work.runs, paused.work.runs]).toEqual([[1], [2]]);
});

describe('after a deploy', () => {
  it("waiting jobs get today's queue, priority and keys", async () => {
    const old = await start({ workers: false });
    for (const order of [1, 3, 2]) await old.add(order);
    const method = { queue: 'moved', priority: (order) => order, concurrencyLimit: { max: 1 } };
    const { work, jobs } = await start({ workers: false, method });
    const beside = [];
    work.behaviour = async () => void beside.push(await jobs.count({ state: 'running' }));
    expect(await jobs.runDue()).toBe(3);
    expect([work.runs, beside]).toEqual([
      [3, 2, 1],
      [1, 1, 1],
    ]);
  });

  it('the jobs of a renamed method keep their order, also before its new calls', async () => {
    const orderKey = () => 'account';
    const old = await start({ workers: false, method: { name: 'Old.run', orderKey } });
    const method = { formerNames: ['Old.run'], orderKey };
    const web = await start({ workers: false, method });
    await old.add(1);
    await old.add(2);
    await web.add(3);
    const { work } = await start({ method });
    await until(() => work.runs.length === 3);
    expect(work.runs).toEqual([1, 2, 3]);
  });

  it('a job on which a new option fails runs without it, which is reported', async () => {
    const old = await start({ workers: false });
    await old.add(null);
    await old.add({ user: 1 });
    const method = { orderKey: (order) => order.user };
    const { jobs, uncaught } = await start({ workers: false, method });
    expect(await jobs.runDue()).toBe(2);
    expect(uncaught).toMatchObject([{ error: { cause: { name: 'TypeError' } } }]);
  });

  it.each([
    ['a new key', { rateLimit: { max: 100, per: '1s', key: ({ tenant }) => tenant.id } }],
    ['a new priority', { priority: ({ tenant }) => tenant.rank }],
    ['the new function of their order key', { orderKey: ({ tenant }) => tenant.id }],
  ])('jobs on which %s fails keep their order', async (_, change) => {
    const method = { orderKey: ({ account }) => account };
    const old = await start({ workers: false, method });
    for (const number of [1, 2, 3]) await old.add({ account: 'a', number });
    const { work, jobs, uncaught } = await start({
      workers: false,
      method: { ...method, ...change },
    });
    const beside = [];
    work.behaviour = async () => void beside.push(await jobs.count({ state: 'running' }));
    expect(await jobs.runDue()).toBe(3);
    expect([work.runs.map(({ number }) => number), beside]).toEqual([
      [1, 2, 3],
      [1, 1, 1],
    ]);
    expect(uncaught).toHaveLength(3);
  });

  it('a worker leaves alone the jobs of one that started later', async () => {
    const old = await start();
    const next = await start({ method: { queue: 'moved' } });
    await next.jobs.pause('moved', { local: true });
    const id = await next.add(1);
    expect(await old.jobs.runDue()).toBe(0);
    expect(await old.jobs.get(id)).toMatchObject({ queue: 'moved' });

    await next.app.close();
    expect(await old.jobs.finished(id)).toMatchObject({ queue: 'default', state: 'completed' });
  });

  it('jobs that nobody can run show in the log and in health(), until someone can', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const old = await start({ workers: false, method: { name: 'Mailer.send' } });
    await old.add(1);
    const unservedJobs = [{ queue: 'default', name: 'Mailer.send' }];
    expect(await old.jobs.health()).toMatchObject({ unservedJobs });
    expect(warn).toHaveBeenLastCalledWith(expect.stringMatching(/no worker can run.*classes\.$/));

    warn.mockClear();
    const { jobs } = await start();
    await jobs.runDue();
    expect(await jobs.health()).toMatchObject({ unservedJobs });
    expect(warn.mock.calls).toEqual([[expect.stringContaining("formerNames: ['Mailer.send']")]]);
    warn.mockRestore();

    const mended = await start({ method: { formerNames: ['Mailer.send'] } });
    await until(() => mended.work.runs.length === 1);
    await until(async () => (await jobs.health()).unservedJobs.length === 0);
  });
});
