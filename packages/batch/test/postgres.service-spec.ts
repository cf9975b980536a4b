import { afterAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { bulkWriter, chunkStep, JobAlreadyRunningError } from 'nestjs-async/batch';
import { LeaseLostError, keysetReader } from 'nestjs-async/batch';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { openDatabase } from 'nestjs-async/internal/sql';
import pg from 'pg';
import { closeAfterTest, createDatabase, latch, until } from '@nestjs-async/test-support';
import { POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { BadRow, bootJob, copyStep, insert, outputOf, range, resetSql } from './support.js';

const { url: database, drop } = await createDatabase();
const pool = new pg.Pool({ connectionString: database, max: 3 }).on('error', () => {});
const own = await openDatabase(pool, 'Test');
beforeEach(() => pool.query(resetSql()));
afterAll(() => pool.end().then(drop));

const lapseLeases = () =>
  pool.query('UPDATE nestjs_async.batch_executions SET lease_until = now()');

describe.each(POSTGRES_ORMS)('with a transaction of $name', ({ open }) => {
  it('commits the writes, the skips and the checkpoint together', async () => {
    await pool.query(`CREATE TABLE input AS SELECT generate_series(1, 10) AS id;
                      CREATE TABLE mirror (id int, note text)`);
    const orm = closeAfterTest(await open(database));
    const mirror = bulkWriter<number>({
      table: 'mirror',
      columns: { id: (id) => id, note: () => null },
    });
    let isBroken = true;
    const step = chunkStep({
      name: 'copy',
      chunkSize: 3,
      reader: keysetReader<{ id: number }>({ table: 'input', key: 'id' }),
      processor: ({ id }) => id,
      async writer(ids, tx: unknown) {
        await orm.query(`INSERT INTO output VALUES (${ids.join('), (')}) RETURNING id`, tx);
        await mirror(ids);
        if (ids.includes(2)) throw new BadRow();
        if (isBroken && ids.includes(8)) throw new Error('crash');
      },
      skip: { for: [BadRow] },
    });
    const { launcher } = await bootJob({ database, transaction: orm.begin }, () => [step]);
    expect(await launcher.run('job')).toMatchObject({
      error: { message: 'crash' },
      steps: [{ read: 6 }],
    });
    isBroken = false;
    expect((await launcher.run('job')).steps).toMatchObject([{ written: 9, skipped: 1 }]);
    expect(await outputOf(pool)).toEqual([1, ...range(3, 10)]);
    expect((await pool.query('SELECT FROM mirror')).rowCount).toBe(9);
  });
});

it('lets one of many simultaneous launches through', async () => {
  const gate = latch();
  const steps = () => [copyStep({ processor: (item) => gate.opened.then(() => item) })];
  const nodes = await Promise.all(range(1, 3).map(() => bootJob({ database }, steps)));
  const launches = await Promise.allSettled(
    [...nodes, ...nodes].map(({ launcher }) => launcher.start('job')),
  );
  gate.open();
  const refusals = launches.filter((launch) => launch.status === 'rejected');
  expect(refusals.map(({ reason }) => reason as unknown)).toEqual(
    range(1, 5).map(() => expect.any(JobAlreadyRunningError)),
  );
});

it('renews the lease while a chunk is open', async () => {
  const gate = latch();
  const { launcher } = await bootJob({ database, lease: 200 }, () => [
    copyStep({ writer: () => gate.opened }),
  ]);
  const { result } = await launcher.start('job');
  const renewed = `SELECT FROM nestjs_async.batch_executions
                    WHERE lease_until > started_at + interval '500 milliseconds'`;
  await until(async () => (await pool.query(renewed)).rowCount);
  gate.open();
  expect((await result).status).toBe('completed');
});

it.each(['processor', 'writer'])('fences an owner that wakes in its %s', async (place) => {
  const [reached, gate] = [latch(), latch()];
  const hold = async (here: string, items: number[]) => {
    if (here === place && items.includes(5)) await (reached.open(), gate.opened);
  };
  const former = await bootJob({ database, lease: '1h' }, () => [
    copyStep({
      processor: (item) => hold('processor', [item]).then(() => item),
      writer: (items, tx) => insert(items, tx).then(() => hold('writer', items)),
      skip: { for: [Error] },
      retry: { backoff: 0 },
    }),
  ]);
  const { launcher } = await bootJob({ database }, () => [copyStep()]);
  const { executionId, result } = await former.launcher.start('job');
  await reached.opened;
  await lapseLeases();
  expect(await launcher.execution(executionId)).toMatchObject({
    status: 'failed',
    isRestartable: true,
  });
  expect((await launcher.run('job')).steps).toMatchObject([{ written: 10 }]);
  gate.open();
  expect((await result).error).toBeInstanceOf(LeaseLostError);
  expect(await outputOf(pool)).toEqual(range(1, 10));
});

it('refuses the checkpoint of a transaction that has outlived the takeover', async () => {
  const [reached, gate] = [latch(), latch()];
  // A rollback to this savepoint drops the lock by which the successor would end the session.
  const former = await bootJob(
    {
      database,
      lease: '1h',
      transaction: (run) =>
        own.userTransaction((tx) => tx.query('SAVEPOINT s').then(() => run(tx))),
    },
    () => [
      copyStep({
        async writer(items, tx) {
          await tx.query('ROLLBACK TO s');
          await insert(items, tx);
          reached.open();
          await gate.opened;
        },
      }),
    ],
  );
  const { result } = await former.launcher.start('job');
  await reached.opened;
  await lapseLeases();
  await (await bootJob({ database }, () => [copyStep()])).launcher.run('job');
  gate.open();
  expect((await result).status).toBe('failed');
  expect(await outputOf(pool)).toEqual(range(1, 10));
});

it.each([
  ['retries', { retry: { backoff: 0 } }],
  ['does neither', {}],
  ['skips', { skip: { for: [Error] } }],
])('writes once when the answer to a COMMIT is lost and the step %s', async (_, options) => {
  let transactions = 0;
  const transaction = async (run: (tx: unknown) => Promise<void>) => {
    await own.userTransaction(run);
    if (++transactions === 2) throw new Error('Connection terminated');
  };
  const { launcher } = await bootJob({ database, transaction }, () => [copyStep(options)]);
  const result = await launcher.run('job');
  expect(result).toMatchObject({ status: 'completed', steps: [{ written: 10, skipped: 0 }] });
  expect(await outputOf(pool)).toEqual(range(1, 10));
});

it('retries on a new connection when its own is cut', async () => {
  let cuts = 1;
  const step = copyStep({
    async writer(items, tx) {
      await insert(items, tx);
      if (cuts-- > 0) await tx.query('SELECT pg_terminate_backend(pg_backend_pid())');
    },
    retry: { backoff: 0 },
  });
  const { launcher } = await bootJob({ database }, () => [step]);
  expect((await launcher.run('job')).status).toBe('completed');
  expect(await outputOf(pool)).toEqual(range(1, 10));
});

it("stores a writer's @Durable calls with the chunk, and not if it is rolled back", async () => {
  const mailed: number[] = [];
  @Injectable()
  class Mailer {
    @Durable('mail')
    send(id: number): Promise<void> {
      return Promise.resolve(void mailed.push(id));
    }
  }
  const writer = async (ids: number[]) => {
    for (const id of ids) await app.get(Mailer).send(id);
    if (ids.includes(5)) throw new BadRow();
  };
  const steps = () => [copyStep({ writer, skip: { for: [BadRow] } })];
  const { app, launcher } = await bootJob({ database }, steps, {
    imports: [DurableModule.forRoot({ database, queues: { mail: { concurrency: 1 } } })],
    providers: [Mailer],
  });
  await launcher.run('job');
  await until(() => mailed.includes(10) && mailed.length >= 9);
  expect(mailed.toSorted((a, b) => a - b)).toEqual([1, 2, 3, 4, 6, 7, 8, 9, 10]);
});
