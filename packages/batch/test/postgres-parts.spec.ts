import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { bulkWriter, chunkStep, keysetReader, type Step } from 'nestjs-async/batch';
import { NoTransactionError, trackTransaction } from 'nestjs-async/transactions';
import { bootJob, insert, outputOf, range, resetSql } from './support.js';

const database = await PGlite.create();
beforeEach(() => database.exec(resetSql()));
afterAll(() => database.close());

async function runStep(step: Step) {
  const { launcher } = await bootJob({ database }, () => [step]);
  const result = await launcher.run('job');
  return { ...result, output: await outputOf(database), launcher };
}

const inTransaction = (work: () => Promise<unknown>) =>
  trackTransaction((run) => database.transaction(run), work);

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

  it.each(['integer', 'bigint'])(
    'keeps the position of a row whose %s key is changed',
    async (type) => {
      const query = `SELECT n::${type} AS id FROM generate_series(-1, 1) n`;
      const reader = keysetReader<{ id: unknown }>({ query, key: 'id', pageSize: 2 });
      const context = { database, chunkSize: 2, signal: new AbortController().signal };
      const positions = [];
      for await (const row of await reader.read(undefined, context)) {
        row.id = 7;
        positions.push(reader.positionOf(row));
      }
      expect(positions).toEqual(['-1', '0', '1']);
    },
  );

  it('reads by an integer key that the application parses into an object', async () => {
    const parsers = { 23: (text: string) => ({ text }) };
    const own = {
      query: (text: string, values: unknown[]) => database.query(text, values, { parsers }),
    };
    const reader = keysetReader({
      query: 'SELECT generate_series(1, 4) id',
      key: 'id',
      database: own,
    });
    const processor = ({ id }) => Number(id.text);
    const step = chunkStep({ name: 'a', chunkSize: 3, reader, processor, writer: insert });
    expect((await runStep(step)).output).toEqual(range(1, 4));
  });

  it('shows the last of the columns that a join gives one name', async () => {
    const query = `SELECT * FROM (SELECT 1 AS id, now() AS at) a, (SELECT date '2026-03-01' AS at) b`;
    const writer = jest.fn();
    await runStep(chunkStep({ name: 'a', reader: keysetReader({ query, key: 'id' }), writer }));
    expect(writer.mock.calls[0]![0]).toEqual([{ id: 1, at: new Date('2026-03-01') }]);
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
    ['repeats', '(1), (2), (1000), (1000.0), (2000)'],
    ['repeats', `(interval '1 hour'), ('2 hours'), ('1 day'), ('24 hours')`],
    ['is NULL', '(1), (2), (3), (4), (NULL)'],
  ])('fails rather than lose rows if the key %s', async (fault, rows) => {
    const reader = keysetReader({ query: `SELECT * FROM (VALUES ${rows}) t (id);`, key: 'id' });
    const { error } = await runStep(chunkStep({ name: 'a', chunkSize: 3, reader, writer() {} }));
    expect(String(error)).toContain(`its key (id) ${fault}`);
  });
});

describe('bulkWriter', () => {
  it.each([
    ['a constant null as NULL', (row) => ({ id: row.id, extra: null }), null],
    ['a renamed JSON null as JSON', (row) => ({ id: row.id, extra: row.doc }), 'null'],
  ])('writes %s, when each row that was read has a JSON null', async (_, processor, extra) => {
    await database.exec(`
      DROP TABLE IF EXISTS docs, copies;
      CREATE TABLE docs AS SELECT n AS id, 'null'::jsonb AS doc FROM generate_series(1, 2) n;
      CREATE TABLE copies (id int, extra jsonb)`);
    const reader = keysetReader({ table: 'docs', key: 'id' });
    const writer = bulkWriter({ table: 'copies', columns: ['id', 'extra'] });
    await runStep(chunkStep({ name: 'copy', reader, processor, writer }));

    const { rows } = await database.query('SELECT extra::text FROM copies');
    expect(rows).toEqual([{ extra }, { extra }]);
  });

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
