import { fork } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import pg from 'pg';
import { closeAfterTest, createDatabase } from '@nestjs-async/test-support';

const { url, drop } = await createDatabase();
const pool = new pg.Pool({ connectionString: url, max: 1, options: '-c TimeZone=UTC' }).on(
  'error',
  () => {},
);
await pool.query(`CREATE TYPE mood AS ENUM ('glad', 'NULL');
                  CREATE TYPE pair AS (at timestamptz, amount numeric);
                  CREATE DOMAIN document AS jsonb; CREATE DOMAIN letter AS document`);

async function startProcess(settings: 'usual' | 'odd' | 'drizzle' | 'utc') {
  const child = fork(new URL('zones.mjs', import.meta.url).pathname, [url, settings], {
    execArgv: [],
  });
  await once(child, 'message');
  const run = async (message: object) => {
    child.send(message);
    return ((await once(child, 'message'))[0] as { error?: string }).error;
  };
  return { run, stop: () => child.kill('SIGKILL') };
}

const [usual, odd] = await Promise.all([startProcess('usual'), startProcess('odd')]);
afterAll(() => (usual.stop(), odd.stop(), pool.end().then(drop)));

const ZONES = ['UTC', 'America/New_York', 'Asia/Dhaka', 'Australia/Lord_Howe', 'Pacific/Apia'];

const among = fc.constantFrom<string[]>;
const digits = fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }).map(String);
const decimal = fc.tuple(digits, fc.nat(999)).map(([whole, part]) => `${whole}.${part}0`);
const float = (of: fc.Arbitrary<number>) => of.map((x) => (Object.is(x, -0) ? '-0' : String(x)));
const text = fc.oneof(fc.string({ unit: 'grapheme', maxLength: 5 }), among('NULL', '"\\{,}', ''));
const moment = fc.oneof(
  fc
    .tuple(
      fc.date({ min: new Date('0100'), max: new Date('9999'), noInvalidDate: true }),
      fc.nat(9),
    )
    .map(([date, micro]) => `${date.toISOString().slice(0, -1)}00${micro}`),
  among('2026-03-08 02:30', '2026-11-01 01:30', '2011-12-30 12:00', '0044-03-15 BC', 'infinity'),
);
const json = fc.oneof(
  among('null', '"text"', '1.0', 'true', '[null]', '"\\u00e9"', '{"b": 1, "a":  2, "b": 3}'),
  digits,
  decimal.map((number) => `{"amount": ${number}}`),
);

const SCALARS: Record<string, fc.Arbitrary<string>> = {
  timestamp: moment,
  timestamptz: moment,
  date: moment,
  json,
  jsonb: json,
  letter: json,
  bigint: digits,
  numeric: fc.oneof(decimal, among('NaN')),
  float8: float(fc.double()),
  float4: float(fc.float()),
  text,
  'char(40)': text,
  integer: fc.integer().map(String),
  boolean: among('t', 'f'),
  bytea: among('\\x', '\\x005c22'),
  interval: among('1 mon -3 days 00:00:00.000001', '-178000000 years', '2562047788:00:54.775807'),
  time: among('24:00', '01:02:03.000004'),
  timetz: among('01:02:03.000004+05:45'),
  uuid: fc.uuid(),
  money: among('1234.56', '-0.01'),
  point: among('(0.1,-0)', '(1e-320,NaN)'),
  circle: among('<(1,2),0.30000000000000004>'),
  box: among('(1,2),(3,4)'),
  inet: among('10.0.0.1', '::1/64'),
  'bit(3)': among('001'),
  xml: among('<a b="c"/>'),
  tsvector: among(`'a b':1 c`),
  tstzrange: among('empty', '[2026-03-08 02:30:00.000001+00,)'),
  mood: among('glad', 'NULL'),
  pair: among('("2026-03-08 02:30:00.000001+00",1.10)', '(,)'),
};

async function createTables(from: string, to: string, values: (string | null)[], cast: string) {
  await pool.query(`DROP TABLE IF EXISTS source, target; CREATE TABLE source (id int, value ${from});
                    CREATE TABLE target (id int, value ${to}, renamed ${to})`);
  await pool.query(
    `INSERT INTO source SELECT id, ${cast} FROM unnest($1::text[]) WITH ORDINALITY AS t (v, id)`,
    [values],
  );
}

async function textsOf(table: string, column = 'value') {
  const { rows } = await pool.query(`SELECT ${column}::text AS text FROM ${table} ORDER BY id`);
  return rows.map(({ text }) => text as string | null);
}

it.each(Object.keys(SCALARS))('copies %s and its arrays exactly, in any zone', async (type) => {
  const cases = fc.record({
    values: fc.array(fc.option(SCALARS[type]!, { freq: 6 }), { minLength: 8, maxLength: 12 }),
    zone: fc.constantFrom(...ZONES),
    processor: fc.constantFrom('none', 'spread', 'rename'),
    isOdd: fc.boolean(),
  });
  const shapes = [`v::${type}`, `ARRAY[v::${type}, NULL]`, `ARRAY[[v::${type}], [v::${type}]]`];
  for (const [index, cast] of shapes.entries()) {
    const column = index === 0 ? type : `${type}[]`;
    const property = fc.asyncProperty(cases, async ({ values, isOdd, ...params }) => {
      await createTables(column, column, values, cast);
      expect(await (isOdd ? odd : usual).run({ job: 'copy', ...params })).toBeUndefined();
      const written = await textsOf('target', params.processor === 'rename' ? 'renamed' : 'value');
      expect(written).toEqual(await textsOf('source'));
    });
    const seed = [...`${type}${index}`].reduce((sum, char) => sum * 3 + char.charCodeAt(0), 0);
    await fc.assert(property, { seed, numRuns: index === 0 ? 4 : 1, endOnFailure: true });
  }
});

describe.each(['none', 'spread', 'rename'])('in New York with the processor %s', (processor) => {
  it.each([
    ['timestamp', 'timestamp', '2026-03-08 02:30:00.000001', '2026-03-08 02:30:00.000001'],
    ['jsonb', 'jsonb', '9007199254740993', '9007199254740993'],
    ['json', 'jsonb', 'null', 'null'],
    ['numeric[]', 'numeric[]', '{0.10,9007199254740993}', '{0.10,9007199254740993}'],
    ['jsonb', 'text', '[9007199254740993]', '[9007199254740993]'],
    ['timestamp', 'timestamptz', '2026-01-01 00:00:00.000001', '2026-01-01 05:00:00.000001+00'],
    ['timestamptz', 'timestamp', '2026-01-01 05:00:00.000001', '2026-01-01 00:00:00.000001'],
    ['timestamptz', 'date', '2026-03-01 00:00', '2026-02-28'],
  ])('copies %s to %s: %s', async (from, to, value, expected) => {
    await createTables(from, to, [value, null], `v::${from}`);
    await usual.run({ job: 'copy', zone: 'America/New_York', processor });
    const written = await textsOf('target', processor === 'rename' ? 'renamed' : 'value');
    expect(written).toEqual([expected, null]);
  });
});

it.each([
  ['timestamp', '2026-01-02 03:04:05', '2000-01-02 03:04:05'],
  ['jsonb', '{"a": 1}', '{"a": 1, "changed": true}'],
])('writes a %s that the processor has changed in place', async (type, value, expected) => {
  await createTables(type, type, [value], `v::${type}`);
  await usual.run({ job: 'copy', zone: 'Asia/Dhaka', processor: 'mutate' });
  expect(await textsOf('target')).toEqual([expected]);
});

it("writes a Date to a timestamp as the transaction's ORM would", async () => {
  const [drizzle, utc] = await Promise.all([startProcess('drizzle'), startProcess('utc')]);
  closeAfterTest({ close: () => Promise.resolve(void (drizzle.stop(), utc.stop())) });
  for (const [process, time] of [
    [usual, '18:00:00'],
    [drizzle, '12:00:00'],
    [utc, '12:00:00'],
  ] as const) {
    await createTables('timestamp', 'timestamp', [], 'NULL');
    await process.run({ job: 'dates', zone: 'Asia/Dhaka', dates: 'noon' });
    expect(await textsOf('target')).toEqual([`2026-03-01 ${time}`, `2026-03-01 ${time}`]);
  }
});

describe.each(['America/New_York', 'Asia/Seoul'])('a date column in %s', (zone) => {
  async function write(dates: string) {
    await createTables('date', 'date', [], 'NULL');
    return (await usual.run({ job: 'dates', zone, dates })) ?? new Set(await textsOf('target'));
  }

  it.each(['localMidnight', 'utcMidnight', 'evening', 'dayjs', 'luxon'])(
    'gets the intended day of %s',
    async (dates) => expect(await write(dates)).toEqual(new Set(['2026-03-01'])),
  );

  it('gets the local day of every hour, or an error if one could be meant as a UTC day', async () => {
    expect(await write('hours')).toEqual(
      zone === 'Asia/Seoul'
        ? new Set(['2026-03-01'])
        : expect.stringContaining('cannot tell which'),
    );
  });
});
