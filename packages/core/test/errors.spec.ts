import { afterEach, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { Async, Retryable, TaskExecutor } from 'nestjs-async';
import { boot } from '@nestjs-async/test-support';

const failure = new Error('gateway down', { cause: new Error('connection refused') });

class Mailer {
  @Async()
  async send(_to: string): Promise<void> {
    throw failure;
  }

  @Async()
  throwAtOnce(): void {
    throw failure;
  }

  @Retryable({ backoff: 0 })
  async retryOnly(): Promise<void> {
    throw failure;
  }
}

async function bootMailer(options = {}) {
  const booted = await boot({ providers: [Mailer] }, options);
  return { ...booted, mailer: booted.app.get(Mailer) };
}

afterEach(() => jest.restoreAllMocks());

it.each([
  ['await', async (call) => expect(call).rejects.toBe(failure)],
  ['catch', (call) => call.catch(() => {})],
  ['then with two handlers', (call) => call.then(String, String)],
  ['the end of a chain', (call) => call.then(String).finally(String).catch(String)],
  ['Promise.allSettled', (call) => Promise.allSettled([call])],
])('reports nothing when the caller sees the error through %s', async (_, look) => {
  const { mailer, uncaught, idle } = await bootMailer();
  await look(mailer.send('ann'));
  await idle();

  expect(uncaught).toEqual([]);
});

it.each([
  ['is left alone', () => {}],
  ['has only then', (call) => call.then(String)],
  ['has only finally', (call) => call.finally(String)],
  ['has a long chain', (call) => call.then(String).finally(String).then(String)],
  ['has two chains', (call) => [call.then(String), call.then(String)]],
  ['has a catch that rethrows', (call) => call.catch((error) => Promise.reject(error))],
])('reports once when the promise %s', async (_, ignore) => {
  const { mailer, uncaught, idle } = await bootMailer();
  ignore(mailer.send('ann'));
  await idle();

  expect(uncaught).toEqual([
    { error: failure, task: { name: 'Mailer.send', executor: 'default', args: ['ann'] } },
  ]);
});

it('settles any number of combinators on one call, before and after it has ended', async () => {
  const { app, uncaught, idle } = await bootMailer();
  const executor = app.get(TaskExecutor);
  const calls = [executor.submit(() => 1), executor.submit(() => Promise.reject(failure))];
  const handedOn = (call) =>
    new Promise((done) =>
      new Promise((...both) =>
        Promise.resolve(call)
          .then(...both)
          .then(done),
      ).catch(String),
    );
  const outcomes = [{ value: 1 }, { reason: failure }];

  const chains = calls.map((call) => handedOn(call.then((value) => value)));
  const early = [Promise.allSettled(calls), Promise.allSettled(calls)];
  expect(await Promise.all(early)).toMatchObject([outcomes, outcomes]);
  expect(await Promise.allSettled(calls)).toMatchObject(outcomes);
  expect(await Promise.all(chains)).toEqual([undefined, undefined]);
  await idle();
  expect(uncaught).toEqual([]);
});

it('treats a synchronous throw, and @Retryable alone, the same way', async () => {
  const { mailer, uncaught, idle } = await bootMailer();
  mailer.throwAtOnce();
  await idle();
  void mailer.retryOnly();
  await expect(mailer.retryOnly()).rejects.toBe(failure);
  await idle();

  expect(uncaught.map(({ task }) => task.name)).toEqual(['Mailer.throwAtOnce', 'Mailer.retryOnly']);
});

it('logs the name, the stack and the cause by default, and not the arguments', async () => {
  const log = jest.spyOn(Logger.prototype, 'error');
  const { mailer, idle } = await bootMailer({ onUncaughtError: undefined });
  void mailer.send('hunter2');
  await idle();

  expect(log.mock.calls).toEqual([
    ['Mailer.send failed: gateway down', expect.stringContaining(failure.stack!)],
  ]);
  expect(String(log.mock.calls)).toContain('connection refused');
  expect(String(log.mock.calls)).not.toContain('hunter2');
});

it('logs the class and the inner errors of an AggregateError', async () => {
  class Refused extends Error {}
  const log = jest.spyOn(Logger.prototype, 'error');
  const { app, idle } = await bootMailer({ onUncaughtError: undefined });
  void app.get(TaskExecutor).submit(() => Promise.any([Promise.reject(new Refused('no route'))]));
  await idle();

  expect(String(log.mock.calls)).toContain('Inner error: Refused: no route');
});

it('folds repeats in the log and counts them, but logs a failure of another kind', async () => {
  const log = jest.spyOn(Logger.prototype, 'error');
  const { app, idle } = await bootMailer({ onUncaughtError: undefined });
  const fail = (message: string) =>
    void app.get(TaskExecutor).submit(() => Promise.reject(new Error(message)), { name: 'send' });
  jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'performance'] });
  for (let order = 0; order < 2_000; order++) fail(`order ${order} failed`);
  fail('something else');
  await idle();
  jest.advanceTimersByTime(5_000);
  fail('order 2000 failed');
  await idle();
  jest.advanceTimersByTime(120_000);
  jest.useRealTimers();
  for (let again = 0; again < 4; again++) fail('order 1 failed');
  await app.close();

  expect(log.mock.calls.map(([message]) => message)).toEqual([
    ...[0, 1, 2].map((order) => `send failed: order ${order} failed`),
    'send failed: something else',
    '1997 more like this: send failed: order 3 failed',
    '1 more like this: send failed: order 2000 failed',
    ...Array(3).fill('send failed: order 1 failed'),
    '1 more like this: send failed: order 1 failed',
  ]);
});

it('folds the failures of many tasks with names of their own', async () => {
  const log = jest.spyOn(Logger.prototype, 'error');
  const { app } = await bootMailer({ onUncaughtError: undefined });
  for (let count = 1; count <= 150; count++) {
    void app.get(TaskExecutor).submit(() => Promise.reject(failure), { name: 'x'.repeat(count) });
  }
  await app.close();

  expect(log).toHaveBeenCalledTimes(51);
  expect(log.mock.lastCall![0]).toMatch(/^100 more like this/);
});

it.each([
  ['throws', () => JSON.parse('{')],
  ['rejects', async () => JSON.parse('{')],
])('logs both errors when the handler %s', async (_, onUncaughtError) => {
  const log = jest.spyOn(Logger.prototype, 'error');
  const { mailer, idle } = await bootMailer({ onUncaughtError });
  void mailer.send('ann');
  await idle();

  expect(log.mock.calls.map(([message]) => message)).toEqual([
    'Mailer.send failed: gateway down',
    expect.stringContaining('onUncaughtError failed for Mailer.send'),
  ]);
});

it.each([[0], [null], [['a', 'list']], ['text']])(
  'carries the lone context value %j',
  async (value) => {
    const { mailer, runtime } = await bootMailer();
    const restore = jest.fn((_value, run) => run());
    runtime.contexts.add({ capture: () => value, restore });
    await mailer.send('ann').catch(() => {});

    expect(restore.mock.calls[0]![0]).toBe(value);
  },
);

it.each(['capture', 'restore'])('fails the call when a propagator throws in %s', async (step) => {
  const { mailer, runtime, uncaught, idle } = await bootMailer();
  const broken = new Error('broken propagator');
  runtime.contexts.add({
    capture: () => 1,
    restore: (_, run) => run(),
    [step]: () => {
      throw broken;
    },
  });
  void mailer.send('ann');
  await idle();

  expect(uncaught).toMatchObject([{ error: broken }]);
});
