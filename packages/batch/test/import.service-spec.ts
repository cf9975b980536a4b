import { Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import pg from 'pg';
import { bulkWriter, chunkStep, csvReader, CsvRowError } from 'nestjs-async/batch';
import { SkipLimitExceededError, SourceChangedError } from 'nestjs-async/batch';
import type { ChunkStepOptions, CsvRow } from 'nestjs-async/batch';
import { closeAfterTest } from '@nestjs-async/test-support';
import { POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { BadRow, bootJob, copyStep, Flaky, numbersTo, outputOf, range } from './support.js';
import { useDatabase } from './support.js';

const { database, pool } = await useDatabase();

const writeIds = (onConflict?: 'ignore' | { key: string }) =>
  bulkWriter<number>({ table: 'output', columns: { id: (id) => id }, onConflict });

/** Imports the column `id` of `file.lines`, which a test may change between launches. */
async function bootImport(
  lines: unknown[],
  options: Partial<ChunkStepOptions<CsvRow<'id'>, number, number>> = {},
) {
  const file = { lines, header: 'id,note', end: '\n' };
  const text = () => [file.header, ...file.lines, ''].join(file.end);
  const step = chunkStep({
    name: 'import',
    chunkSize: 4,
    reader: csvReader({ open: () => [text()], columns: ['id'] }),
    processor({ values }) {
      if (values.id === 'bad') throw new BadRow('no number');
      return Number(values.id);
    },
    writer: writeIds(),
    skip: { for: [BadRow, CsvRowError], limit: 1 },
    ...options,
  });
  return { file, ...(await bootJob({ database }, () => [step])) };
}

it('streams, resumes by row, reports bad rows and closes the file', async () => {
  const lines = ['email,name', 'a,1', 'b,Lee, Bo', 'c,3', 'd,4', 'e,Lee, Bo,', 'f,6'];
  const streams: Readable[] = [];
  const open = () => {
    streams.push(Readable.from(lines.map((line) => `${line}\n`)));
    return streams.at(-1)!;
  };
  const written: string[] = [];
  let failures = 1;
  const step = chunkStep({
    name: 'import',
    chunkSize: 2,
    reader: csvReader({ open, columns: ['email', 'name'] }),
    writer(rows) {
      if (rows[0]!.row > 3 && failures-- > 0) throw new Error('disk full');
      written.push(...rows.map(({ values }) => values.email));
    },
    skip: { for: [CsvRowError], keepItem: true },
  });
  const { launcher } = await bootJob({ database }, () => [step]);
  expect((await launcher.run('job')).status).toBe('failed');
  const { executionId } = await launcher.run('job');

  expect(written).toEqual(['a', 'c', 'd', 'f']);
  expect(streams.map(({ destroyed }) => destroyed)).toEqual([true, true]);
  expect((await launcher.skippedItems(executionId)).items).toMatchObject([
    {
      position: 3,
      error: { name: 'CsvRowError', message: expect.stringContaining('Row 3 has 3 fields') },
      item: { row: 3, values: { email: 'b' }, fields: ['b', 'Lee', ' Bo'] },
    },
    { position: 6 },
  ]);
});

describe('a file that is mended after it has passed the skip limit', () => {
  const lines = [1, 'bad', 2, 3, 4, 'bad', 5, 6];

  it.each([
    ['its bad rows are deleted', range(1, 6)],
    ['a skipped row is corrected', [1, 7, 2, 3, 4, 5, 6]],
    ['a row is added', [7, 1, 'bad', 2, 3, 4, 5, 6]],
    ['rows change places', [2, 'bad', 1, 3, 4, 5, 6]],
    ['it ends early', [1, 'bad']],
  ])('is refused if %s before the checkpoint', async (_, mended) => {
    const { file, launcher } = await bootImport(lines);
    await launcher.run('job');
    file.lines = mended;
    const { error } = await launcher.run('job');
    expect(error).toBeInstanceOf(SourceChangedError);
    expect(String(error)).toMatch(/at or before position 5.*launch the job again.*skippedItems/);
    expect(await outputOf(pool)).toEqual([1, 2, 3]);

    file.lines = [1, 'bad', ...range(2, 6)];
    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 6));
  });

  it('goes on if it was only saved in another form there', async () => {
    const { file, launcher } = await bootImport(lines);
    await launcher.run('job');
    const quoted = [1, 'bad', ...range(2, 6)].map((id) => `x;"${id}"`);
    Object.assign(file, { header: 'Note;ID', end: '\r\n', lines: quoted });
    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 6));
  });

  it('goes on from a checkpoint that has no checksum, as those of version 2', async () => {
    const { file, launcher } = await bootImport(lines);
    await launcher.run('job');
    await pool.query('UPDATE nestjs_async.batch_steps SET checksum = NULL');
    file.lines = [1, 'bad', ...range(2, 6)];
    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(pool)).toEqual(range(1, 6));
  });
});

it.each([
  ['a duplicate key', 1, '23505'],
  ['an integer overflow', 2 ** 31, '22003'],
])('names the chunk with %s, and leaves the error as it is', async (_, id, code) => {
  await pool.query('ALTER TABLE output ADD PRIMARY KEY (id)');
  const { launcher } = await bootImport([...range(1, 5), id, 7, 8, 9]);
  const warn = jest.spyOn(Logger.prototype, 'warn');
  const { error, executionId } = await launcher.run('job');
  const logged = warn.mock.calls.join();
  warn.mockRestore();

  expect(error).toBeInstanceOf(pg.DatabaseError);
  expect(error).toMatchObject({ code, message: expect.not.stringContaining('positions') });
  const advice = /positions 6 to 9.*'skip'.*'onConflict'/;
  expect(logged).toMatch(advice);
  const stored = (await launcher.execution(executionId)).error;
  expect(stored).toContain((error as Error).message);
  expect(stored).toMatch(advice);
});

it('leads to the skipped rows, which a launch of their own imports', async () => {
  const files = { all: 'id\n1\nbad\n3\n', mended: 'id\n2\n', whole: 'id\n1\n2\n3\n4\n' };
  await pool.query('ALTER TABLE output ADD PRIMARY KEY (id)');
  const { launcher } = await bootJob({ database }, ({ path }) => [
    chunkStep({
      name: 'import',
      reader: csvReader({ open: () => [files[path as string]], columns: ['id'] }),
      writer: bulkWriter<CsvRow<'id'>>({
        table: 'output',
        columns: { id: ({ values }) => values.id },
        onConflict: 'ignore',
      }),
      skip: { for: [pg.DatabaseError], keepItem: true },
    }),
  ]);
  const { executionId } = await launcher.run('job', { path: 'all' });
  await expect(launcher.run('job', { path: 'all' })).rejects.toThrow('skippedItems() lists them');
  expect((await launcher.skippedItems(executionId)).items).toMatchObject([{ position: 3 }]);
  await launcher.run('job', { path: 'mended' });
  expect(await outputOf(pool)).toEqual([1, 2, 3]);
  const { steps } = await launcher.run('job', { path: 'whole' });
  expect(steps).toMatchObject([{ written: 1, ignored: 3 }]);
});

it('refuses a source of your own that changes between a failed read and its retry', async () => {
  const versions = [[1, 2, new Flaky()], range(2, 5)];
  const step = chunkStep({
    name: 'import',
    reader: {
      *read() {
        for (const [line, id] of versions.shift()!.entries()) {
          if (id instanceof Error) throw id;
          yield { line, id };
        }
      },
      positionOf: ({ line }) => line,
      contentOf: ({ id }) => String(id),
    },
    writer() {},
    retry: { retryFor: [Flaky], backoff: 0 },
  });
  const { launcher } = await bootJob({ database }, () => [step]);
  expect((await launcher.run('job')).error).toBeInstanceOf(SourceChangedError);
});

it('lists the bad rows of the chunk that passes the skip limit, until they are mended', async () => {
  const lines = [1, ...Array(134).fill('bad'), 2];
  const skip = { for: [BadRow], limit: 100 };
  const { file, launcher } = await bootImport(lines, { chunkSize: 1000, skip });
  const { error, executionId } = await launcher.run('job');
  expect(error).toBeInstanceOf(SkipLimitExceededError);
  expect(String(error)).toContain('no number (at position 103)');
  expect((await launcher.skippedItems(executionId, { limit: 200 })).items).toMatchObject(
    range(3, 136).map((position) => ({ position, isUncommitted: true })),
  );

  file.lines = [1, 'bad', 2];
  const mended = await launcher.run('job');
  expect(mended.steps).toMatchObject([{ written: 2, skipped: 1 }]);
  const { items } = await launcher.skippedItems(mended.executionId);
  expect(items.map(({ position, isUncommitted }) => [position, isUncommitted])).toEqual([
    [3, undefined],
  ]);
});

it.each(['ignore', { key: 'id' }] as const)(
  'counts apart the rows that onConflict: %j drops',
  async (onConflict) => {
    await pool.query('ALTER TABLE output ADD UNIQUE (id), ADD CHECK (id <> 9)');
    await pool.query('INSERT INTO output VALUES (1)');
    const options = { writer: writeIds(onConflict), skip: { for: [Error] } };
    const { launcher, events } = await bootImport([1, 2, 2, 3, 3, 9, 4], options);
    const counts = { read: 7, written: 3, ignored: 3, filtered: 0, skipped: 1 };
    expect((await launcher.run('job')).steps).toEqual([{ name: 'import', ...counts }]);
    expect((await launcher.execution('1'))?.steps).toMatchObject([counts]);
    expect(events.findLast(({ type }) => type === 'batch.progress')).toMatchObject(counts);
  },
);

describe('rows that break a unique key', () => {
  async function takeEvery(gap: number, last: number) {
    await pool.query(`ALTER TABLE output ADD UNIQUE (id);
                      INSERT INTO output SELECT generate_series(${gap}, ${last}, ${gap})`);
  }

  async function copy(last: number, orm = POSTGRES_ORMS[0]!, options = {}) {
    const { begin } = closeAfterTest(await orm.open(database));
    let transactions = 0;
    const step = copyStep({
      chunkSize: 1000,
      reader: numbersTo(last),
      writer: writeIds(),
      skip: { for: [Error], limit: Infinity },
      ...options,
    });
    const transaction: typeof begin = (run) => (transactions++, begin(run));
    const { launcher } = await bootJob({ database, transaction }, () => [step]);
    const { steps, executionId } = await launcher.run('job');
    const { items } = await launcher.skippedItems(executionId, { limit: 1000 });
    expect(await outputOf(pool)).toEqual(range(1, last));
    return { counts: steps[0], skipped: items.map(({ position }) => position), transactions };
  }

  it('cost a few transactions for each chunk', async () => {
    await takeEvery(100, 3000);
    const { counts, skipped, transactions } = await copy(3000);
    expect(counts).toMatchObject({ written: 2970, skipped: 30 });
    expect(skipped).toEqual(range(1, 30).map((n) => n * 100));
    expect(transactions).toBeLessThan(20);
  });

  it('share their retries', async () => {
    await takeEvery(10, 40);
    const write = writeIds();
    let tries = 0;
    // The row that is in the way of the last one is gone by that one's third try.
    async function writer(ids: number[]) {
      if (ids.join() === '40' && ++tries === 3)
        await pool.query('DELETE FROM output WHERE id = 40');
      await write(ids);
    }
    const { skipped, transactions } = await copy(40, undefined, { writer, retry: { backoff: 0 } });
    expect(skipped).toEqual([10, 20, 30]);
    expect(transactions).toBeLessThan(12);
  });

  it.each(POSTGRES_ORMS)('are skipped in a transaction of $name', async (orm) => {
    await takeEvery(10, 30);
    const { skipped, transactions } = await copy(30, orm);
    expect(skipped).toEqual([10, 20, 30]);
    const needsHalving = ['postgres.js', 'Drizzle on postgres.js', 'MikroORM'].includes(orm.name);
    expect(transactions < 6).toBe(!needsHalving);
  });
});
