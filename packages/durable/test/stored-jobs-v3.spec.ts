import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { StoredSchedules } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import { Approved, Hooks, Money, Payments } from './stored-payments.js';
import { bootDurable, sharedPGlite } from './support.js';

const database = sharedPGlite();

it('finishes the work in a database of format 3', async () => {
  await database.exec(readFileSync(new URL('stored-jobs-v3.sql', import.meta.url), 'utf8'));
  const options = { database, classes: [Money, Approved], workers: false };
  const { app, jobs } = await bootDurable(options, { providers: [Payments, Hooks] });
  const [payments, hooks] = [app.get(Payments), app.get(Hooks)];

  expect((await jobs.queueStats()).map(({ isPaused }) => isPaused)).toEqual([true, true]);
  const [completed] = (await jobs.list({ tag: 'order:completed' })).items;
  expect(completed.result).toStrictEqual(new Money(150));
  expect((await jobs.deadLetters()).items).toMatchObject([{ error: { name: 'TypeError' } }]);
  expect(await jobs.get('report:void')).toMatchObject({ state: 'cancelled' });
  expect(await app.get(StoredSchedules).get('report:acme')).toMatchObject({ zone: 'Asia/Seoul' });
  // Today's keys are those that were stored.
  await Promise.all([payments.charge('waiting'), hooks.hook(3), payments.index('newer')]);

  await Promise.all([jobs.retryAll(), jobs.resume('payments'), jobs.resume('hooks')]);
  await runDurableJobs(app, { advance: '2h', timeout: '50s' });
  expect(payments.charges.sort()).toStrictEqual([
    ['committed', 1],
    ['dead', 1],
    ['orphaned', 1],
    ['retrying', 2],
    ['waiting', 1, { at: new Date(0), big: 2n ** 70n, price: new Money(150) }],
  ]);
  expect(hooks.runs).toEqual([1, 2, 3]);
  // The schedule's next tick may fall in those two hours as well.
  expect(new Set(payments.others)).toEqual(new Set(['acme', 'newer']));
  expect(await jobs.get('checkout:7')).toMatchObject({ result: 'stock of 7, approved by ann' });
});
