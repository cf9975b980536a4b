import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentTask, proxyOf } from 'nestjs-async';
import { Durable, StoredSchedules } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { bootDurable, sharedPGlite } from './support.js';

const database = sharedPGlite();

class Money {
  constructor(readonly cents: number) {}
}

class Approved {
  constructor(readonly by: string) {}
}

@Injectable()
class Payments {
  readonly charges = [];
  readonly others = [];

  @Durable('payments', { dedupeKey: (order) => order })
  async charge(order: string, extras?: object): Promise<void> {
    this.charges.push([order, currentTask().attempt, ...(extras ? [extras] : [])]);
  }

  @Durable('hooks', {
    orderKey: () => 'endpoint',
    concurrencyLimit: { max: 2, key: () => 'acme' },
    rateLimit: { max: 10, per: '1s' },
  })
  async hook(number: number): Promise<void> {
    this.others.push(number);
  }

  @Durable('payments', { debounce: { wait: '1h', maxWait: '2h' } })
  async index(version: string): Promise<void> {
    this.others.push(version);
  }

  @Durable('payments')
  async report(tenant: string): Promise<void> {
    this.others.push(tenant);
  }

  @Step()
  async reserve(_order: string): Promise<string> {
    return 'reserved again';
  }

  @Workflow('payments')
  async checkout(order: string): Promise<string | void> {
    const stock = await proxyOf(this).reserve(order);
    const { by } = await currentWorkflow().waitFor([Approved], { timeout: 'never' });
    return `${stock}, approved by ${by}`;
  }
}

it('finishes the work in a database of format 3', async () => {
  await database.exec(readFileSync(new URL('stored-jobs-v3.sql', import.meta.url), 'utf8'));
  const options = { database, classes: [Money, Approved], workers: false };
  const { app, jobs } = await bootDurable(options, { providers: [Payments] });
  const payments = app.get(Payments);

  expect((await jobs.queueStats()).map(({ isPaused }) => isPaused)).toEqual([true, true]);
  const [completed] = (await jobs.list({ tag: 'order:completed' })).items;
  expect(completed.result).toStrictEqual(new Money(150));
  expect((await jobs.deadLetters()).items).toMatchObject([{ error: { name: 'TypeError' } }]);
  expect(await jobs.get('report:void')).toMatchObject({ state: 'cancelled' });
  expect(await app.get(StoredSchedules).get('report:acme')).toMatchObject({ zone: 'Asia/Seoul' });
  // Today's keys are those that were stored.
  await Promise.all([payments.charge('waiting'), payments.hook(3), payments.index('newer')]);

  await Promise.all([jobs.retryAll(), jobs.resume('payments'), jobs.resume('hooks')]);
  await runDurableJobs(app, { advance: '2h', timeout: '50s' });
  expect(payments.charges.sort()).toStrictEqual([
    ['committed', 1],
    ['dead', 1],
    ['orphaned', 1],
    ['retrying', 2],
    ['waiting', 1, { at: new Date(0), big: 2n ** 70n, price: new Money(150) }],
  ]);
  expect(payments.others.filter(Number.isInteger)).toEqual([1, 2, 3]);
  // The schedule's next tick may fall in those two hours as well.
  expect(new Set(payments.others)).toEqual(new Set([1, 2, 3, 'acme', 'newer']));
  expect(await jobs.get('checkout:7')).toMatchObject({ result: 'stock of 7, approved by ann' });
});
