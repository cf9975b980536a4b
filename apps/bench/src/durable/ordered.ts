import { compare, target } from '../harness.js';
import { analyze } from './application.js';
import { durable, graphile, inChunks, withContender, type Contender } from './contenders.js';
import { drain, inFigures, JOBS, jobsPerSecond, jobsTimes, ONE_ROUND, ROUNDS } from './measures.js';
import { WORKLOADS, type Workload } from './workloads.js';

export async function oneKey(): Promise<void> {
  const jobs = jobsTimes(0.025);
  const rates = await compare({
    title: `${inFigures(jobs)} jobs, one after another`,
    unit: 'jobs/s',
    contenders: {
      'graphile-worker, one named queue': () => drain(graphile, WORKLOADS['one-order-key'], jobs),
      '@Durable, one order key': () => drain(durable, WORKLOADS['one-order-key'], jobs),
    },
    ...ROUNDS,
  });
  const ratio = rates['@Durable, one order key'] / rates['graphile-worker, one named queue'];
  target('an order key to a named queue', ratio, { atLeast: 1 });
}

const LONG_KEY = -1;
const WITH_LONG_KEY: Workload = {
  options: { orderKey: (id: number) => (id === LONG_KEY ? id : id % 1_000) },
};

/** The jobs of the long key run too, and are not counted. */
function besideLongKey(length: number): Promise<number> {
  return withContender(durable, WITH_LONG_KEY, async (contender, url) => {
    await inChunks(length, (ids) => Promise.all(ids.map(() => contender.add(LONG_KEY))));
    await contender.fill(JOBS);
    await analyze(url);
    const work: Contender['work'] = (onJob) =>
      contender.work((id) => (id === LONG_KEY ? undefined : onJob(id)));
    return jobsPerSecond({ work });
  });
}

export async function longKey(): Promise<void> {
  const length = jobsTimes(2.5);
  const { without, beside } = await compare({
    title: `${inFigures(JOBS)} jobs over 1,000 order keys, beside one key with ${inFigures(length)}`,
    unit: 'jobs/s',
    contenders: { without: () => besideLongKey(0), beside: () => besideLongKey(length) },
    ...ONE_ROUND,
  });
  target('with the long key to without', beside / without, { atLeast: 0.8 });
}
