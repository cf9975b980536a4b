import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { until } from '@nestjs-async/test-support';
import { bootDurable, sharedPGlite, storedJobs } from './support.js';

const database = sharedPGlite();

class Money {
  constructor(readonly cents: number) {}
}

class Order {
  constructor(readonly id: string) {}
}

@Injectable()
class Payments {
  readonly runs = [];

  @Durable('payments', { dedupeKey: (order: Order) => order.id })
  async charge(order: Order, extras?: object): Promise<void> {
    const { id, attempt } = currentTask();
    this.runs.push({ order, extras, id: id.slice(0, 8), attempt });
  }
}

it('finishes the work in a database that the first release has left behind', async () => {
  await database.exec(readFileSync(new URL('stored-jobs-v1.sql', import.meta.url), 'utf8'));
  const options = { database, classes: [Money] };

  const producer = await bootDurable({ ...options, workers: false }, { providers: [Payments] });
  await producer.app.get(Payments).charge(new Order('waiting'));
  expect(await storedJobs(database)).toHaveLength(3);
  const { items } = await producer.jobs.deadLetters();
  expect(items).toMatchObject([{ error: { message: 'The card is stolen.' } }]);
  await producer.jobs.retry(items[0].id);

  const { app } = await bootDurable(options, { providers: [Payments] });
  await until(async () => (await storedJobs(database)).length === 0);
  const extras = {
    at: new Date(0),
    big: 2n ** 70n,
    tags: new Map([['a\0', new Set([undefined])]]),
    bytes: Buffer.from([0, 255]),
    words: new Uint16Array([1, 2]),
    price: new Money(150),
  };
  expect(app.get(Payments).runs.sort((a, b) => a.id.localeCompare(b.id))).toStrictEqual([
    { id: '084d7435', order: new Order('dead'), extras: undefined, attempt: 1 },
    { id: '4d9f2b4c', order: new Order('retrying'), extras: undefined, attempt: 2 },
    { id: '5d5fd5a1', order: new Order('orphaned'), extras: undefined, attempt: 1 },
    { id: 'afc39606', order: new Order('waiting'), extras, attempt: 1 },
  ]);
});
