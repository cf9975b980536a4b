import { DurableJobs } from 'nestjs-async/durable';
import { PgBoss } from 'pg-boss';
import { compare, millisOf, target, withScratchDatabase } from '../harness.js';
import { boot, Jobs, withClient } from './application.js';
import { inChunks } from './contenders.js';
import { inTransaction } from './pickup.js';
import { ROUNDS } from './throughput.js';

const JOBS = 100_000;

const rateOf = async (work: () => unknown): Promise<number> =>
  (JOBS / (await millisOf(work))) * 1_000;

async function bareInsert(url: string): Promise<number> {
  const boss = await new PgBoss({
    connectionString: url,
    supervise: false,
    schedule: false,
  }).start();
  await boss.createQueue('bench');
  return withClient(url, (client) =>
    rateOf(async () => {
      const db = { executeSql: (text: string, values?: unknown[]) => client.query(text, values) };
      await client.query('BEGIN');
      await inChunks(JOBS, (ids) =>
        boss.insert(
          'bench',
          ids.map((id) => ({ data: { id } })),
          { db },
        ),
      );
      await client.query('COMMIT');
    }),
  ).finally(() => boss.stop());
}

/** Each call is awaited by itself, as a plain loop would do. */
async function calls(database: string, until: 'committed' | 'queued'): Promise<number> {
  const app = await boot({ database });
  const jobs = app.get(Jobs);
  return withClient(database, (client) =>
    rateOf(async () => {
      await inTransaction(client, async () => {
        for (let id = 0; id < JOBS; id++) await jobs.run(id);
      });
      // A look-up waits until the committed jobs are in their queue.
      if (until === 'queued') await app.get(DurableJobs).list({ limit: 1 });
    }),
  ).finally(() => app.close());
}

export async function storing(): Promise<void> {
  const rates = await compare({
    title: `Storing ${JOBS.toLocaleString('en-US')} jobs in one transaction`,
    unit: 'jobs/s',
    contenders: {
      'pg-boss, bulk insert': () => withScratchDatabase(bareInsert),
      '@Durable, until committed': () => withScratchDatabase((url) => calls(url, 'committed')),
      '@Durable, until all are queued': () => withScratchDatabase((url) => calls(url, 'queued')),
    },
    rounds: ROUNDS,
    warmUps: 0,
  });
  const ratio = rates['@Durable, until committed'] / rates['pg-boss, bulk insert'];
  target('@Durable to pg-boss, until committed', ratio, { atLeast: 0.5 });
}
