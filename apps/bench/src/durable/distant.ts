import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { compare, target } from '../harness.js';
import { durable, graphile, graphileBatching, type Open } from './contenders.js';
import { drain, inFigures, JOBS, jobsTimes, ONE_ROUND, PICKUPS } from './measures.js';
import { pickupOf } from './pickup.js';
import { WORKLOADS } from './workloads.js';

const MILLIS = 5;
const RATE = 200;

/** The same contender, with its database behind a proxy that delays each round trip. */
function far(open: Open): Open {
  return async (url, workload) => {
    const proxy = new Worker(new URL('slow-link.js', import.meta.url), {
      workerData: { url, millis: MILLIS },
    });
    const [proxied] = (await once(proxy, 'message')) as [string];
    const contender = await open(proxied, workload);
    return { ...contender, close: () => contender.close().finally(() => proxy.terminate()) };
  };
}

export async function distant(): Promise<void> {
  const away = `the database ${MILLIS} ms away`;
  const many = WORKLOADS['many-methods'];
  const rates = await compare({
    title: `${inFigures(JOBS)} no-op jobs of ${many.methods} methods, with ${away}`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, batching': () => drain(far(graphileBatching), many),
      '@Durable': () => drain(far(durable), many),
      '@Durable, over 1,000 order keys': () =>
        drain(far(durable), WORKLOADS['order-key'], jobsTimes(0.25)),
    },
    ...ONE_ROUND,
  });
  const ratio = rates['@Durable'] / rates['graphile-worker, batching'];
  target('@Durable to graphile-worker with batching', ratio, { atLeast: 1 });

  const serial = (open: Open): Promise<number> => drain(far(open), WORKLOADS['one-order-key'], 100);
  await compare({
    title: `100 jobs, one after another, with ${away}`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, one named queue': () => serial(graphile),
      '@Durable, one order key': () => serial(durable),
    },
    ...ONE_ROUND,
  });
  await compare({
    title: `Median pickup of ${PICKUPS} jobs, with ${away}`,
    unit: 'ms',
    contenders: {
      'graphile-worker': () => pickupOf(far(graphile)),
      '@Durable': () => pickupOf(far(durable)),
    },
    ...ONE_ROUND,
  });
  const limited = await drain(
    far(durable),
    { options: { rateLimit: { max: RATE, per: '1s' } } },
    2 * RATE,
  );
  target(`under a limit of ${RATE} a second`, limited, { atLeast: 0.9 * RATE }, ' jobs/s');
}
