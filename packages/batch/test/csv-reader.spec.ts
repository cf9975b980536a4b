import { Readable } from 'node:stream';
import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { csvReader, type CsvReaderOptions, type CsvRow } from 'nestjs-async/batch';
import { range } from './support.js';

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

/** The numbers of the rows, with a minus for one that is unreadable. */
const rowsOf = async (...args: Parameters<typeof read>) =>
  (await read(...args)).map((item) => ('position' in item ? -Number(item.position) : item.row));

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
  expect(await valuesOf('email,name\n a ,5" disk\nb\n')).toEqual([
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
  for (const file of [windows, utf16.subarray(2), Buffer.from('email,name\na,é').subarray(0, -1)]) {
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

it('reads every syllable that Korean Windows writes', async () => {
  // The WHATWG index, in short: KS X 1001 has 2,350 syllables, and Windows adds the other 8,822.
  const pairs = range(0x81, 0xc8).flatMap((lead) =>
    [...range(0x41, 0x5a), ...range(0x61, 0x7a), ...range(0x81, 0xfe)]
      .filter((trail) =>
        trail > 0xa0 ? lead <= 0xa0 || lead >= 0xb0 : lead * 256 + trail <= 0xc652,
      )
      .flatMap((trail) => [lead, trail]),
  );
  const file = Buffer.concat([Buffer.from('email,name\n\x8C\x63,', 'latin1'), Buffer.from(pairs)]);
  const [{ email, name }] = await valuesOf(file, { encoding: 'euc-kr' });
  expect(email).toBe('똠');
  expect([...name].sort().join('')).toBe(String.fromCharCode(...range(0xac00, 0xd7a3)));
});

it.each([
  ['utf-8', Buffer.from(`\uFEFF${CLEAN}`)],
  ['utf-16le', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le')],
  ['utf-16be', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le').swap16()],
])('believes the BOM of %s over the option, byte by byte too', async (_, file) => {
  const open = () => [...file].map((byte) => Uint8Array.of(byte));
  for (const encoding of [undefined, 'windows-1252', 'utf-16le']) {
    expect(await valuesOf(file, { encoding })).toEqual(PEOPLE);
    expect(await valuesOf('', { encoding, open })).toEqual(PEOPLE);
  }
});

it.each([
  ['is cut off', 'b', 'seems to be cut off'],
  ['has backslashes before its quotes', 'b,"Ari \\"Ace\\" Berg"\n', 'Write it as two quotes'],
  ['has single quotes inside of its quotes', 'b,"Ari "Ace" Berg"\n', 'Write it as two quotes'],
])('cannot read a row that %s', async (_, row, message) => {
  expect(await read(`email,name\na\n${row}`)).toMatchObject([
    { row: 2, values: { email: 'a', name: '' } },
    { position: 3, error: { name: 'CsvRowError', message: expect.stringContaining(message) } },
  ]);
});

it.each([
  ['email,name,\na,"Ace" Berg', '"Ace" Berg'],
  ['email,name\na,"C:\\"', 'C:\\'],
  ['email,name\ra\r', ''],
  ['email,name\r\na\r\n', ''],
])('can read the last row of %j', async (file, name) => {
  expect(await valuesOf(file)).toEqual([{ email: 'a', name }]);
});

it.each([
  ['a,Lee, Bo,Oslo,\nb,Ann,Rome,\nc,Kim, Jo,Bern,\n', [-2, 3, -4]],
  ['a,Lee, Bo,Oslo,\nc,Kim, Jo,Bern,\nb,Ann,Rome,hi', [-2, -3, 4]],
  ['a,Lee, Bo,Oslo,\nb,Ann\n', [-2, 3]],
  ['a,Lee, Bo,Oslo,,\nb,Ann,Rome,,\nc,Kim,Bern,hi,\nEnd\n', [-2, 3, 4, 5]],
  ['a,Lee,Oslo,,\nb,Ann,Rome,,\nTotal,,,2\n', [2, 3, 4]],
  ['a,Lee,Oslo,,\nEnd\n', [2, 3]],
  ['a,1,5,Oslo,\nb,2,Rome,\nc,3,5,Bern,\n', [-2, 3, -4]],
  ['a,1,5,Oslo,\nb,2,Rome,\nc,3,Bern,\n', [-2, 3, 4]],
  ['a,Lee,Oslo,,\nemail,name,city,note\nb,Ann,Rome,,\n', [2, -3, 4]],
])('takes a separator after %j for a habit only if the other rows have it', async (body, rows) => {
  const file = `email,name,city,note\n${body}`;
  expect(await rowsOf(file)).toEqual(rows);
  expect(await rowsOf('', { open: () => [...file] })).toEqual(rows);
  expect(await rowsOf(file, {}, 2)).toEqual(rows.slice(1));
});

it('streams a file with a separator after each row', async () => {
  let rows = 0;
  function* open() {
    yield 'email,name\n';
    while (++rows < 5000) yield 'a,b,\n';
  }
  for await (const item of await csvReader({ open, columns }).read(0, undefined as never)) {
    expect(item).toMatchObject({ row: 2 });
    break;
  }
  expect(rows).toBeLessThan(1010);
});

describe('two files that were joined', () => {
  it.each(['email,name', '\uFEFF"email","name"', 'Email,NAME'])('has no row %j', async (header) => {
    expect(await rowsOf(`email,name\na,b\n${header}\nc,d\n`)).toEqual([2, -3, 4]);
  });

  it('fails if the second has its columns in other places', async () => {
    await expect(read('email,name\na,b\nid,name,email\n1,d,c\n')).rejects.toThrow(
      'Row 3 of the CSV file is a second header',
    );
  });

  it("takes no value that is a column's name for a header", async () => {
    const file = 'id,name\n1,name\nname,2\n';
    expect(await rowsOf(file, { columns: ['name'] })).toEqual([2, 3]);
    const grades = 'student,A,B,C\nann,B,A,D\nbo,A,B,C\n';
    expect(await rowsOf(grades, { columns: ['A', 'B'] })).toEqual([2, 3]);
  });
});

it.each([
  ['b, "Lee, Bo",', -2],
  ['b, "Lee, Bo"', -2],
  ['b, "Lee",Oslo', -2],
  ['b,Lee, "Oslo"', 2],
  ['b, "Ace" Berg,Oslo', 2],
  ['b," ""Lee",Oslo', 2],
])('minds a space before an opening quote in %j', async (line, row) => {
  expect(await rowsOf(`email,name,city\n${line}\n`)).toEqual([row]);
});

describe('with no header', () => {
  const options = { header: false, columns: ['day', 'amount', 'payee'] };
  const values = { day: '01.02.', amount: '12,50', payee: 'Zoë' };

  it.each([
    '01.02.;12,50;Zoë\n',
    '\uFEFF"01.02.","12,50",Zoë,more',
    'sep=|\r\n01.02.|12,50|Zoë\r\n',
    '01.02.\t12,50\tZoë\n\n',
    '01.02., "12,50", Zoë\n',
  ])('takes the columns of %j by position', async (file) => {
    expect(await read(file, options)).toEqual([{ row: 1, values }]);
  });

  it('pads a short row, and cannot read one that is longer than most', async () => {
    expect(await read('a;b;c;d\na;b;c\na;b\na;b;c\na;b;c\n', options)).toMatchObject([
      { error: { message: expect.stringContaining('Row 1 has 4 fields, but most rows have 3') } },
      {},
      { values: { payee: '' } },
      {},
      {},
    ]);
  });

  it('does not take a title for a row', async () => {
    expect(await read('Statement\na;b;c\na\na;b;c\n', options)).toMatchObject([
      { error: { message: expect.stringContaining('seems to be a title') } },
      { row: 2 },
      { row: 3 },
      { row: 4 },
    ]);
  });

  it.each([
    ['Statement,,\na,b,c\nd,e,f\n', [-1, 2, 3]],
    ['Account 123, March 2026\na,b,c\nd,e\nf,g,h\n', [-1, 2, 3, 4]],
    ['Statement,,\n\nAccount 123, March 2026,\na,b,c\nd,e,f\n', [-1, -3, 4, 5]],
    ['a,b\nc,d,e\nf,g,h\n', [1, 2, 3]],
    ['a, b\nc, d, e\nf, g, h\n', [1, 2, 3]],
    ['a,,\nb,c,d\ne,,\nf,g,h\n', [1, 2, 3, 4]],
    ['a,,\nb,,\nc,d,e\n', [1, 2, 3]],
    ['a,,\n', [1]],
  ])('tells a title from a short row in %j', async (file, rows) => {
    expect(await rowsOf(file, options)).toEqual(rows);
  });

  it('lets no title decide about the spaces around values', async () => {
    const items = await read('Account 123, March 2026\na,b, c\nd,e,f\n', options);
    expect(items[1].values.payee).toBe(' c');
  });

  it('reads an empty file, and one with a single column', async () => {
    expect(await read('', options)).toEqual([]);
    expect(await valuesOf('a\nb', { header: false, columns: ['id'] })).toEqual([
      { id: 'a' },
      { id: 'b' },
    ]);
  });

  it('asks for the separator rather than guess', async () => {
    const file = '01.02.;12,50;Shop, Inc\n';
    await expect(read(file, options)).rejects.toThrow('both "," and ";" split');
    await expect(read('a;b\n', options)).rejects.toThrow("set its 'separator'");
    expect(await valuesOf(file, { ...options, separator: ';' })).toEqual([
      { ...values, payee: 'Shop, Inc' },
    ]);
    await expect(read(file)).rejects.toThrow("'header: false'");
  });
});
