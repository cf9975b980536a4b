import { expect } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { Declined } from '@nestjs-async/test-support/durable-behaviour/start';
import { sideBySide } from './world.js';

// A silent connection stays open and passes nothing more. New connections work.

const scenario = sideBySide();

const STATEMENTS = {
  'a claim': /durable_claim\(/,
  'a retry': /durable_settle\(/,
  'a poll': /durable_poll\(/,
  'a heartbeat': /durable_heartbeat\(/,
  'the storing of a job': /durable_add\w*\(/,
};

for (const [name, pattern] of Object.entries(STATEMENTS)) {
  for (const lost of ['request', 'answer'] as const) {
    scenario(`work goes on if the ${lost} of ${name} is lost`, async (world) => {
      const proxy = await world.createProxy();
      const { work, uncaught } = await world.startApp({ database: proxy.url });
      work.behaviour = () => work.runs.length === 1 && Promise.reject(new Declined());
      const silenced = proxy.silenceAt(pattern, lost);
      await work.runOnce('job');
      await silenced;
      await until(() => work.runs.length === 2, 60_000);
      await world.emptied();
      expect(work.runs.map(({ attempt }) => attempt)).toEqual([1, 2]);
      expect(uncaught).toEqual([]);
    });
  }
}

scenario('a dead letter is reported once if the answer to its write is lost', async (world) => {
  const proxy = await world.createProxy();
  const producer = await world.startApp({ workers: false });
  await producer.work.run(1);
  await world.observer.query('UPDATE nestjs_async.durable_jobs SET attempt = 10');
  const silenced = proxy.silenceAt(/durable_settle\(/, 'answer');
  const { work, uncaught, jobs } = await world.startApp({ database: proxy.url, workers: false });
  work.behaviour = () => Promise.reject(new Declined());
  await Promise.all([jobs.runDue(), silenced]);
  await until(() => uncaught.length > 0);
  expect(uncaught).toMatchObject([{ error: expect.any(Declined), task: { args: [1] } }]);
});

scenario('two boots outlast a connection that goes silent while it declares', async (world) => {
  const proxy = await world.createProxy();
  const silenced = proxy.silenceAt(/durable_declare\(\$1/, 'answer');
  const boots = await Promise.allSettled([
    world.startApp({ database: proxy.url }),
    silenced.then(() => world.startApp({})),
  ]);
  expect(boots.map((boot) => (boot.status === 'rejected' ? String(boot.reason) : 'up'))).toEqual([
    'up',
    'up',
  ]);
});

scenario('health() answers while the database does not', async (world) => {
  const proxy = await world.createProxy();
  const { jobs } = await world.startApp({ database: proxy.url });
  void proxy.silenceAt(/AS backlog/);
  expect(await jobs.health()).toMatchObject({
    ok: false,
    isReachable: false,
    error: expect.stringContaining('no answer'),
  });
  await until(async () => (await jobs.health()).ok);
});
