import { setTimeout as sleep } from 'node:timers/promises';
import { postgresOutbox, resultOf } from 'nestjs-async/durable';
import { compare, percentile, target, withScratchDatabase } from '../harness.js';
import { boot, inTransaction, withClient } from './application.js';
import {
  bullmq,
  bullmqOnPostgres,
  durable,
  graphile,
  withContender,
  type Open,
} from './contenders.js';
import { medianPickup, ONE_ROUND, PICKUPS } from './measures.js';
import { PLAIN } from './workloads.js';

export const pickupOf = (open: Open): Promise<number> => withContender(open, PLAIN, medianPickup);

/** The time includes BEGIN and COMMIT. */
async function fromTransaction(database: string, dataUrl: string): Promise<number> {
  const outbox = dataUrl === database ? undefined : postgresOutbox(dataUrl);
  const producer = await boot({ database, outbox });
  return withClient(dataUrl, (client) =>
    medianPickup({
      add: (id) => inTransaction(client, () => producer.call(id)),
      async work(onJob) {
        const { app } = await boot({ database }, PLAIN, onJob);
        return () => app.close();
      },
    }),
  ).finally(() => producer.app.close());
}

/** From the end of the method until `resultOf` has it, in an application with no workers. */
async function medianNoticeOfEnd(database: string): Promise<number> {
  let endedAt = 0;
  const waiter = await boot({ database });
  const worker = await boot({ database }, PLAIN, async () => {
    await sleep(10);
    endedAt = performance.now();
  });
  const delays: number[] = [];
  for (let id = 0; id < PICKUPS; id++) {
    await resultOf(waiter.call(id));
    delays.push(performance.now() - endedAt);
  }
  await Promise.all([waiter.app.close(), worker.app.close()]);
  return percentile(delays, 50);
}

export async function pickup(): Promise<void> {
  const millis = await compare({
    title: `Median pickup of ${PICKUPS} jobs on an idle queue`,
    unit: 'ms',
    contenders: {
      'graphile-worker': () => pickupOf(graphile),
      'BullMQ on PostgreSQL': () => pickupOf(bullmqOnPostgres),
      'BullMQ on Redis': () => pickupOf(bullmq),
      '@Durable': () => pickupOf(durable),
      '@Durable in a transaction': () => withScratchDatabase((url) => fromTransaction(url, url)),
      '@Durable through an outbox': () =>
        withScratchDatabase((url) => withScratchDatabase((data) => fromTransaction(url, data))),
    },
    ...ONE_ROUND,
  });
  const peer = millis['graphile-worker'];
  target('@Durable to graphile-worker', millis['@Durable'] / peer, { atMost: 1.3 });
  target('the same from a transaction', millis['@Durable in a transaction'] / peer, {
    atMost: 2.5,
  });
  target('through an outbox', millis['@Durable through an outbox'], { atMost: 20 }, ' ms');
  const notice = await withScratchDatabase(medianNoticeOfEnd);
  target('a waiter learns of the end', notice, { atMost: 20 }, ' ms');
}
