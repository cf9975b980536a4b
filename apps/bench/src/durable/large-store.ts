import { setTimeout as sleep } from 'node:timers/promises';
import { DurableJobs, StoredSchedules } from 'nestjs-async/durable';
import { compare, millisOf, percentile, target } from '../harness.js';
import { boot, withClient } from './application.js';
import { durable, inChunks, withContender } from './contenders.js';
import { drain, inFigures, JOBS, jobsPerSecond, jobsTimes, ROUNDS } from './measures.js';
import { PLAIN, type Workload } from './workloads.js';

const STORED = jobsTimes(50);
const SCHEDULES = jobsTimes(0.5);
const IDLE_MILLIS = 4_000;

const tags = (id: number): string[] => [`order:${id}`];
const HISTORY: Workload = { options: { tags } };
const DELAYED: Workload = { options: { tags, delay: '30d' } };

/** Runs `STORED` jobs, and stores as many delayed ones. Each has a tag of its own. */
async function fill(database: string): Promise<void> {
  let left = STORED;
  const worker = await boot({ database }, HISTORY, () => void left--);
  await inChunks(STORED, (ids) => Promise.all(ids.map(worker.call)));
  while (left > 0) await sleep(50);
  const timing = { cron: '0 0 0 1 7 *', zone: 'UTC' };
  const schedules = worker.app.get(StoredSchedules);
  await inChunks(SCHEDULES, (ids) =>
    Promise.all(
      ids.map((id) => schedules.upsert(`report:${id}`, timing, worker.methodOf(id), [id])),
    ),
  );
  await worker.app.close();

  const { app, call } = await boot({ database }, DELAYED);
  await inChunks(STORED, (ids) => Promise.all(ids.map((id) => call(STORED + id))));
  await app.close();
  await withClient(database, async (client) => {
    await client.query('VACUUM ANALYZE');
    await client.query('CHECKPOINT');
  });
}

async function lookUps(database: string): Promise<void> {
  const { app } = await boot({ database });
  const jobs = app.get(DurableJobs);
  const millis = { tag: [] as number[], id: [] as number[] };
  for (let order = 0; order < 2 * STORED; order += STORED / 50) {
    let id = '';
    millis.tag.push(
      await millisOf(async () => (id = (await jobs.list({ tag: `order:${order}` })).items[0]!.id)),
    );
    millis.id.push(await millisOf(() => jobs.get(id)));
  }
  await app.close();
  for (const [by, figures] of Object.entries(millis)) {
    target(`a look-up by ${by}, 95th percentile`, percentile(figures, 95), { atMost: 20 }, ' ms');
  }
}

/** This process's CPU, plus the time for which the database's sessions were active. */
async function idleCost(database: string): Promise<void> {
  const share = await withClient(database, async (client) => {
    const busyMillis = async (): Promise<number> => {
      const { rows } = await client.query<{ millis: number }>(
        'SELECT active_time AS millis FROM pg_stat_database WHERE datname = current_database()',
      );
      const { user, system } = process.cpuUsage();
      return rows[0]!.millis + (user + system) / 1_000;
    };
    const { app } = await boot({ database }, DELAYED, () => {});
    await sleep(IDLE_MILLIS / 2);
    const before = await busyMillis();
    await sleep(IDLE_MILLIS);
    const after = await busyMillis();
    await app.close();
    return (after - before) / IDLE_MILLIS;
  });
  target('an idle worker and its database', 100 * share, { atMost: 2 }, '% of a core');
}

export function largeStore(): Promise<void> {
  return withContender(durable, PLAIN, async (contender, url) => {
    await fill(url);
    const count = inFigures(STORED);
    const { empty, large } = await compare({
      title: `@Durable with ${count} finished and ${count} delayed jobs, and ${inFigures(SCHEDULES)} schedules`,
      unit: 'jobs/s',
      contenders: {
        empty: () => drain(durable, PLAIN),
        async large() {
          await contender.fill(JOBS);
          return jobsPerSecond(contender);
        },
      },
      ...ROUNDS,
    });
    target('with those to without', large / empty, { atLeast: 0.8 });
    await lookUps(url);
    await idleCost(url);
  });
}
