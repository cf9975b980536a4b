import { PGlite } from '@electric-sql/pglite';
import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { ScheduleModule } from '@nestjs/schedule';
import { Async, Retryable } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { Scheduled, SchedulingModule } from 'nestjs-async/scheduling';
import { runDurableJobs, settled, skipBackoff } from 'nestjs-async/testing';
import { trackTransaction, TransactionalEventListener } from 'nestjs-async/transactions';
import { TransactionalEventsModule } from 'nestjs-async/transactions';
import { boot, latch } from '@nestjs-async/test-support';

const patient = { timeout: '50s' };

afterEach(() => void jest.useRealTimers());

it('waits for an after-commit listener, and names it until then', async () => {
  const gate = latch();
  @Injectable()
  class Audit {
    orders: number[] = [];

    @TransactionalEventListener('order.placed')
    async record(order: number) {
      await gate.opened;
      this.orders.push(order);
    }
  }
  const { app } = await boot({
    imports: [EventEmitterModule.forRoot(), TransactionalEventsModule.forRoot()],
    providers: [Audit],
  });
  const committed = latch();
  void trackTransaction(
    (run) => run({}).finally(committed.open),
    async () => void app.get(EventEmitter2).emit('order.placed', 7),
  );
  await committed.opened;

  await expect(settled(app, { timeout: 50 })).rejects.toThrow('Audit.record');
  gate.open();
  await settled(app, patient);
  expect(app.get(Audit).orders).toEqual([7]);
});

it("lets Jest's fake clock drive a schedule", async () => {
  @Injectable()
  class Reports {
    runs = 0;

    @Scheduled({ cron: '0 0 3 * * *', zone: 'UTC' })
    async nightly() {
      if (++this.runs === 2) throw new Error('disk full');
    }
  }
  jest.useFakeTimers({ now: new Date('2030-01-01T02:00:00Z') });
  const { app } = await boot({
    imports: [ScheduleModule.forRoot(), SchedulingModule.forRoot({})],
    providers: [Reports],
  });
  await settled(app, patient);
  expect(app.get(Reports).runs).toBe(0);

  await jest.advanceTimersByTimeAsync(3_600_000);
  await settled(app, patient);
  expect(app.get(Reports).runs).toBe(1);

  await jest.advanceTimersByTimeAsync(24 * 3_600_000);
  await expect(settled(app, patient)).rejects.toThrow('disk full');
  await app.close();
});

describe('with durable jobs', () => {
  let database: PGlite;
  beforeAll(async () => void (database = await PGlite.create()));
  afterAll(() => database.close());

  @Injectable()
  class Ledger {
    entries: string[] = [];

    @Durable()
    async book(entry: string) {
      this.entries.push(entry);
    }
  }

  @Injectable()
  class Receipts {
    constructor(private readonly ledger: Ledger) {}

    @Async()
    async send() {
      void this.ledger.book('receipt');
    }
  }

  @Injectable()
  class Payments {
    attempts = 0;

    constructor(private readonly receipts: Receipts) {}

    @Durable()
    async charge() {
      void this.receipts.send();
    }

    @Durable()
    @Retryable({ maxAttempts: 3, backoff: { delay: '1h', maxDelay: '1h' } })
    async refund() {
      throw new Error(`declined ${++this.attempts} times`);
    }
  }

  async function start(workers: boolean) {
    const { app } = await boot({
      imports: [DurableModule.forRoot({ database, workers })],
      providers: [Ledger, Receipts, Payments],
    });
    return { app, payments: app.get(Payments), entries: app.get(Ledger).entries };
  }

  it.each(['real', 'fake'])(
    'settled follows a job, its task and its job, on %s timers',
    async (kind) => {
      const { app, payments, entries } = await start(true);
      if (kind === 'fake') jest.useFakeTimers();
      void payments.charge();
      await settled(app, patient).finally(() => jest.useRealTimers());
      expect(entries).toEqual(['receipt']);
    },
  );

  it('without workers, settled leaves a job stored and runDurableJobs runs it', async () => {
    const { app, payments, entries } = await start(false);
    void payments.charge();
    await settled(app, patient);
    expect(entries).toEqual([]);
    await runDurableJobs(app, patient);
    expect(entries).toEqual(['receipt']);
  });

  it('leaves the job store of a closed application alone', async () => {
    const { app } = await start(true);
    const runDue = jest.spyOn(app.get(DurableJobs), 'runDue');
    await app.close();
    await settled(app, patient);
    expect(runDue).not.toHaveBeenCalled();
  });

  it('leaves a job in backoff until skipBackoff, and rejects when it is dead', async () => {
    const { app, payments } = await start(true);
    await payments.refund();
    await settled(app, patient);
    expect(payments.attempts).toBe(1);
    skipBackoff(app);
    await expect(settled(app, patient)).rejects.toThrow('declined 3 times');
  });
});
