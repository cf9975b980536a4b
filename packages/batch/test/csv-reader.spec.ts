import { Readable } from 'node:stream';
import { PGlite } from '@electric-sql/pglite';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import {
  chunkStep,
  csvReader,
  CsvRowError,
  type CsvReaderOptions,
  type CsvRow,
} from 'nestjs-async/batch';
import { closeAfterTest } from '@nestjs-async/test-support';
import { bootJob } from './support.js';

const columns = ['email', 'name'] as const;

async function read(
  file: string | Buffer,
  options: Partial<CsvReaderOptions> = {},
  after?: number,
) {
  const reader = csvReader({ open: () => Readable.from([Buffer.from(file)]), columns, ...options });
  const items: CsvRow[] = [];
  for await (const item of await reader.read(after, undefined as never)) items.push(item as CsvRow);
  return items;
}

const valuesOf = async (...args: Parameters<typeof read>) =>
  (await read(...args)).map(({ values }) => values);

const PEOPLE = [
  { email: 'a@x.io', name: 'Zoë' },
  { email: '007', name: 'Lee, "Bo"; Jr\nII' },
];
const SECOND = '"Lee, ""Bo""; Jr\nII"';
const CLEAN = `email,name\na@x.io,Zoë\n007,${SECOND}\n`;

describe('gives the items of a clean file', () => {
  it.each([
    ['as it is', CLEAN, [2, 3]],
    ['with no last line break', CLEAN.trimEnd(), [2, 3]],
    ['with a BOM', `\uFEFF${CLEAN}`, [2, 3]],
    ['with CRLF', CLEAN.replaceAll('\n', '\r\n'), [2, 3]],
    ['with CR', CLEAN.replaceAll('\n', '\r'), [2, 3]],
    ['with a sep= line', `\uFEFFsep=;\r\nemail;name\na@x.io;Zoë\n007;${SECOND}`, [2, 3]],
    ['with tabs', `email\tname\na@x.io\tZoë\n007\t${SECOND}`, [2, 3]],
    ['with bars', `"email"|"name"\na@x.io|Zoë\n007|${SECOND}`, [2, 3]],
    ['below a title', `"Our" people; by name, 2026\n\n${CLEAN}`, [4, 5]],
    ['with empty rows', `email,name\n\na@x.io,Zoë\n,\n  \n007,${SECOND}\n\n`, [3, 6]],
    ['in another order and case', `id, NAME ,E-Mail\n1,Zoë,a@x.io\n2,${SECOND},007`, [2, 3]],
    ['with padding', `email , name\na@x.io , Zoë\n007 , ${SECOND} `, [2, 3]],
    ['with a separator after each row', `email,name\na@x.io,Zoë,\n007,${SECOND},`, [2, 3]],
  ])('%s', async (_, file, rows) => {
    expect(await read(file)).toEqual(PEOPLE.map((values, index) => ({ row: rows[index], values })));
  });

  it('wherever the source cuts the bytes, and whatever the values', async () => {
    const text = fc.string({ unit: fc.constantFrom(...'aé😀 ,;|\t"\n'), maxLength: 6 });
    const people = fc.array(fc.record({ email: text.map((rest) => `x${rest}`), name: text }));
    const layout = fc.tuple(fc.constantFrom(...',;|\t'), fc.constantFrom('\n', '\r\n', '\r'));
    const check = async (rows: typeof PEOPLE, [separator, end]: string[], size: number) => {
      const quote = (value: string) =>
        /[,;|\t"\n]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value;
      const lines = [columns, ...rows.map(({ email, name }) => [email, name])];
      const bytes = Buffer.from(lines.map((line) => line.map(quote).join(separator)).join(end));
      function* open() {
        for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
      }
      const items = rows.map((values, index) => ({ row: index + 2, values }));
      expect(await read('', { open })).toEqual(items);
    };
    await fc.assert(fc.asyncProperty(people, layout, fc.integer({ min: 1, max: 40 }), check), {
      seed: 19,
    });
  });
});

it('keeps spaces and lone quotes in a value, and gives empty text for a field that is left off', async () => {
  expect(await valuesOf('email,name\n a ,5" disk\nb')).toEqual([
    { email: ' a ', name: '5" disk' },
    { email: 'b', name: '' },
  ]);
});

it('decodes by the given encoding, and names that option if the bytes do not fit', async () => {
  const windows = Buffer.from('email,name\na,Zo\xEB \x80', 'latin1');
  expect(await valuesOf(windows, { encoding: 'Windows-1252' })).toEqual([
    { email: 'a', name: 'Zoë €' },
  ]);
  const utf16 = Buffer.from(`\uFEFF${CLEAN}`, 'utf16le');
  expect(await valuesOf(utf16, { encoding: 'utf-16le' })).toEqual(PEOPLE);
  for (const file of [windows, utf16, Buffer.from('email,name\na,é').subarray(0, -1)]) {
    await expect(read(file)).rejects.toThrow("csvReader's 'encoding'");
  }
  await expect(read('', { encoding: 'ansi' })).rejects.toThrow('csvReader.encoding must be');
});

it.each([
  ['Report\nmail;name;city\na;b;c', "no column 'email'. Row 2 has 'mail', 'name', 'city'."],
  ['a;b\n1;2', "no column 'email', 'name'. Row 1 has 'a', 'b'."],
  ['\n\n', 'has no header'],
  ['email,name,name', "the column 'name' 2 times"],
  ['email,name\na,b\nc,"d\ne,f', 'Row 3 of the CSV file has a quote that is not closed'],
  ['email,name\na,"b\nc,d\ne,"f"\n', 'Row 2 of the CSV file has a quote that is not closed'],
])('refuses %j', async (file, message) => {
  await expect(read(file)).rejects.toThrow(message);
});

it.each([
  ['a quote that is never closed', 'email,name\na,"', 'x\n', 'Row 2'],
  ['a row of separators', 'email,name\n', ',', 'Row 2'],
  ['a header with no end', '', 'x', 'A line'],
])('stops reading at %s', async (_, start, filler, subject) => {
  let pieces = 0;
  function* open() {
    yield start;
    while (++pieces < 1000) yield filler.repeat(100);
  }
  await expect(read('', { open, maxRecordSize: '1000' })).rejects.toThrow(
    `${subject} of the CSV file is longer than 1000 bytes`,
  );
  expect(pieces).toBeLessThan(15);
});

it('streams, resumes by row, reports bad rows and closes the file', async () => {
  const database = closeAfterTest(await PGlite.create());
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
    reader: csvReader({ open, columns }),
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
