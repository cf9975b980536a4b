import { afterEach, expect, it, jest } from '@jest/globals';
import { TaskExecutor } from 'nestjs-async';
import { TelemetryModule } from 'nestjs-async/telemetry';
import { boot, closeAfterTest, compile, latch } from '@nestjs-async/test-support';
import { executors, Lookup, Mailer, SmtpError } from './mailer.js';
import { startSdk } from './sdk.js';

async function start(options = {}, more = {}) {
  const sdk = startSdk();
  const booted = await boot(
    { imports: [TelemetryModule.forRoot(options)], providers: [Mailer, Lookup] },
    { executors: { ...executors, ...more } },
  );
  return { ...booted, sdk, mailer: booted.app.get(Mailer) };
}

afterEach(() => void jest.useRealTimers());

it("reports each executor's load, limits and rejections", async () => {
  const { sdk, mailer, idle } = await start({}, { open: { queueCapacity: Infinity } });
  const gate = latch();
  for (let i = 0; i < 6; i++) mailer.send('', gate.opened).catch(() => {});

  const only = (mail: number) => ({ mail, open: 0, default: 0 });
  expect(await sdk.points('executor.task.active')).toEqual(only(1));
  expect(await sdk.points('executor.task.queued')).toEqual(only(2));
  expect(await sdk.points('executor.task.rejected')).toEqual(only(3));
  expect(await sdk.points('executor.pool.limit')).toEqual({ mail: 1, open: 32, default: 32 });
  expect(await sdk.points('executor.queue.limit')).toEqual({ mail: 2, default: 100_000 });

  gate.open();
  await idle();
  expect(await sdk.points('executor.task.active')).toEqual(only(0));
  expect(await sdk.points('executor.pool.size')).toEqual(only(1));
});

it('times the wait and the run apart, in seconds', async () => {
  const { sdk, mailer, idle } = await start();
  jest.useFakeTimers();
  void mailer.send('', new Promise((resolve) => setTimeout(resolve, 2_000)));
  void mailer.send('', new Promise((resolve) => setTimeout(resolve, 5_000)));
  await jest.advanceTimersByTimeAsync(2_000);
  await new Promise((resolve) => import('node:timers').then((it) => it.setImmediate(resolve)));
  await jest.advanceTimersByTimeAsync(3_000);
  await idle();
  jest.useRealTimers();

  const [two, three] = [expect.closeTo(2, 1), expect.closeTo(3, 1)];
  expect(await sdk.points('task.queue.duration')).toMatchObject({ mail: { count: 2, sum: two } });
  expect(await sdk.points('task.duration')).toMatchObject({
    'mail Mailer.send': { count: 2, min: two, max: three },
  });
});

it('counts retries, recoveries, failures and uncaught errors apart, by class', async () => {
  const { app, sdk, mailer, idle } = await start();
  void mailer.fail(new SmtpError('down'));
  await mailer.fail(new SmtpError('down again')).catch(() => {});
  await app.get(Lookup).find();
  await idle();

  expect(await sdk.points('task.retries')).toEqual({
    'Mailer.fail SmtpError': 4,
    'Lookup.find SmtpError': 1,
  });
  expect(await sdk.points('task.recoveries')).toEqual({ 'Lookup.find SmtpError': 1 });
  expect(await sdk.points('task.failures')).toEqual({ 'Mailer.fail SmtpError': 2 });
  expect(await sdk.points('task.uncaught_errors')).toEqual({ 'Mailer.fail SmtpError': 1 });
  expect(await sdk.points('task.duration')).toMatchObject({
    'default Mailer.fail SmtpError': { count: 2 },
  });
});

it('counts missed ticks and lock outcomes', async () => {
  const { sdk, runtime } = await start();
  runtime.events.publish({ type: 'schedule.missed', job: 'settle', count: 3 });
  for (const outcome of ['acquired', 'taken', 'taken'] as const) {
    runtime.events.publish({ type: 'schedule.lock', job: 'settle', outcome });
  }
  expect(await sdk.points('schedule.missed_ticks')).toEqual({ settle: 3 });
  expect(await sdk.points('schedule.lock.outcomes')).toEqual({
    'settle acquired': 1,
    'settle taken': 2,
  });
});

it('bounds the labels when names are made at run time, and loses no count', async () => {
  const { app, sdk } = await start({ labelLimit: '3' });
  for (const id of [1, 2, 3, 4, 5, 6, 1]) {
    await app.get(TaskExecutor).submit(() => {}, { name: `order-${id}` });
  }
  const points = Object.entries((await sdk.points('task.duration')) as object);
  expect(points.map(([labels, { count }]) => `${labels}: ${count}`)).toEqual([
    'default order-1: 2',
    'default order-2: 1',
    'default order-3: 1',
    'default _OTHER: 3',
  ]);
});

it('finds an SDK that is started while the application boots', async () => {
  const { app } = await compile(
    { imports: [TelemetryModule.forRoot()], providers: [Mailer] },
    { executors },
  );
  const sdk = startSdk();
  await closeAfterTest(app).init();
  await app.get(Mailer).send('');
  expect(sdk.named('Mailer.send')).toHaveLength(1);
  expect(await sdk.points('task.duration')).toMatchObject({ 'mail Mailer.send': { count: 1 } });
});

it('stops reading the executors of an application that has closed', async () => {
  const { app, sdk, runtime } = await start();
  const stats = jest.spyOn(runtime.executors.all()[0], 'stats');
  await sdk.collect();
  expect(stats).toHaveBeenCalled();
  await app.close();
  stats.mockClear();
  await sdk.collect();
  expect(stats).not.toHaveBeenCalled();
});
