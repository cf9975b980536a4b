import { setTimeout as sleep } from 'node:timers/promises';
import { DurableJobs, StoredSchedules } from 'nestjs-async/durable';
import { compare, millisOf, percentile, target } from '../harness.js';
import { boot, Jobs, withClient } from './application.js';
import { durable, inChunks, withContender } from './contenders.js';
import { JOBS, jobsPerSecond } from './measures.js';
import { drain, ROUNDS } from './throughput.js';

const STORED = Number(process.env.BENCH_DURABLE_STORED ?? 1_000_000);
const SCHEDULES = 50_000;
const IDLE_MILLIS = 10_000;

/** Stores twice `STORED` delayed jobs with a tag each, and makes finished ones of the first half. */
async function fill(database: string): Promise<void> {
  const app = await boot({ database });
  const jobs = app.get(Jobs);
  await inChunks(2 * STORED, (ids) => Promise.all(ids.map((id) => jobs.later(id))));
  const timing = { cron: '0 0 0 1 7 *', zone: 'UTC' };
  const schedules = app.get(StoredSchedules);
  await inChunks(SCHEDULES, (ids) =>
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it only names the method
    Promise.all(ids.map((id) => schedules.upsert(`report:${id}`, timing, jobs.run, [id]))),
  );
  await app.close();
  await withClient(database, async (client) => {
    await client.query(
      `UPDATE nestjs_async.durable_jobs
          SET state = 'completed', finished_at = now(), expires_at = now() + interval '1 day'
        WHERE position <= $1`,
      [STORED],
    );
    await client.query('VACUUM ANALYZE');
    await client.query('CHECKPOINT');
  });
}

async function lookUps(database: string): Promise<void> {
  const app = await boot({ database });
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
  const busyMillis = (): Promise<number> =>
    withClient(database, async (client) => {
      const { rows } = await client.query<{ millis: number }>(
        'SELECT active_time AS millis FROM pg_stat_database WHERE datname = current_database()',
      );
      const { user, system } = process.cpuUsage();
      return rows[0]!.millis + (user + system) / 1_000;
    });
  const app = await boot({ database }, () => {});
  await sleep(IDLE_MILLIS);
  const before = await busyMillis();
  await sleep(IDLE_MILLIS);
  const share = ((await busyMillis()) - before) / IDLE_MILLIS;
  await app.close();
  target('an idle worker and its database', 100 * share, { atMost: 2 }, '% of a core');
}

export function largeStore(): Promise<void> {
  return withContender(durable, async (contender, url) => {
    await fill(url);
    const count = STORED.toLocaleString('en-US');
    const { empty, large } = await compare({
      title: `@Durable with ${count} finished and ${count} delayed jobs, and 50,000 schedules`,
      unit: 'jobs/s',
      contenders: {
        empty: () => drain(durable),
        async large() {
          await contender.fill(JOBS);
          return jobsPerSecond(contender);
        },
      },
      rounds: ROUNDS,
      warmUps: 0,
    });
    target('with those to without', large / empty, { atLeast: 0.8 });
    await lookUps(url);
    await idleCost(url);
  });
}
