import { postgresOutbox } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import type pg from 'pg';
import { compare, target, withScratchDatabase } from '../harness.js';
import { boot, Jobs, withClient } from './application.js';
import { forEachContender, withContender } from './contenders.js';
import { medianPickup, PICKUPS } from './measures.js';

export function inTransaction(client: pg.Client, work: () => Promise<unknown>): Promise<unknown> {
  return trackTransaction(async (run: (handle: pg.Client) => Promise<unknown>) => {
    await client.query('BEGIN');
    await run(client);
    return client.query('COMMIT');
  }, work);
}

/** The time includes BEGIN and COMMIT. */
async function fromTransaction(database: string, dataUrl: string): Promise<number> {
  const outbox = dataUrl === database ? undefined : postgresOutbox(dataUrl);
  const producer = await boot({ database, outbox });
  return withClient(dataUrl, (client) =>
    medianPickup({
      fill: async () => void (await inTransaction(client, () => producer.get(Jobs).run(1))),
      async work(onJob) {
        const worker = await boot({ database }, onJob);
        return () => worker.close();
      },
    }),
  ).finally(() => producer.close());
}

export async function pickup(): Promise<void> {
  const pickups = await compare({
    title: `Median pickup of ${PICKUPS} jobs on an idle queue`,
    unit: 'ms',
    contenders: {
      ...forEachContender((open) => withContender(open, medianPickup)),
      '@Durable in a transaction': () => withScratchDatabase((url) => fromTransaction(url, url)),
      '@Durable through an outbox': () =>
        withScratchDatabase((url) => withScratchDatabase((data) => fromTransaction(url, data))),
    },
    rounds: 1,
    warmUps: 0,
  });
  for (const [name, millis] of Object.entries(pickups)) {
    if (name.startsWith('@Durable')) target(name, millis, { atMost: 20 }, ' ms');
  }
}
