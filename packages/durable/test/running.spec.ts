import { describe, expect, it } from '@jest/globals';
import { Injectable, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Async, currentTask, Recover, Retryable, TaskTimeoutError } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { runDurableJobs, skipBackoff } from 'nestjs-async/testing';
import { latch, until } from '@nestjs-async/test-support';
import { bootDurable, sharedPGlite, storedJobs } from './support.js';

const database = sharedPGlite();

class Declined extends Error {}

@Injectable()
class Payments {
  readonly runs = [];
  behaviour: (orderId: number) => unknown = () => {};

  @Durable('payments')
  @Retryable({ maxAttempts: 3, backoff: '1h', noRetryFor: [TypeError] })
  async charge(orderId: number): Promise<void> {
    const { id, attempt, executor } = currentTask();
    this.runs.push({ orderId, id, attempt, executor });
    await this.behaviour(orderId);
  }

  @Recover(Declined)
  async keep(error: Declined, orderId: number): Promise<void> {
    this.runs.push({ recovered: orderId, id: currentTask().id });
    if (error.message === 'twice') throw new Error('no cupboard');
  }
}

async function start(options = {}, asyncOptions = {}) {
  const booted = await bootDurable(
    { database, ...options },
    { providers: [Payments] },
    asyncOptions,
  );
  return { ...booted, payments: booted.app.get(Payments) };
}

const throwing = (error: unknown) => () => Promise.reject(error);

describe('a durable job', () => {
  it("is a dead letter under the name of its error's class", async () => {
    class CardDeclined extends Error {}
    const { app, payments, jobs } = await start({}, { onUncaughtError() {} });
    payments.behaviour = throwing(new CardDeclined());
    await payments.charge(7);
    await expect(runDurableJobs(app, { advance: '3h', timeout: '40s' })).rejects.toThrow(
      CardDeclined,
    );
    expect((await jobs.deadLetters()).items).toMatchObject([{ error: { name: 'CardDeclined' } }]);
  });

  it('is stored when the call resolves, and is run by another application', async () => {
    const producer = await start({ workers: 'false' });
    await producer.payments.charge(7);
    expect(await storedJobs(database)).toMatchObject([{ name: 'Payments.charge' }]);

    const worker = await start();
    await until(async () => (await storedJobs(database)).length === 0);
    expect(producer.payments.runs).toEqual([]);
    expect(worker.payments.runs).toEqual([
      { orderId: 7, id: expect.any(String), attempt: 1, executor: 'durable:payments' },
    ]);
  });

  it('keeps to the concurrency of its queue, and refills a slot beside a slow job', async () => {
    const { payments, jobs } = await start({ queues: { payments: { concurrency: '3' } } });
    const gates = Array.from({ length: 6 }, () => latch());
    payments.behaviour = (orderId) => gates[orderId].opened;
    await Promise.all(gates.map((_, orderId) => payments.charge(orderId)));
    await until(async () => (await jobs.queues()).some(({ active }) => active === 3));
    expect(await jobs.queues()).toContainEqual({
      queue: 'payments',
      ready: 3,
      delayed: 0,
      active: 3,
      deadLetters: 0,
    });

    await until(() => payments.runs.length >= 3);
    gates[payments.runs[0].orderId].open();
    await until(() => payments.runs.length >= 4);
    expect(payments.runs).toHaveLength(4);
    gates.forEach((gate) => gate.open());
  });

  it('stores its attempts and its backoff, which outlast a restart and hold no worker', async () => {
    const first = await start();
    first.payments.behaviour = throwing(new Error('gateway'));
    const events = [];
    first.runtime.events.observe({ onEvent: (event) => events.push(event) });
    await first.payments.charge(1);
    await first.jobs.runDue();
    expect(first.runtime.executors.find('durable:payments').stats().active).toBe(0);
    expect(events.find(({ type }) => type === 'retrying')).toMatchObject({ delay: 3_600_000 });
    expect((await storedJobs(database))[0].secondsLeft).toBeGreaterThan(3_500);
    await first.app.close();

    const second = await start();
    expect(await second.jobs.runDue()).toBe(0);
    skipBackoff(second.app);
    await runDurableJobs(second.app, { timeout: '40s' });
    expect(second.payments.runs).toMatchObject([{ id: first.payments.runs[0].id, attempt: 2 }]);
    expect([...first.uncaught, ...second.uncaught]).toEqual([]);
  });

  it('runs @Recover after the last attempt', async () => {
    const { app, payments, jobs, uncaught } = await start();
    skipBackoff(app);
    payments.behaviour = throwing(new Declined());
    await payments.charge(1);
    await jobs.runDue();

    const [{ id }] = payments.runs;
    const attempts = [1, 2, 3].map((attempt) => ({ id, attempt }));
    expect(payments.runs).toMatchObject([...attempts, { id, recovered: 1 }]);
    expect((await jobs.deadLetters()).items).toEqual([]);
    expect(await storedJobs(database)).toEqual([]);
    expect(uncaught).toEqual([]);
  });

  it('gets ten attempts without @Retryable', async () => {
    @Injectable()
    class Plain {
      @Durable() async work(): Promise<void> {
        throw new Error('never');
      }
    }
    const { app, jobs } = await bootDurable({ database }, { providers: [Plain] });
    skipBackoff(app);
    await app.get(Plain).work();
    await jobs.runDue();
    expect((await jobs.deadLetters()).items).toMatchObject([{ queue: 'default', attempts: 10 }]);
  });

  it('is held past its timeout until its body has ended, and is then recovered', async () => {
    const [timedOut, gate] = [latch(), latch()];
    const recovered = [];
    @Injectable()
    class Slow {
      @Durable({ timeout: 10 })
      @Retryable({ maxAttempts: 1 })
      async work(): Promise<void> {
        currentTask().signal.addEventListener('abort', () => timedOut.open());
        await gate.opened;
      }
      @Recover() giveUp(error: Error) {
        recovered.push(error);
      }
    }
    const { app, jobs } = await bootDurable({ database }, { providers: [Slow] });
    await app.get(Slow).work();
    await timedOut.opened;
    expect(await storedJobs(database)).toMatchObject([{ state: 'running' }]);
    gate.open();
    await jobs.runDue();
    expect(recovered).toEqual([expect.any(TaskTimeoutError)]);
  });

  it('is kept by a release that does not have its method', async () => {
    @Injectable()
    class Refunds {
      static runs = [];
      @Durable('payments') async refund(): Promise<void> {
        Refunds.runs.push(currentTask().attempt);
      }
    }
    const next = await bootDurable({ database, workers: false }, { providers: [Refunds] });
    await next.app.get(Refunds).refund();
    const old = await start({ workers: false, queues: { payments: { concurrency: 1 } } });
    await old.payments.charge(1);
    await old.jobs.runDue();
    expect(old.payments.runs).toMatchObject([{ orderId: 1 }]);
    await next.jobs.runDue();
    expect(Refunds.runs).toEqual([1]);
    expect(old.uncaught).toEqual([]);
  });

  it('runs on a fresh instance of a request-scoped provider', async () => {
    const instances = new Set();
    @Injectable({ scope: Scope.REQUEST })
    class Scoped {
      @Durable() async work(): Promise<void> {
        instances.add(this);
      }
    }
    const { app, jobs } = await bootDurable({ database }, { providers: [Scoped] });
    const scoped = await app.resolve(Scoped);
    await Promise.all([scoped.work(), scoped.work()]);
    await jobs.runDue();
    expect(instances.size).toBe(2);
  });

  it('runs in a lazy module', async () => {
    @Module({ providers: [Payments] })
    class Lazy {}
    const { app } = await bootDurable({ database }, {});
    const payments = (await app.get(LazyModuleLoader).load(() => Lazy)).get(Payments);
    await payments.charge(1);
    await until(() => payments.runs.length > 0);
    expect(payments.runs).toMatchObject([{ orderId: 1 }]);
  });
});

describe('a dead letter', () => {
  it('is reported, kept, and run again under its id when it is retried', async () => {
    const { payments, jobs, runtime, uncaught, idle } = await start();
    const events = [];
    runtime.events.observe({ onEvent: (event) => events.push(event) });
    const error = new TypeError('bad \0 card \ud800');
    payments.behaviour = throwing(error);
    await payments.charge(4);
    await jobs.runDue().then(idle);

    const [{ id }] = payments.runs;
    const name = 'Payments.charge';
    expect(uncaught).toEqual([
      { error, task: { name, id, executor: 'durable:payments', args: [4] } },
    ]);
    expect(events).toContainEqual({
      type: 'durable.dead-letter',
      queue: 'payments',
      name,
      id,
      error,
    });
    const { items } = await jobs.deadLetters();
    expect(items).toMatchObject([
      { id, name, attempts: 1, error: { message: 'bad \ufffd card \ufffd' } },
    ]);
    expect(Math.abs(items[0].failedAt.getTime() - Date.now())).toBeLessThan(60_000);
    expect(await jobs.argumentsOf(id)).toEqual([4]);
    expect(await jobs.queues()).toContainEqual(expect.objectContaining({ deadLetters: 1 }));

    payments.behaviour = () => {};
    expect((await Promise.all([jobs.retry(id), jobs.retry(id)])).sort()).toEqual([false, true]);
    await jobs.runDue();
    expect(payments.runs.slice(1)).toMatchObject([{ id, orderId: 4, attempt: 1 }]);
    expect((await jobs.deadLetters()).items).toEqual([]);
  });

  it('is what a job becomes when its @Recover fails', async () => {
    const { app, payments, jobs } = await start();
    skipBackoff(app);
    payments.behaviour = throwing(new Declined('twice'));
    await payments.charge(1);
    await jobs.runDue();
    expect((await jobs.deadLetters()).items).toMatchObject([{ error: { message: 'no cupboard' } }]);
  });

  it('can be deleted while its pages are being read', async () => {
    const { payments, jobs } = await start();
    payments.behaviour = throwing(new TypeError());
    await Promise.all(Array.from({ length: 12 }, (_, orderId) => payments.charge(orderId)));
    await jobs.runDue();
    expect((await jobs.deadLetters({ queue: 'other' })).items).toEqual([]);

    const deleted = [];
    let after: string | undefined;
    do {
      const page = await jobs.deadLetters({ queue: 'payments', limit: '5', after });
      for (const { id } of page.items) deleted.push(await jobs.delete(id));
      after = page.next;
    } while (after);
    expect(deleted).toEqual(Array(12).fill(true));
    expect(await jobs.delete("no' id")).toBe(false);
    expect(await jobs.retry(payments.runs[0].id)).toBe(false);
    await expect(jobs.deadLetters({ limit: 1_001 })).rejects.toThrow('at most 1000');
    await expect(jobs.deadLetters({ after: 'x' })).rejects.toThrow("the 'next' of an earlier page");
  });
});

describe('boot and shutdown', () => {
  it('refuses @Async on a durable method, unless it names a thread pool', async () => {
    @Injectable()
    class Both {
      @Async() @Durable() async work(): Promise<void> {}
    }
    await expect(bootDurable({ database }, { providers: [Both] })).rejects.toThrow(
      "Both.work has @Durable and @Async, but the executor 'default' is no threadPool()",
    );
  });

  it('finishes a running job, and leaves the others stored', async () => {
    const { app, payments, runtime } = await start({ queues: { payments: { concurrency: 1 } } });
    payments.behaviour = () => until(() => runtime.lifecycle.isShuttingDown);
    await Promise.all([payments.charge(1), payments.charge(2)]);
    await until(() => payments.runs.length > 0);
    await app.close();
    expect(payments.runs).toHaveLength(1);
    expect(await storedJobs(database)).toMatchObject([{ state: 'waiting' }]);
  });

  it('hands back a job that outlasts the timeout, with its attempt unspent', async () => {
    const first = await start({}, { shutdownTimeout: 20 });
    first.payments.behaviour = () =>
      new Promise((end) => currentTask().signal.addEventListener('abort', end));
    await first.payments.charge(1);
    await until(() => first.payments.runs.length > 0);
    await first.app.close();
    expect(await storedJobs(database)).toMatchObject([
      { state: 'waiting', attempt: 1, crashes: 0 },
    ]);

    const second = await start();
    await second.jobs.runDue();
    expect(second.payments.runs).toEqual(first.payments.runs);
  });

  it('stores calls from a constructor, every hook and a task that is being drained', async () => {
    const gate = latch();
    @Injectable()
    class Caller {
      constructor(private readonly payments: Payments) {
        void payments.charge(1);
      }
      onModuleInit() {
        return this.payments.charge(2);
      }
      @Async() async late(): Promise<void> {
        await gate.opened;
        void this.payments.charge(3);
      }
      onModuleDestroy() {
        void this.payments.charge(4);
      }
      onApplicationShutdown() {
        void this.payments.charge(5);
      }
    }
    const { app, runtime, uncaught } = await bootDurable(
      { database, workers: false },
      { providers: [Payments, Caller] },
    );
    void app.get(Caller).late();
    void until(() => runtime.lifecycle.isShuttingDown).then(() => gate.open());
    await app.close();
    expect(uncaught).toEqual([]);
    expect(await storedJobs(database)).toHaveLength(5);
    await expect(app.get(Payments).charge(6)).rejects.toThrow('the application has shut down');
  });
});
