import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import fc from 'fast-check';
import { bulkWriter, chunkStep, keysetReader } from 'nestjs-async/batch';
import { SkipLimitExceededError, unreadable } from 'nestjs-async/batch';
import type { ItemReader, Step } from 'nestjs-async/batch';
import {
  currentTransaction,
  NoTransactionError,
  trackTransaction,
  TransactionalEventListener,
  TransactionalEventsModule,
} from 'nestjs-async/transactions';
import { until } from '@nestjs-async/test-support';
import { BadRow, bootJob, copyStep, Flaky, insert, numbersTo, outputOf } from './support.js';
import { range, resetSql } from './support.js';

const database = await PGlite.create();
beforeEach(() => database.exec(resetSql()));
afterAll(() => database.close());

const skip = { for: [BadRow] };
const retry = { retryFor: [Flaky], backoff: 0 };

async function runStep(step: Step) {
  const { launcher, events } = await bootJob({ database }, () => [step]);
  const result = await launcher.run('job');
  const { items: skips } = await launcher.skippedItems(result.executionId);
  const output = await outputOf(database);
  return { ...result, counts: result.steps[0], skips, output, launcher, events };
}

const inTransaction = (work: () => Promise<void>) =>
  trackTransaction((run) => database.transaction(run), work);

/** An iterator that is no generator, and so goes on after it has thrown. */
function throwingAt(bad: number[], last = 10): ItemReader<number, number> {
  return {
    read: (after = 0) => ({
      [Symbol.asyncIterator]: () => ({
        next: () =>
          bad.includes(++after)
            ? Promise.reject(new BadRow())
            : Promise.resolve({ done: after > last, value: after }),
      }),
    }),
    positionOf: (item) => item,
  };
}

describe('a chunk step', () => {
  it.each([0, 3, 4])('completes with %i items, and never writes none', async (count) => {
    const writer = jest.fn(insert);
    const { status, output } = await runStep(copyStep({ reader: numbersTo(count), writer }));
    expect([status, output]).toEqual(['completed', range(1, count)]);
    expect(writer).toHaveBeenCalledTimes(Math.ceil(count / 3));
  });

  it('filters null and undefined, and keeps zero', async () => {
    const processor = (item: number) => Promise.resolve([null, undefined, 0][item - 1]);
    const { counts, output } = await runStep(copyStep({ processor }));
    expect([counts, output]).toMatchObject([{ read: 10, filtered: 9 }, [0]]);
  });

  it.each([
    [undefined, 3],
    [true, 6],
  ])('with readAhead %s holds %i items, and closes its reader', async (readAhead, most) => {
    let [last, isClosed] = [0, false];
    const reader = {
      *read() {
        try {
          for (;;) yield ++last;
        } finally {
          isClosed = true;
        }
      },
      positionOf: (item: number) => item,
      readAhead,
    };
    await runStep(copyStep({ reader, writer: () => Promise.reject(new Error()) }));
    expect([last, isClosed]).toEqual([most, true]);
  });

  it('reads ahead outside of the transaction', async () => {
    const transactions = new Set();
    const positionOf = (item: number) => (transactions.add(currentTransaction()), item);
    await runStep(copyStep({ reader: { ...numbersTo(10), positionOf, readAhead: true } }));
    expect([...transactions]).toEqual([undefined]);
  });

  it('ends a read ahead that is still waiting when the step fails', async () => {
    const error = new Error('disk full');
    const step = copyStep({
      reader: {
        async *read(_, { signal }) {
          yield* [1, 2, 3];
          await until(() => signal.aborted);
        },
        positionOf: (item) => item,
        readAhead: true,
      },
      writer: () => Promise.reject(error),
    });
    expect(await runStep(step)).toMatchObject({ status: 'failed', error });
  }, 30_000);

  it('fails on positions that it could not resume from', async () => {
    const { error } = await runStep(copyStep({ reader: { ...numbersTo(9), positionOf: () => 1 } }));
    expect(String(error)).toContain('Each item needs a position of its own');
  });

  describe.each<[string, (n: number) => unknown]>([
    ['numbers', (n) => n],
    ['Dates', (n) => new Date(n)],
    ['Buffers', (n) => Buffer.from([n])],
    ['arrays', (n) => ['a', new Date(n)]],
    ['objects', (n) => ({ day: 'a', id: [n] })],
  ])('with %s as positions', (_, make) => {
    it.each([
      ['inside a chunk', 5, 'needs a position of its own'],
      ['across a checkpoint', 4, 'cannot resume without losing items'],
    ])('fails every launch if two are equal %s', async (_, twin, message) => {
      const positionOf = (item: number) => make(item === twin ? item - 1 : item);
      const read = (after: unknown) => range(after ? (twin === 4 ? 5 : 4) : 1, 9);
      const first = await runStep(
        chunkStep({ name: 'a', chunkSize: 3, reader: { read, positionOf }, writer: insert }),
      );
      expect(String(first.error)).toContain('needs a position of its own');
      expect(first.output).toEqual([1, 2, 3]);
      expect(String((await first.launcher.run('job')).error)).toContain(message);
    });
  });

  it('resumes once a reader that began at its position, not after it, is mended', async () => {
    await runStep(
      copyStep({ processor: (item) => (item < 5 ? item : Promise.reject(new Error())) }),
    );
    const reader = { ...numbersTo(10), read: (after = 0) => range(after, 10) };
    expect((await runStep(copyStep({ reader }))).status).toBe('failed');
    expect((await runStep(copyStep())).output).toEqual(range(1, 10));
  });

  it('does not count a chunk whose writer swallowed an SQL error', async () => {
    const step = copyStep({ writer: (_, tx) => tx.query('SELECT 1/0').catch(() => {}) });
    expect(await runStep(step)).toMatchObject({ status: 'failed', counts: { written: 0 } });
  });

  it('shares one connection with its lease and its reader, and lets the event loop turn', async () => {
    await database.exec('CREATE TABLE input AS SELECT generate_series(1, 10) AS id');
    let hasTurned = true;
    const step = chunkStep({
      name: 'copy',
      chunkSize: 4,
      reader: keysetReader<{ id: number }>({ table: 'input', key: 'id' }),
      processor: async ({ id }) => (await database.query('SELECT 1'), id),
      async writer(items, tx) {
        expect(hasTurned).toBe(true);
        // Longer than the lease, so a renewal is due inside of the transaction.
        if (items[0] === 1) await new Promise((resolve) => setTimeout(resolve, 150));
        await insert(items, tx);
        hasTurned = false;
        setImmediate(() => (hasTurned = true));
      },
    });
    const { launcher } = await bootJob({ database, lease: 100 }, () => [step]);
    expect(await launcher.run('job')).toMatchObject({ status: 'completed' });
  });

  it('tells after-commit listeners of committed writes only', async () => {
    const heard: number[] = [];
    @Injectable()
    class Listener {
      @TransactionalEventListener('copied')
      onCopied(item: number) {
        heard.push(item);
      }
    }
    const writer = (items: number[]) => {
      for (const item of items) app.get(EventEmitter2).emit('copied', item);
      if (items.includes(5)) throw new BadRow();
    };
    const { app, launcher } = await bootJob({ database }, () => [copyStep({ writer, skip })], {
      imports: [EventEmitterModule.forRoot(), TransactionalEventsModule.forRoot()],
      providers: [Listener],
    });
    await launcher.run('job');
    expect(heard).toEqual([1, 2, 3, 4, 6, 7, 8, 9, 10]);
  });
});

describe('retry', () => {
  it('covers reading, processing and writing, with a fresh transaction each time', async () => {
    const failures = new Set(['read 5', 'process 6', 'write 7']);
    const failOnce = (what: string) => {
      if (failures.delete(what)) throw new Flaky();
    };
    const step = copyStep({
      reader: {
        *read(after = 0) {
          for (const item of range(after + 1, 10)) yield (failOnce(`read ${item}`), item);
        },
        positionOf: (item) => item,
      },
      processor: (item) => (failOnce(`process ${item}`), item),
      async writer(items, tx) {
        await insert(items, tx);
        failOnce(`write ${items.shift()}`);
      },
      retry,
      skip: { for: [Flaky] },
    });
    expect(await runStep(step)).toMatchObject({ output: range(1, 10), skips: [] });
    expect(failures.size).toBe(0);
  });

  it('fails the step when the attempts are used up', async () => {
    const writer = jest.fn(() => Promise.reject(new Flaky()));
    expect((await runStep(copyStep({ writer, retry }))).error).toBeInstanceOf(Flaky);
    expect(writer).toHaveBeenCalledTimes(3);
  });

  it('is spent on the chunk and on the bad item, not on the halves between', async () => {
    const sizes: number[] = [];
    const writer = (items: number[]) => {
      if (items.includes(1)) throw (sizes.push(items.length), new BadRow());
    };
    const twice = { maxAttempts: 2, backoff: 0 };
    await runStep(copyStep({ chunkSize: 8, writer, skip, retry: twice }));
    expect(sizes).toEqual([8, 8, 4, 2, 1, 1, 1]);
  });
});

describe('skip', () => {
  it('records each item with its phase, position and error', async () => {
    await database.exec('ALTER TABLE output ADD CHECK (id <> 8)');
    const step = copyStep({
      reader: {
        read: () => range(1, 10).map((id) => (id === 2 ? unreadable(2, new BadRow('torn')) : id)),
        positionOf: (item) => item,
      },
      processor(item) {
        if (item === 4) throw new Error('wrapped', { cause: new BadRow() });
        return item;
      },
      skip: { for: [Error] },
    });
    const { counts, skips, output, launcher, executionId } = await runStep(step);
    expect(counts).toMatchObject({ read: 10, written: 7, skipped: 3 });
    expect(output).toEqual([1, 3, 5, 6, 7, 9, 10]);
    expect(skips).toMatchObject([
      { step: 'copy', phase: 'read', position: 2, error: { name: 'BadRow', message: 'torn' } },
      { phase: 'process', position: 4 },
      { phase: 'write', position: 8, error: { message: expect.stringContaining('check') } },
    ]);
    const { next: after } = await launcher.skippedItems(executionId, { limit: 2 });
    expect(await launcher.skippedItems(executionId, { after })).toEqual({ items: [skips[2]] });
  });

  it('isolates an item that fails only at the commit', async () => {
    await database.exec(`ALTER TABLE output ADD UNIQUE (id) DEFERRABLE INITIALLY DEFERRED;
                         INSERT INTO output VALUES (5)`);
    const { skips, output } = await runStep(copyStep({ skip: { for: [Error] } }));
    expect([skips, output]).toMatchObject([[{ position: 5 }], range(1, 10)]);
  });

  it('fails on an error that is not covered', async () => {
    const processor = () => Promise.reject(new BadRow());
    const { error } = await runStep(copyStep({ processor, skip: { ...skip, if: () => false } }));
    expect(error).toBeInstanceOf(BadRow);
  });

  it('fails one past the limit, which a restart does not renew', async () => {
    const writer = (items: number[]) => {
      if (items.some((item) => item % 3 === 0)) throw new BadRow();
    };
    const first = await runStep(copyStep({ writer, skip: { ...skip, limit: 2 } }));
    expect(first.error).toBeInstanceOf(SkipLimitExceededError);
    expect(first.counts).toMatchObject({ written: 6, skipped: 2 });
    expect((await first.launcher.run('job')).status).toBe('failed');
    const raised = await runStep(copyStep({ writer, skip: { ...skip, limit: '3' } }));
    expect(raised).toMatchObject({ status: 'completed', counts: { written: 7, skipped: 3 } });
  });

  it('goes on with an iterator that throws, also when it retries first', async () => {
    const step = copyStep({ reader: throwingAt([1, 3, 4]), skip, retry: { backoff: 0 } });
    const { skips, output } = await runStep(step);
    expect(output).toEqual([2, ...range(5, 10)]);
    expect(skips.map(({ position }) => position)).toEqual([undefined, 2, 2]);
  });

  it('skips the last items of an iterator that throws', async () => {
    expect(await runStep(copyStep({ reader: throwingAt([9, 10]), skip }))).toMatchObject({
      status: 'completed',
      counts: { read: 10, skipped: 2 },
      output: range(1, 8),
    });
  });

  it('counts no skip for an item that the reopened reader gives', async () => {
    const failing = new Set([5]);
    const reader = {
      *read(after = 0) {
        for (const item of range(after + 1, 10)) {
          if (failing.delete(item)) throw new BadRow();
          yield item;
        }
      },
      positionOf: (item: number) => item,
    };
    expect(await runStep(copyStep({ reader, skip }))).toMatchObject({
      counts: { read: 10, written: 10, skipped: 0 },
      skips: [],
    });
  });

  it('does not take a generator that has thrown for one that has ended', async () => {
    const reader = {
      async *read(after = 0) {
        yield* throwingAt([5]).read(after, undefined as never) as AsyncIterable<number>;
      },
      positionOf: (item: number) => item,
    };
    const { status, error } = await runStep(copyStep({ reader, skip }));
    expect(status).toBe('failed');
    expect(String(error)).toContain('yield unreadable(position, error)');
  });

  it('gives the result of an uninterrupted run, wherever transactions fail', async () => {
    const fates = fc.array(fc.constantFrom('ok', 'ok', 'filter', 'read', 'process', 'write'), {
      maxLength: 25,
      size: 'max',
    });
    let step!: Step;
    let [outages, transactions] = [[] as number[], 0];
    const transaction = (run: (tx: unknown) => Promise<void>) =>
      database.transaction(async (tx) => {
        await run(tx);
        if (outages.includes(++transactions)) throw new Error('crash');
      });
    const { launcher } = await bootJob({ database, transaction }, () => [step]);
    let run = 0;

    const check = async (plan: string[], chunkSize: number, failing: number[]) => {
      await database.exec('TRUNCATE output');
      [outages, transactions] = [failing, 0];
      const all = plan;
      const having = (...wanted: string[]) =>
        range(1, all.length).filter((item) => wanted.includes(all[item - 1]!));
      step = copyStep({
        chunkSize,
        reader: { ...throwingAt(having('read'), all.length), readAhead: chunkSize % 2 === 0 },
        processor(item) {
          if (all[item - 1] === 'process') throw new BadRow();
          return all[item - 1] === 'filter' ? null : item;
        },
        async writer(items, tx) {
          await insert(items, tx);
          if (items.some((item) => all[item - 1] === 'write')) throw new BadRow();
        },
        skip: { ...skip, limit: Infinity },
      });
      let result = await launcher.run('job', { run: ++run });
      for (let left = failing.length; left > 0 && result.status === 'failed'; left--) {
        result = await launcher.run('job', { run });
      }
      const skipped = having('read', 'process', 'write').length;
      expect(await outputOf(database)).toEqual(having('ok'));
      expect(result).toMatchObject({ status: 'completed', steps: [{ read: all.length, skipped }] });
      expect((await launcher.skippedItems(result.executionId)).items).toHaveLength(skipped);
    };
    const sizes = fc.integer({ min: 1, max: 9 });
    await fc.assert(fc.asyncProperty(fates, sizes, fc.array(sizes), check), {
      seed: 6,
      numRuns: 40,
    });
  });
});

describe('keysetReader', () => {
  it('resumes exactly after a microsecond and a bigint, under names that need quotes', async () => {
    await database.exec(`
      CREATE TABLE "Odd ""table""" AS
      SELECT n AS id, timestamptz '2026-01-01' + (n / 3) * interval '1 microsecond' AS "At",
             9007199254740992 + n AS "order" FROM generate_series(1, 12) n`);
    let crashes = 3;
    const step = chunkStep({
      name: 'copy',
      chunkSize: 2,
      reader: keysetReader<{ id: number }>({
        table: 'public.Odd "table"',
        key: ['At', 'order'],
        columns: ['id'],
        where: 'id <= $1 OR id = 0 -- the rest is for tomorrow',
        values: [10],
        pageSize: 3,
      }),
      processor(row) {
        expect(Reflect.ownKeys(row)).toEqual(['id']);
        if (row.id === 9 - 2 * crashes && crashes-- > 0) throw new Error('crash');
        return row.id;
      },
      writer: insert,
    });
    const { launcher } = await runStep(step);
    for (const status of ['failed', 'failed', 'completed']) {
      expect((await launcher.run('job')).status).toBe(status);
    }
    expect(await outputOf(database)).toEqual(range(1, 10));
    expect((await launcher.execution('4'))?.steps).toMatchObject([{ total: 10 }]);
  });

  it.each([[['flag', 'id']], ['bytes'], ['code'], ['list']])('pages by the key %j', async (key) => {
    const query = `SELECT id, id > 3 AS flag, int4send(id) AS bytes, ('a' || id)::char(4) AS code,
                          ARRAY[id] AS list FROM generate_series(1, $1::int) id`;
    const reader = keysetReader<{ id: number }>({ query, key, values: [7] });
    const { output } = await runStep(
      chunkStep({ name: 'a', chunkSize: 2, reader, processor: ({ id }) => id, writer: insert }),
    );
    expect(output).toEqual(range(1, 7));
  });

  it('reads from the given database and schema, and need not count', async () => {
    await database.exec(
      `CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."c.d" AS SELECT generate_series(1, 4) id`,
    );
    const query = jest.fn((text: string, values: unknown[]) => database.query(text, values));
    const reader = keysetReader<{ id: number }>({
      schema: 'a.b',
      table: 'c.d',
      key: 'id',
      database: { query },
      count: false,
    });
    const { output, launcher } = await runStep(
      chunkStep({ name: 'a', reader, processor: ({ id }) => id, writer: insert }),
    );
    expect(output).toEqual(range(1, 4));
    expect((await launcher.execution('1'))!.steps[0]!.total).toBeUndefined();
    expect(query).toHaveBeenCalledWith(expect.stringContaining('ORDER BY'), []);
    expect(query).not.toHaveBeenCalledWith(expect.stringContaining('count('), []);
  });

  it.each([
    ['repeats', '(1), (2), (3), (3)'],
    ['is NULL', '(1), (2), (3), (4), (NULL)'],
  ])('fails rather than lose rows if the key %s', async (fault, rows) => {
    const reader = keysetReader({ query: `SELECT * FROM (VALUES ${rows}) t (id);`, key: 'id' });
    const { error } = await runStep(chunkStep({ name: 'a', chunkSize: 3, reader, writer() {} }));
    expect(String(error)).toContain(`its key (id) ${fault}`);
  });
});

describe('bulkWriter', () => {
  it('writes every kind of value, and keeps text as text', async () => {
    await database.exec(`
      CREATE TYPE mood AS ENUM ('glad');
      CREATE TABLE "Things" (id bigint, "a ""b" text, at timestamptz, local timestamp, day date,
        doc jsonb, tags text[], bytes bytea, mood mood, code char(3), flag boolean, gap int)`);
    const thing = {
      id: 2n ** 62n + 1n,
      'a "b': `'); DROP TABLE output; -- \\ "NULL" {,}`,
      at: new Date(1234),
      local: new Date(5678),
      day: new Date('2026-03-01'),
      doc: [{ a: '"' }],
      tags: ['a,"b\\', null],
      bytes: new Uint8Array([0, 92]),
      mood: 'glad',
      code: 'abc',
      flag: false,
      gap: null,
    };
    const columns = Object.keys(thing) as (keyof typeof thing)[];
    const write = bulkWriter<typeof thing>({ table: 'Things', columns });
    await expect(write([thing])).rejects.toThrow(NoTransactionError);
    await inTransaction(() => write([thing, thing]));
    // PGlite would read the NULL in an array as text.
    const { rows } = await database.query('SELECT *, to_json(tags) AS tags FROM "Things"');
    expect(rows).toEqual([thing, thing]);
    await expect(inTransaction(() => write([{ ...thing, code: 'abcd' }]))).rejects.toThrow(
      'too long',
    );
  });

  it('lets the last item with a key win, and keeps NULL keys apart', async () => {
    await database.exec('CREATE TABLE t (n serial, a int, b int, v text, UNIQUE (a, b))');
    const write = bulkWriter<Record<string, unknown>>({
      table: 't',
      columns: ['a', 'b', 'v'],
      onConflict: { key: ['a', 'b'] },
    });
    const keys = [
      [2, 1],
      [1, null],
      ['02', 1],
      [1, null],
      [1, 1],
    ];
    await inTransaction(() => write(keys.map(([a, b], v) => ({ a, b, v }))));
    const { rows } = await database.query<{ v: string }>('SELECT v FROM t ORDER BY n');
    expect(rows.map(({ v }) => v)).toEqual(['1', '2', '3', '4']);
  });

  it('refuses items that have none of its columns', async () => {
    const write = bulkWriter<{ id?: number; ID?: number }>({ table: 'output', columns: ['id'] });
    await expect(inTransaction(() => write([{ ID: 1 }]))).rejects.toThrow(
      "no item has a property for any of the columns 'id'",
    );
    await inTransaction(() => write([{}, { id: 1 }]));
    expect(await outputOf(database)).toEqual([1, null]);
  });

  it('copies microseconds that were read as text', async () => {
    await database.exec(`CREATE TABLE a AS SELECT 1 AS id, timestamptz '2026-01-01 00:00:00.000001Z' AS at;
                         CREATE TABLE b (LIKE a)`);
    const reader = keysetReader({ query: 'SELECT id, at::text FROM a', key: 'id' });
    await runStep(
      chunkStep({ name: 'a', reader, writer: bulkWriter({ table: 'b', columns: ['id', 'at'] }) }),
    );
    expect((await database.query('SELECT id FROM a NATURAL JOIN b')).rows).toEqual([{ id: 1 }]);
  });

  it('ignores or updates on a conflict, and names a column that is missing', async () => {
    await database.exec(
      `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')`,
    );
    const columns = { id: (id: number) => id, v: (id: number) => `v${id}` };
    const values = async () => (await database.query('SELECT v FROM t ORDER BY id')).rows;
    await inTransaction(() => bulkWriter({ table: 't', columns, onConflict: 'ignore' })([1, 2]));
    expect(await values()).toEqual([{ v: 'a' }, { v: 'v2' }]);
    await inTransaction(() => bulkWriter({ table: 't', columns, onConflict: { key: 'id' } })([1]));
    expect(await values()).toEqual([{ v: 'v1' }, { v: 'v2' }]);
    await expect(
      inTransaction(() => bulkWriter({ table: 'output', columns })([1])),
    ).rejects.toThrow("has no column 'v'. Its columns are 'id'");
  });
});
