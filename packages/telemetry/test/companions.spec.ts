import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-async';
import { BatchJob, BatchModule, chunkStep, JobLauncher } from 'nestjs-async/batch';
import { Durable, DurableJobs, DurableModule, RetryLater } from 'nestjs-async/durable';
import { postgresLockStore, Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import { TelemetryModule } from 'nestjs-async/telemetry';
import { runDurableJobs, skipBackoff } from 'nestjs-async/testing';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { boot, latch } from '@nestjs-async/test-support';
import { SmtpError } from './mailer.js';
import { startSdk } from './sdk.js';

let database: PGlite;
beforeAll(async () => void (database = await PGlite.create()));
afterAll(() => database.close());

const patient = { timeout: '50s' };

@Injectable()
class Payments {
  @Durable('payments')
  async charge(_card: string) {}

  @Durable('refunds')
  @Retryable({ maxAttempts: 2 })
  async refund() {
    throw new SmtpError('down');
  }

  @Durable('refunds')
  async postpone() {
    throw new RetryLater('1h');
  }
}

const bootDurable = (providers = []) =>
  boot({
    imports: [TelemetryModule.forRoot(), DurableModule.forRoot({ database, workers: false })],
    providers: [Payments, ...providers],
  });

it('continues the trace in the application that runs a stored job', async () => {
  const sdk = startSdk();
  const producer = await bootDurable();
  const caller = await sdk.request(() => producer.app.get(Payments).charge('secret'));
  expect(await sdk.points('durable.backlog')).toMatchObject({
    'payments ready': 1,
    'payments dead': 0,
  });
  await producer.app.close();

  await runDurableJobs((await bootDurable()).app, patient);

  const [span] = sdk.named('Payments.charge');
  expect(span.parentSpanContext).toMatchObject({ ...caller, isRemote: true });
  expect(span.attributes['nestjs_async.task.id']).toEqual(expect.any(String));
  expect(JSON.stringify(span.attributes)).not.toContain('secret');
});

it("keeps a workflow's steps in its caller's trace, also after a sleep", async () => {
  const sdk = startSdk();
  @Injectable()
  class Mail {
    @Step()
    async send() {
      sdk.tracer.startSpan('smtp').end();
    }
  }
  @Injectable()
  class Onboarding {
    @Workflow()
    async run() {
      await app.get(Mail).send();
      await currentWorkflow().sleep('1d');
      await app.get(Mail).send();
    }
  }
  const { app } = await bootDurable([Mail, Onboarding]);
  const { traceId } = await sdk.request(() => app.get(Onboarding).run());
  await runDurableJobs(app, { ...patient, advance: '1d' });

  const idsOf = (name) => sdk.named(name).map((span) => span.spanContext().spanId);
  const parentsOf = (name) => sdk.named(name).map((span) => span.parentSpanContext?.spanId);
  expect(sdk.named('smtp').map((span) => span.spanContext().traceId)).toEqual([traceId, traceId]);
  expect(parentsOf('smtp')).toEqual(idsOf('Mail.send'));
  expect(parentsOf('Mail.send')).toEqual(idsOf('Onboarding.run'));
});

it("has a span for each of a stored job's attempts, and counts its retry and its death", async () => {
  const sdk = startSdk();
  const { app } = await bootDurable();
  skipBackoff(app);
  const caller = await sdk.request(() => app.get(Payments).refund());
  await expect(runDurableJobs(app, patient)).rejects.toThrow('down');

  expect(sdk.named('Payments.refund')).toMatchObject(
    [1, 2].map((attempt) => ({
      parentSpanContext: { spanId: caller.spanId },
      attributes: { 'nestjs_async.task.attempt': attempt, 'error.type': 'SmtpError' },
    })),
  );
  expect(sdk.open.size).toBe(0);
  expect(await sdk.points('task.retries')).toEqual({ 'Payments.refund SmtpError': 1 });
  expect(await sdk.points('task.failures')).toEqual({ 'Payments.refund SmtpError': 1 });
  expect(await sdk.points('durable.dead_letters')).toEqual({ 'refunds Payments.refund': 1 });
  expect(await sdk.points('durable.backlog')).toMatchObject({ 'refunds dead': 1 });
});

it('does not take RetryLater for an error', async () => {
  const sdk = startSdk();
  const { app } = await bootDurable();
  await app.get(Payments).postpone();
  await app.get(DurableJobs).runDue();

  const [span] = sdk.named('Payments.postpone');
  expect([span.attributes['nestjs_async.task.outcome'], span.events]).toEqual(['postponed', []]);
  expect(Object.keys(await sdk.points('task.duration'))).toEqual([
    'durable:refunds Payments.postpone',
  ]);
  expect(await sdk.points('task.failures')).toEqual({});
});

it('traces a batch job under its launcher, and counts its items', async () => {
  @BatchJob('settlement')
  class Settlement {
    steps() {
      const reader = { read: () => [1, 2, 3, 4, 5], positionOf: (item: number) => item };
      const processor = (item: number) => (item % 2 === 1 ? item : null);
      return [chunkStep({ name: 'settle', chunkSize: 2, reader, processor, writer() {} })];
    }
  }
  const sdk = startSdk();
  const { app } = await boot({
    imports: [TelemetryModule.forRoot(), BatchModule.forRoot({ database })],
    providers: [Settlement],
  });
  const caller = await sdk.request(() => app.get(JobLauncher).run('settlement', {}));

  expect(sdk.named('settlement')).toMatchObject([{ parentSpanContext: caller }]);
  expect(await sdk.points('batch.items')).toEqual({
    'settlement settle read': 5,
    'settlement settle written': 3,
    'settlement settle filtered': 2,
    'settlement settle skipped': 0,
  });
});

it('starts a trace for a scheduled run, even of a job that a request added', async () => {
  const sdk = startSdk();
  const { app, idle } = await boot({
    imports: [
      TelemetryModule.forRoot(),
      SchedulingModule.forRoot({ lockStore: postgresLockStore(database) }),
    ],
  });
  const ran = latch();
  await sdk.request(() => app.get(Scheduler).add('sweep', { fixedDelay: '1h' }, () => ran.open()));
  await ran.opened;
  await idle();

  const [span] = sdk.named('sweep');
  expect(span.parentSpanContext).toBeUndefined();
  expect(span.attributes['nestjs_async.task.scheduled_for']).toMatch(/^\d{4}-.*Z$/);
  expect(await sdk.points('schedule.lock.outcomes')).toEqual({ 'sweep acquired': 1 });
});
