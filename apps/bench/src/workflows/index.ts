import { setTimeout as sleep } from 'node:timers/promises';
import { CONCURRENCY } from '../durable/application.js';
import { inChunks } from '../durable/contenders.js';
import { inFigures, ONE_ROUND } from '../durable/measures.js';
import { compare, millisOf, target } from '../harness.js';
import { withDbos } from './dbos.js';
import { withFlows, type Flows } from './flows.js';
import { liveMegabytes, scaled, statementsOf } from './measures.js';

const STEPS = 5;
const ROUNDS = { rounds: 3, warmUps: 1 };
const IDLE_SECONDS = 4;

const perSecond = async (count: number, work: () => Promise<unknown>): Promise<number> =>
  (count / (await millisOf(work))) * 1_000;

const callEach = (count: number, call: (id: number) => Promise<unknown>): Promise<void> =>
  inChunks(count, (ids) => Promise.all(ids.map(call)));

type Steps = (count: number) => Promise<void>;

/** Both are timed from the first call until the last outcome is stored. */
async function throughput(flows: Flows, dbos: Steps): Promise<void> {
  const [ours, perLane] = [scaled(1_200), scaled(15)];
  const lane = async (): Promise<void> => {
    for (let done = 0; done < perLane; done++) await dbos(STEPS);
  };
  const rates = await compare({
    title: `Workflows of ${STEPS} steps, at concurrency ${CONCURRENCY}`,
    unit: 'workflows/s',
    contenders: {
      DBOS: () =>
        perSecond(perLane * CONCURRENCY, () =>
          Promise.all(Array.from({ length: CONCURRENCY }, lane)),
        ),
      '@Workflow': () =>
        perSecond(ours, () =>
          flows.run(ours * STEPS, () => callEach(ours, () => flows.steps(STEPS))),
        ),
    },
    ...ROUNDS,
  });
  target('@Workflow to DBOS', rates['@Workflow'] / rates.DBOS, { atLeast: 5 });
}

async function latency(flows: Flows, dbos: Steps): Promise<void> {
  const count = 1_000;
  const run = (steps: number): Promise<void> => flows.run(steps, () => flows.steps(steps));
  const millis = await compare({
    title: `One workflow of ${inFigures(count)} steps`,
    unit: 'ms a step',
    contenders: {
      DBOS: async () => (await millisOf(() => dbos(count))) / count,
      '@Workflow': async () => (await millisOf(() => run(count))) / count,
    },
    ...ROUNDS,
  });
  target('@Workflow to DBOS', millis['@Workflow'] / millis.DBOS, { atMost: 1 });
  let duration = 0;
  const busy = await statementsOf(async () => (duration = await millisOf(() => run(count))));
  const idle = await statementsOf(() => sleep(duration));
  // The start and the end add a few statements, which the rounding takes out.
  const each = (busy - idle) / count;
  target('statements for a step', Number(each.toFixed(1)), { atMost: 1 }, '');
}

async function waiting(flows: Flows): Promise<void> {
  const count = scaled(20_000);
  const idleLoad = async (): Promise<number> => {
    await sleep(1_000);
    return (await statementsOf(() => sleep(IDLE_SECONDS * 1_000))) / IDLE_SECONDS;
  };
  // So that the connections and the compiled code are there before the heap is measured.
  await flows.run(100, () => callEach(100, () => flows.steps(1)));
  const [loadOfNone, before] = [await idleLoad(), liveMegabytes()];
  await flows.run(count, () => callEach(count, (id) => flows.wait(id)));
  const [load, after] = [await idleLoad(), liveMegabytes()];

  console.log(`\n${inFigures(count)} workflows that wait`);
  console.log(`  idle statements a second: ${load}, and ${loadOfNone} with none`);
  target('memory', after - before, { atMost: 5 }, ' MB');
  // A periodic statement can fall on either side of the window's edge.
  target('more statements a second than with none', load - loadOfNone, { atMost: 0.5 }, '');
}

/** Both are timed from the first call, and both stop ten times to measure their memory. */
async function join(): Promise<void> {
  const count = scaled(100_000);
  const peaks = new Map<string, number>();
  const rateOf = (
    name: string,
    jobs: number,
    start: (flows: Flows) => Promise<unknown>,
  ): Promise<number> =>
    withFlows((flows) => {
      const before = liveMegabytes();
      const sample = (): unknown =>
        peaks.set(name, Math.max(peaks.get(name) ?? 0, liveMegabytes() - before));
      return perSecond(jobs, () => flows.run(jobs, () => start(flows), sample));
    });
  const fifth = Math.ceil(count / 5);
  const rates = await compare({
    title: `${inFigures(count)} no-op jobs, stored and run`,
    unit: 'jobs/s',
    contenders: {
      plain: () => rateOf('plain', count, ({ work }) => callEach(count, (id) => work.job(id))),
      'in a join': () => rateOf('whole', count, (flows) => flows.join(count)),
      'in a join, a fifth as many': () => rateOf('fifth', fifth, (flows) => flows.join(fifth)),
    },
    ...ONE_ROUND,
  });
  target('a join to plain jobs', rates['in a join'] / rates.plain, { atLeast: 0.5 });
  const growth = peaks.get('whole')! - peaks.get('fifth')!;
  target('more memory than with a fifth of the children', growth, { atMost: 5 }, ' MB');
}

await withFlows((flows) =>
  withDbos(async (dbos) => {
    await throughput(flows, dbos);
    await latency(flows, dbos);
  }),
);
await withFlows(waiting);
await join();
console.log(`  (workflows took ${Math.round(process.uptime())} s)`);
