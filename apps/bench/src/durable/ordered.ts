import { PgBoss } from 'pg-boss';
import { compare, target, withScratchDatabase } from '../harness.js';
import { analyze, boot, CONCURRENCY, OrderedJobs } from './application.js';
import { inChunks, type Contender } from './contenders.js';
import { jobsPerSecond } from './measures.js';
import { ROUNDS } from './throughput.js';

const KEYS = 1_000;
const JOBS = 10 * KEYS;
const HOT_KEY = -1;
const HOT_JOBS = 50_000;

/** One loop that fetches as many jobs as there are slots, and completes them together. */
async function strictFifo(url: string): Promise<number> {
  const boss = await new PgBoss({
    connectionString: url,
    supervise: false,
    schedule: false,
  }).start();
  await boss.createQueue('bench', { policy: 'key_strict_fifo' });
  await inChunks(JOBS, (ids) =>
    boss.insert(
      'bench',
      ids.map((id) => ({ singletonKey: `${id % KEYS}` })),
    ),
  );
  await analyze(url);
  const work: Contender['work'] = (onJob) => {
    const working = (async () => {
      for (;;) {
        const jobs = await boss.fetch('bench', { batchSize: CONCURRENCY });
        if (jobs.length === 0) return;
        jobs.forEach(() => onJob());
        await boss.complete(
          'bench',
          jobs.map(({ id }) => id),
        );
      }
    })();
    return Promise.resolve(() => working.then(() => boss.stop()));
  };
  return jobsPerSecond({ work }, JOBS);
}

/** The jobs of the hot key run too, and are not counted. */
async function orderKey(database: string, hotJobs: number): Promise<number> {
  const producer = await boot({ database });
  const jobs = producer.get(OrderedJobs);
  await inChunks(hotJobs, (ids) => Promise.all(ids.map(() => jobs.ordered(HOT_KEY))));
  await inChunks(JOBS, (ids) => Promise.all(ids.map((id) => jobs.ordered(id % KEYS))));
  await producer.close();
  await analyze(database);
  const work: Contender['work'] = async (onJob) => {
    const worker = await boot({ database }, (key) => key !== HOT_KEY && onJob());
    return () => worker.close();
  };
  return jobsPerSecond({ work }, JOBS);
}

export async function ordered(): Promise<void> {
  const rates = await compare({
    title: `${JOBS.toLocaleString('en-US')} ordered jobs over ${KEYS.toLocaleString('en-US')} keys`,
    unit: 'jobs/s',
    contenders: {
      key_strict_fifo: () => withScratchDatabase(strictFifo),
      orderKey: () => withScratchDatabase((url) => orderKey(url, 0)),
      'orderKey, one key with 50,000': () => withScratchDatabase((url) => orderKey(url, HOT_JOBS)),
    },
    rounds: ROUNDS,
    warmUps: 0,
  });
  target('orderKey to key_strict_fifo', rates.orderKey / rates.key_strict_fifo, { atLeast: 1 });
  const hot = rates['orderKey, one key with 50,000'];
  target('with the long key to without', hot / rates.orderKey, { atLeast: 0.8 });
}
