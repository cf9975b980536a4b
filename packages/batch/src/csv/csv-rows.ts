import { Parser, type Options } from 'csv-parse';
import { parse } from 'csv-parse/sync';
import { CsvRowError } from '../errors.js';
import { unreadable, type Unreadable } from '../step/item-reader.js';
import { DIALECT, layoutFromHeader, layoutFromRows, type Layout } from './csv-layout.js';

export interface CsvRow<Column extends string = string> {
  /** The number that a spreadsheet shows for it. */
  readonly row: number;
  readonly values: Record<Column, string>;
}

export interface CsvSettings {
  readonly columns: readonly string[];
  readonly hasHeader: boolean;
  /** Those that the file may have. */
  readonly separators: readonly string[];
  readonly maxRecordSize: number;
  /** Rows up to this number are passed over. */
  readonly after: number;
}

type Page = (CsvRow | Unreadable)[];

/** How much of the file is searched for its layout. */
const MAX_HEAD_BYTES = 262_144;
/** csv-parse leaves the last few bytes of a piece unread until it has seen what follows. */
const LOOKAHEAD_BYTES = 8;

/** A quote inside has ended the quoting early, so the parser has kept the outer quotes as text. */
const BADLY_QUOTED = /^".*("$|\\")/s;

const isBlank = (field: string): boolean => field.trim() === '';

/** The rows below the header, one page for each piece of the file. */
export async function* csvPages(
  pieces: AsyncIterable<Buffer>,
  settings: CsvSettings,
): AsyncGenerator<Page> {
  const { maxRecordSize } = settings;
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
    const layout = layoutOf(head.subarray(0, end), settings, end > MAX_HEAD_BYTES);
    if (!layout) continue;
    body = new CsvBody(layout, settings);
    yield await body.parse(head.subarray(layout.end));
  }

  if (!body) {
    const layout = layoutOf(head, settings, true)!;
    body = new CsvBody(layout, settings);
    yield await body.parse(head.subarray(layout.end));
  }
  yield await body.parse(undefined);
}

function layoutOf(head: Buffer, settings: CsvSettings, isFinal: boolean): Layout | undefined {
  const { columns, separators, hasHeader } = settings;
  if (hasHeader) return layoutFromHeader(head, columns, separators, isFinal);
  return isFinal ? layoutFromRows(head, columns, separators) : undefined;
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
  #hasEnded = false;
  #hasSeenSeparator = false;
  /** The fields that a row may have. */
  #maxWidth: number | undefined;

  constructor(
    private readonly layout: Layout,
    private readonly settings: CsvSettings,
  ) {
    this.#row = layout.row;
    this.#options = { ...DIALECT, delimiter: layout.separator, trim: layout.isPadded };
    this.#parser = new Parser({
      ...this.#options,
      bom: layout.end === 0,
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
    this.#hasEnded = !piece;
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
    const { width, places } = this.layout;
    // Some programs end every row but the header with a separator. The first row tells.
    this.#maxWidth ??= fields.slice(width).every(isBlank) ? Math.max(fields.length, width) : width;
    this.#hasSeenSeparator ||= fields.length > 1;
    if (row <= this.settings.after) return;

    const values: Record<string, string> = {};
    this.settings.columns.forEach((column, index) => {
      const field = fields[places[index]!] ?? '';
      values[column] = field.includes('\r') ? field.replace(/\r\n?/g, '\n') : field;
    });
    const item = { row, values };
    const problem = this.#problemOf(fields, raw);
    this.#page.push(
      problem ? unreadable(row, new CsvRowError(row, problem), { ...item, fields }) : item,
    );
  }

  #problemOf(fields: string[], raw: string): string | undefined {
    const { width, namedWidth, places, separator } = this.layout;
    const hasStrayQuote = fields.some((field) => field[0] === '"') && !this.#isWellQuoted(raw);
    // The quote has joined several rows into one, and we cannot tell where they end.
    if (hasStrayQuote && fields.some((field) => /[\r\n]/.test(field))) throw this.#badQuote();
    if (hasStrayQuote && places.some((place) => BADLY_QUOTED.test(fields[place] ?? ''))) {
      return 'has a quote inside a quoted value. Write it as two quotes, with no backslash.';
    }

    if (!this.settings.hasHeader && width > 1 && !this.#hasSeenSeparator) {
      return `${this.#countOf(fields)}. It seems to be a title.`;
    }
    const isTooLong = fields.length > this.#maxWidth! || !fields.slice(width).every(isBlank);
    if (isTooLong || (hasStrayQuote && fields.length < namedWidth)) {
      return (
        `${this.#countOf(fields)}. A value that holds ${JSON.stringify(separator)} needs a ` +
        'quote at each end.'
      );
    }
    // Banks leave empty fields off, so a short row is suspect only if it lacks its line end too.
    const isCutOff = this.#hasEnded && fields.length < namedWidth && !/[\r\n]$/.test(raw);
    if (!isCutOff) return undefined;
    return `${this.#countOf(fields)}, and no line end. The file seems to be cut off.`;
  }

  #countOf({ length }: string[]): string {
    const standard = this.settings.hasHeader ? 'the header has' : 'most rows have';
    return `has ${length} field${length === 1 ? '' : 's'}, but ${standard} ${this.layout.width}`;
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
