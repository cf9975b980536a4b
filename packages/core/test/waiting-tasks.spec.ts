import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import { accepted, getExecutorToken, TaskDeadlockError, TaskExecutor } from 'nestjs-async';
import { Async, Retryable } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { boot, latch } from '@nestjs-async/test-support';
import { bootPool } from './held-tasks.js';

const times = <Value>(count: number, make: (index: number) => Value) =>
  Array.from({ length: count }, (_, index) => make(index));

async function turns(count: number) {
  for (let turn = 0; turn < count; turn++) await nextTurn();
}

async function pass(seconds: number) {
  for (let second = 0; second < seconds; second++) {
    await turns(4);
    jest.advanceTimersByTime(1_000);
  }
  await turns(4);
}

async function bootTwo(first: object, second: object) {
  const { app } = await boot({}, { executors: { first, second }, shutdownTimeout: 0 });
  return ['first', 'second'].map((name) => app.get<TaskExecutor>(getExecutorToken(name)));
}

beforeEach(
  () => void jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'performance'] }),
);
afterEach(() => {
  jest.useRealTimers();
  jest.restoreAllMocks();
});

const WAITS = [
  ['await', async (child) => await child()],
  ['return', (child) => child()],
  ['return from an async function', async (child) => child()],
  ['a chain', async (child) => await child().then(String, String).catch(String)],
  ['Promise.all', async (child) => (await Promise.all([child(), child(), child()]))[2]],
  [
    "a callback, and another promise's reject",
    (child) => new Promise((done, fail) => void child().then((result) => done(result), fail)),
  ],
  [
    "a callback, and a catch with another promise's reject",
    (child) =>
      new Promise(
        (done, fail) =>
          void child()
            .then((result) => done(result))
            .catch(fail),
      ),
  ],
  ["another promise's resolve", (child) => new Promise((done) => void child().then(done))],
] as const;

const LEFT_BEHIND = [
  ['void', (child) => void child()],
  ['catch', (child) => void child().catch(String)],
  ['then with two handlers', (child) => void child().then(String, String)],
  ['finally', (child) => void child().finally(String)],
] as const;

describe('on a pool of several workers', () => {
  it.each(WAITS)('a parent completes that waits for its child through %s', async (_, parent) => {
    const { executor } = await bootPool({ concurrency: 2 });
    const child = () => executor.submit(() => executor.submit(() => 'grandchild'));
    const parents = times(5, () => executor.submit(() => parent(child)));

    expect(await Promise.all(parents)).toEqual(times(5, () => 'grandchild'));
    expect(executor.stats()).toMatchObject({ poolSize: 2, active: 0 });
  });

  it('no worker is lent while another can move, and a borrower is counted', async () => {
    const pool = await bootPool({ concurrency: 2 });
    const proceed = latch();
    void pool.executor.submit(() => Promise.all([pool.submit(1), pool.submit(2)]));
    void pool.executor.submit(() => proceed.opened.then(() => pool.submit(3)));
    await pool.quiet();
    expect(pool.started).toEqual([]);

    proceed.open();
    await pool.quiet();
    expect(pool.started).toEqual([1, 3]);
    expect(pool.executor.stats()).toMatchObject({ poolSize: 2, active: 4, queued: 1 });
    await pool.finishAll();
    expect(pool.executor.stats().completed).toBe(5);
  });

  it.each(LEFT_BEHIND)('no worker is lent to a child that is left with %s', async (_, leave) => {
    const pool = await bootPool({ concurrency: 2 });
    const proceed = latch();
    const parent = (id: number) => () => (leave(() => pool.submit(id)), proceed.opened);
    times(2, (id) => void pool.executor.submit(parent(id)));
    await pass(3);
    expect(pool.started).toEqual([]);

    proceed.open();
    await pool.finishAll();
    expect(pool.started).toEqual([0, 1]);
  });

  it('parents complete that wait through a callback, and a warning names them', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const { executor } = await bootPool({});
    const child = () => executor.submit(() => 'done');
    const parent = () => new Promise((done) => void child().then((result) => done(result)));
    const parents = times(32, () => executor.submit(parent));
    await pass(5);

    expect(await Promise.all(parents)).toEqual(times(32, () => 'done'));
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/32 × parent.*Await the calls/)]]);
  });

  it("a parent completes that waits for admission under 'wait'", async () => {
    const options = { concurrency: 2, queueCapacity: 1, rejectionPolicy: 'wait' };
    const { executor } = await bootPool(options);
    const producer = async () => {
      for (let child = 0; child < 5; child++) await accepted(executor.submit(() => {}));
    };
    await Promise.all(times(2, () => executor.submit(producer)));
    await executor.idle();

    expect(executor.stats().completed).toBe(12);
  });

  it.each([
    [32, 32],
    [1, 2],
  ])('pools of %i and %i complete that wait for each other', async (left, right) => {
    const [first, second] = await bootTwo({ concurrency: left }, { concurrency: right });
    const calls = [
      ...times(left, () => first.submit(() => second.submit(() => 1))),
      ...times(right, () => second.submit(() => first.submit(() => 1))),
    ];

    expect(await Promise.all(calls)).toHaveLength(left + right);
  });

  it('a wait for a busy executor lends nothing', async () => {
    const [first, second] = await bootTwo({ concurrency: 2 }, { concurrency: 2 });
    const proceed = latch();
    void second.submit(() => proceed.opened);
    const calls = times(2, () => first.submit(() => second.submit(() => first.submit(() => 1))));
    await turns(8);
    expect([first.stats().active, second.stats().active]).toEqual([2, 2]);

    proceed.open();
    expect(await Promise.all(calls)).toEqual([1, 1]);
  });

  it('any tree of waits completes, across two executors', async () => {
    const { tree } = fc.letrec((tie) => ({
      tree: fc.record({
        on: fc.nat(1),
        turnsBeforeWait: fc.nat(2),
        children: fc.oneof(
          { maxDepth: 3 },
          fc.constant([]),
          fc.array(tie('tree'), { maxLength: 3 }),
        ),
      }),
    }));
    const executors = await bootTwo({ concurrency: 2 }, { concurrency: 3 });
    const run = ({ on, turnsBeforeWait, children }) =>
      executors[on].submit(async () => {
        const calls = children.map(run);
        await turns(turnsBeforeWait);
        await Promise.all(calls);
      });
    const property = fc.asyncProperty(fc.array(tree, { maxLength: 8 }), async (trees) => {
      await Promise.all(trees.map(run));
      expect(executors.map((executor) => executor.stats().active)).toEqual([0, 0]);
    });

    await fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe('under concurrency: 1', () => {
  it.each([
    ...LEFT_BEHIND,
    ['a helper that awaits it', (child) => void (async () => await child())()],
  ])('no two bodies overlap when a child is left with %s', async (_, leave) => {
    const { executor } = await bootPool({ concurrency: 1 });
    let balance = 0;
    const deposit = (left: number) =>
      executor.submit(async () => {
        const read = balance;
        if (left > 1) leave(() => deposit(left - 1));
        await turns(3);
        balance = read + 1;
      });
    void deposit(20);
    await executor.idle();

    expect(balance).toBe(20);
    expect(jest.getTimerCount()).toBe(0);
  });

  it.each(WAITS.slice(0, -1))(
    'a wait through %s gets an error that names both',
    async (how, wait) => {
      const { executor } = await bootPool({ concurrency: 1 });
      const work = jest.fn();
      const child = () => executor.submit(work, { name: 'child' });
      const outcome = executor
        .submit(() => wait(child), { name: 'parent' })
        .catch((error) => error);
      await pass(8);

      expect(String(await outcome)).toMatch(/child cannot start: parent has the only worker/);
      if (how !== 'a chain') expect(await outcome).toBeInstanceOf(TaskDeadlockError);
      expect(work).not.toHaveBeenCalled();
    },
  );

  it('so does a wait that passes through another executor', async () => {
    const [first, second] = await bootTwo({ concurrency: 1 }, {});
    const outcome = first
      .submit(() => second.submit(() => first.submit(() => {})))
      .catch((error) => error);
    await pass(9);

    expect(await outcome).toBeInstanceOf(TaskDeadlockError);
  });

  it('one of two tasks fails that wait for each other, and the other completes', async () => {
    const [first, second] = await bootTwo({ concurrency: 1 }, { concurrency: 1 });
    const outcomes = Promise.allSettled([
      first.submit(() => second.submit(() => 1)),
      second.submit(() => first.submit(() => 1)),
    ]);
    await pass(9);

    expect((await outcomes).map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  });

  it('a child with a mere callback outlasts a slow parent', async () => {
    const pool = await bootPool({ concurrency: 1 });
    const proceed = latch();
    void pool.executor.submit(() => (void pool.submit(1).then(String, String), proceed.opened));
    await pass(30);
    expect(pool.started).toEqual([]);

    proceed.open();
    await pool.finishAll();
    expect(pool.executor.stats()).toMatchObject({ completed: 2, failed: 0 });
  });

  it('a wait that cannot be told from a mere callback gets a warning that names both', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const { executor } = await bootPool({ concurrency: 1 });
    const child = () => executor.submit(() => {}, { name: 'child' });
    const ended = latch();
    const parent = () => (void child().then(() => ended.open()), ended.opened);
    void executor.submit(parent);
    await pass(9);
    ended.open();
    await executor.idle();

    expect(warn.mock.calls).toEqual([[expect.stringMatching(/child next.*parent.*never ends/)]]);
  });

  it('a parent gets a rejection if there is no queue, and an error from idle()', async () => {
    const { executor } = await bootPool({ concurrency: 1, queueCapacity: 0 });

    await expect(executor.submit(() => executor.submit(() => 1))).rejects.toThrow('it is full');
    await expect(executor.submit(() => executor.idle())).rejects.toThrow('would wait for itself');
  });
});

describe('an executor that stands still', () => {
  it('is warned of once, with the names of its tasks', async () => {
    class Mailer {
      @Async()
      @Retryable({ backoff: '1m', maxAttempts: 2 })
      async send(_secret: string) {
        throw new Error('down');
      }
    }
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const executors = { default: { concurrency: 2 } };
    const { app } = await boot({ providers: [Mailer] }, { executors });
    const calls = Promise.allSettled(times(6, () => app.get(Mailer).send('hunter2')));
    await pass(185);
    await calls;

    expect(warn.mock.calls).toEqual([
      [expect.stringMatching(/'default' .* 4 queued .* held by: 2 × Mailer\.send\. /)],
    ]);
  });

  it('is not one that is slow but moves, or one with no backlog', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const pool = await bootPool({ concurrency: 1 });
    pool.submitMany(4);
    for (const id of [1, 2, 3]) await pass(6).then(() => pool.finish(id));
    await pass(20);
    await pool.finishAll();

    expect(warn).not.toHaveBeenCalled();
  });
});
