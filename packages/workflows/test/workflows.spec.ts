import { AsyncLocalStorage } from 'node:async_hooks';
import { PGlite } from '@electric-sql/pglite';
import { afterAll, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async, currentTask, Retryable, TaskEvents } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { replayWorkflows, runAsJob } from 'nestjs-async/testing';
import { trackTransaction } from 'nestjs-async/transactions';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { boot } from '@nestjs-async/test-support';
import { Approved, bootWorkflows, Flows, Steps } from './support.js';

const database = new PGlite();
afterAll(() => database.close());

it('starts and signals a workflow from a process that has none of its code', async () => {
  const { flows, steps, run } = await bootWorkflows({ database });
  const imports = [
    DurableModule.forRoot({ database, classes: [Approved] }),
    DurableModule.forProducers([Flows]),
  ];
  const { app } = await boot({ imports });
  flows.body = async (flow) => steps.echo((await flow.waitFor(Approved, { timeout: '1d' })).by);
  const { id } = await enqueued(app.get(Flows).run());
  await app.get(DurableJobs).signal(id, new Approved());
  await run();

  expect(await app.get(DurableJobs).steps(id, { withValues: true })).toMatchObject([
    { name: 'waitFor#1', result: new Approved() },
    { name: 'Steps.echo#1', args: ['ann'], state: 'completed', attempts: 1 },
  ]);
  await app.get(Flows).run();
  expect(await replayWorkflows(app)).toMatchObject([{ name: 'Flows.run' }]);
});

it("runs a step as a task, on its @Async executor, in the caller's stored context", async () => {
  const users = new AsyncLocalStorage<string>();
  @Injectable()
  class Reports {
    @Step({ name: 'render' })
    @Async('reports')
    @Retryable({ backoff: '1m' })
    async render() {
      const { executor, attempt } = currentTask();
      if (attempt === 1) throw new Error('Down.');
      return [users.getStore(), executor];
    }
  }
  const { app, runtime, start, run, jobs, statesOf } = await bootWorkflows(
    { database },
    { providers: [Reports], async: { executors: { reports: {} } } },
  );
  runtime.contexts.add({
    capture: () => users.getStore(),
    restore: (user: string, work) => users.run(user, work),
    serialize: (user) => user,
  });
  const events = [];
  app.get(TaskEvents).observe({
    onEvent: ({ type, task }: never) => task?.['name'] === 'Reports.render' && events.push(type),
  });
  const id = await users.run('ann', () => start(() => app.get(Reports).render()));
  await run('1m');

  expect((await jobs.get(id)).result).toEqual(['ann', 'reports']);
  expect(await statesOf(id)).toEqual(['render#1 completed']);
  expect(events.filter((type) => /failed|retrying|completed/.test(type))).toEqual([
    'failed',
    'retrying',
    'completed',
  ]);
});

it('runs an atomic step beside another on the one connection of PGlite', async () => {
  @Injectable()
  class Ledger {
    @Step({ atomic: true })
    book() {
      return trackTransaction(
        (run) => database.transaction(run),
        async (tx) => (await tx.query('SELECT 1 AS one')).rows,
      );
    }
  }
  const { app, finish, steps } = await bootWorkflows({ database }, { providers: [Ledger] });
  const job = await finish(() => Promise.all([app.get(Ledger).book(), steps.echo('a')]));
  expect(job.result).toEqual([[{ one: 1 }], 'a']);
});

it('needs no DurableModule for a step, and names it for a workflow', async () => {
  const { app } = await boot({ providers: [Steps] });
  expect(await app.get(Steps).other('plain')).toBe('plain');
  await expect(boot({ providers: [Flows] })).rejects.toThrow('Add DurableModule.forRoot');
  expect(() => currentWorkflow()).toThrow('outside the body of a workflow');
});

it('points from runAsJob to runDurableJobs', async () => {
  await expect(runAsJob(() => currentWorkflow())).rejects.toThrow('runDurableJobs(app)');
});

it('refuses a step whose class looks minified, unless its name is pinned', async () => {
  const bootWith = (options) => {
    class n {
      @Step(options)
      async charge() {}
    }
    return bootWorkflows({ database }, { providers: [n] });
  };
  await expect(bootWith({})).rejects.toThrow('Pin the name with @Step({ name })');
  await bootWith({ name: 'Payments.charge' });
});

it.each([
  ["Wrong.run has undo: 'refund', but Wrong has no such other method", [Step({ undo: 'refund' })]],
  ["Wrong.run: @Step has no option 'retries'", [Step({ retries: 1 } as never)]],
  ['Wrong.run has @Step, and is a job too', [Step(), Durable()]],
  [
    'Wrong.run has a timeout, which @Workflow does not take',
    [Workflow({ timeout: '1s' } as never)],
  ],
  ['Wrong.run: @Workflow.delay', [Workflow({ delay: 'soon' as never })]],
])('fails the boot: %s', async (message, decorators) => {
  class Wrong {
    async run() {}
  }
  const descriptor = Object.getOwnPropertyDescriptor(Wrong.prototype, 'run');
  for (const decorate of decorators) decorate(Wrong.prototype, 'run', descriptor);
  await expect(bootWorkflows({ database }, { providers: [Wrong] })).rejects.toThrow(message);
});
