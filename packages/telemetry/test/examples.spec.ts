import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import type { Type } from '@nestjs/common';
import request from 'supertest';
import { closeAfterTest, compile, latch } from '@nestjs-async/test-support';
import { MetricsModule } from './examples/prometheus.js';
import { HealthModule } from './examples/terminus.js';
import { executors, Mailer, SmtpError } from './mailer.js';

const manual = readFileSync('docs/operations/metrics.md', 'utf8');

/** Enough of a job store for each of its gauges to have a value. */
const jobs = {
  queueStats: async () => [
    {
      queue: 'mail',
      ready: 0,
      delayed: 0,
      active: 0,
      deadLetters: 0,
      oldestWaiting: 0,
      isPaused: false,
      backlog: { slot: 0, limit: 0, pause: 0, noWorker: 0 },
    },
  ],
  health: async () => ({
    isReachable: true,
    outboxBacklog: 0,
    unservedJobs: [{ queue: 'mail', name: 'Mailer.send' }],
  }),
};

async function serve(example: Type) {
  const { app, idle, runtime } = await compile(
    { imports: [example], providers: [Mailer] },
    { executors },
  );
  runtime.offers.add('durable', { jobs } as never);
  const server = closeAfterTest(app.createNestApplication({ logger: false }));
  await server.listen(0, '127.0.0.1');
  return { idle, runtime, mailer: app.get(Mailer), http: request(await server.getUrl()) };
}

it.each([
  ['docs/operations/metrics.md', 'prometheus'],
  ['docs/operations/health.md', 'terminus'],
])('%s shows the %s example that is run here', (page, name) => {
  const example = readFileSync(new URL(`examples/${name}.ts`, import.meta.url), 'utf8');
  expect(readFileSync(page, 'utf8')).toContain(example);
});

it("Prometheus scrapes the metrics, under the names that the manual's queries use", async () => {
  const { http, mailer, idle, runtime } = await serve(MetricsModule);
  runtime.events.publish({ type: 'durable.deadlock', queue: 'mail' } as never);
  for (let i = 0; i < 4; i++) mailer.send('').catch(() => {});
  void mailer.fail(new SmtpError('down'));
  await idle();

  const { text } = await http.get('/metrics').expect(200);
  expect(text).toMatch(/^nestjs_async_executor_task_rejected_total\{[^}]*="mail"[^}]*\} 1$/m);
  expect(text).toMatch(/^nestjs_async_task_duration_count\{[^}]*"Mailer.send"[^}]*\} 3$/m);
  const names = manual.match(/nestjs_async_\w+/g)!;
  expect(names.filter((name) => !new RegExp(`\\b${name}[{=]`).test(text))).toEqual([]);
});

it('the readiness check fails while the executor is saturated', async () => {
  const { http, mailer, idle } = await serve(HealthModule);
  const gate = latch();
  for (let i = 0; i < 2; i++) void mailer.send('', gate.opened);
  await http.get('/health/ready').expect(200);

  void mailer.send('', gate.opened);
  const { body } = await http.get('/health/ready').expect(503);
  expect(body.error).toEqual({ mail: { status: 'down', active: 1, queued: 2 } });

  gate.open();
  await idle();
  await http.get('/health/ready').expect(200);
});
