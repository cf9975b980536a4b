import { Parser, type Options } from 'csv-parse';
import { parse } from 'csv-parse/sync';
import { CsvRowError } from '../errors.js';
import { unreadable, type Unreadable } from '../step/item-reader.js';
import { DIALECT, findHeader, type Header } from './csv-header.js';

export interface CsvRow<Column extends string = string> {
  /** The number that a spreadsheet shows for it. */
  readonly row: number;
  readonly values: Record<Column, string>;
}

export interface CsvSettings {
  readonly columns: readonly string[];
  readonly maxRecordSize: number;
  /** Rows up to this number are passed over. */
  readonly after: number;
}

type Page = (CsvRow | Unreadable)[];

/** How far into the file the header is looked for. */
const MAX_HEAD_BYTES = 262_144;
/** csv-parse leaves the last few bytes of a piece unread until it has seen what follows. */
const LOOKAHEAD_BYTES = 8;

const isBlank = (field: string): boolean => field.trim() === '';

/** The rows below the header, one page for each piece of the file. */
export async function* csvPages(
  pieces: AsyncIterable<Buffer>,
  settings: CsvSettings,
): AsyncGenerator<Page> {
  const { columns, maxRecordSize } = settings;
  let head = Buffer.alloc(0);
  let searched = 0;
  let body: CsvBody | undefined;

  for await (const piece of pieces) {
    if (body) {
      yield await body.parse(piece);
      continue;
    }
    head = Buffer.concat([head, piece]);
    // A CR at the very end may be the first half of a CRLF.
    const end = Math.max(head.lastIndexOf('\n'), head.subarray(0, -1).lastIndexOf('\r')) + 1;
    if (head.length - end > maxRecordSize) throw tooLarge('A line', maxRecordSize);
    if (end === searched) continue;
    searched = end;
    const header = findHeader(head.subarray(0, end), columns, end > MAX_HEAD_BYTES);
    if (!header) continue;
    body = new CsvBody(header, settings);
    yield await body.parse(head.subarray(header.end));
  }

  if (!body) {
    const header = findHeader(head, columns, true)!;
    body = new CsvBody(header, settings);
    yield await body.parse(head.subarray(header.end));
  }
  yield await body.parse(undefined);
}

function tooLarge(subject: string, limit: number): Error {
  return new Error(
    `${subject} of the CSV file is longer than ${limit} bytes. Look for a quote that is never ` +
      "closed, or raise csvReader's 'maxRecordSize'.",
  );
}

/** Parses what follows the header. */
class CsvBody {
  readonly #options: Options;
  readonly #parser: Parser;
  #page: Page = [];
  /** The last complete row, and the offset at which it ends. */
  #row: number;
  #rowEnd = 0;
  #bytesGiven = 0;
  /** The fields that a row may have. */
  #width: number | undefined;

  constructor(
    private readonly header: Header,
    private readonly settings: CsvSettings,
  ) {
    this.#row = header.row;
    this.#options = { ...DIALECT, delimiter: header.separator, trim: header.isPadded };
    this.#parser = new Parser({
      ...this.#options,
      raw: true,
      on_record: (parsed, { bytes }) => {
        const { record, raw } = parsed as unknown as { record: string[]; raw: string };
        this.#checkSize(bytes);
        this.#add(record, raw, this.#row + 1);
        [this.#row, this.#rowEnd] = [this.#row + 1, bytes];
        return null;
      },
    });
    // The callbacks of `write` and `end` get the error too.
    this.#parser.on('error', () => {});
  }

  /** @param piece `undefined` at the end of the file */
  async parse(piece: Buffer | undefined): Promise<Page> {
    const error = await new Promise<Error | null | undefined>((done) =>
      piece ? this.#parser.write(piece, done) : this.#parser.end(done as () => void),
    );
    if (error) throw 'code' in error ? this.#badQuote(error) : error;
    // csv-parse's own limit does not count separators, and a line can hold nothing else.
    this.#bytesGiven += piece?.length ?? 0;
    this.#checkSize(this.#bytesGiven - LOOKAHEAD_BYTES);
    return this.#page.splice(0);
  }

  #checkSize(offset: number): void {
    const { maxRecordSize } = this.settings;
    if (offset - this.#rowEnd > maxRecordSize)
      throw tooLarge(`Row ${this.#row + 1}`, maxRecordSize);
  }

  #add(fields: string[], raw: string, row: number): void {
    if (fields.every(isBlank)) return;
    const { names, places, separator } = this.header;
    // Some programs end every row but the header with a separator. The first row tells.
    this.#width ??= fields.slice(names.length).every(isBlank)
      ? Math.max(fields.length, names.length)
      : names.length;
    if (row <= this.settings.after) return;

    const hasStrayQuote = fields.some((field) => field[0] === '"') && !this.#isWellQuoted(raw);
    // The quote has joined several rows into one, and we cannot tell where they end.
    if (hasStrayQuote && fields.some((field) => /[\r\n]/.test(field))) throw this.#badQuote();

    const values: Record<string, string> = {};
    this.settings.columns.forEach((column, index) => {
      const field = fields[places[index]!] ?? '';
      values[column] = field.includes('\r') ? field.replace(/\r\n?/g, '\n') : field;
    });
    const item = { row, values };
    const isTooLong = fields.length > this.#width || !fields.slice(names.length).every(isBlank);
    if (!isTooLong && !(hasStrayQuote && fields.length < names.length)) {
      return void this.#page.push(item);
    }
    const problem =
      `has ${fields.length} fields, but the header has ${names.length}. A value that holds ` +
      `${JSON.stringify(separator)} needs a quote at each end.`;
    this.#page.push(unreadable(row, new CsvRowError(row, problem), { ...item, fields }));
  }

  #isWellQuoted(raw: string): boolean {
    try {
      return parse(raw, { ...this.#options, relax_quotes: false }).length > 0;
    } catch {
      return false;
    }
  }

  #badQuote(cause?: Error): Error {
    return new Error(
      `Row ${this.#row + 1} of the CSV file has a quote that is not closed at the end of its ` +
        'value. Close it, and write a quote inside a value as two quotes.',
      cause && { cause },
    );
  }
}
