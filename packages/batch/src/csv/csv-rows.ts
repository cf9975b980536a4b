import { Parser, type Options } from 'csv-parse';
import { parse } from 'csv-parse/sync';
import { CsvRowError } from '../errors.js';
import { unreadable, type Unreadable } from '../step/item-reader.js';
import { DIALECT, isSecondHeader, layoutFromHeader, layoutFromRows } from './csv-layout.js';
import { MAX_ROWS_TO_SEARCH, type Layout } from './csv-layout.js';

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

interface ParsedRow {
  readonly row: number;
  readonly fields: string[];
  readonly raw: string;
  readonly isHeader: boolean;
}

/** How much of the file is searched for its layout. */
const MAX_HEAD_BYTES = 262_144;
const MAX_FOOTER_ROWS = 3;
/** csv-parse leaves the last few bytes of a piece unread until it has seen what follows. */
const LOOKAHEAD_BYTES = 8;

/** A quote inside has ended the quoting early, so the parser has kept the outer quotes as text. */
const BADLY_QUOTED = /^".*("$|\\")/s;

/** After a space a quote is mere text. So the parser has kept the quotes, or has split the value. */
const QUOTED_AFTER_SPACE = /^ +".*" *$/s;
const isSplitAfterSpace = (field: string): boolean =>
  /^ +"/.test(field) && field.split('"').length % 2 === 0;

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

/** A line of totals often lacks the separator that ends the rows above it. */
function withoutFooter(rows: readonly string[][], width: number): readonly string[][] {
  const body = rows.slice(0, rows.findLastIndex(({ length }) => length > width) + 1);
  const isShort = rows.length - body.length <= Math.min(body.length, MAX_FOOTER_ROWS);
  // As "Lee, Bo" is without its quotes.
  const looksSplit = body.some((fields) => fields.some((field) => /^ \p{L}/u.test(field)));
  return isShort && !looksSplit ? body : rows;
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
  /** The first rows, until they have settled `#maxWidth`. */
  readonly #held: ParsedRow[] = [];
  /** The wanted columns as the header spells them. A row that lacks one needs no full comparison. */
  readonly #names: string[];

  constructor(
    private readonly layout: Layout,
    private readonly settings: CsvSettings,
  ) {
    this.#row = layout.row;
    this.#names = layout.places.flatMap((place) => layout.names[place]?.trim().toLowerCase() ?? []);
    this.#options = { ...DIALECT, delimiter: layout.separator, trim: layout.isPadded };
    this.#parser = new Parser({
      ...this.#options,
      bom: layout.end === 0,
      raw: true,
      on_record: (parsed, { bytes }) => {
        const { record, raw } = parsed as unknown as { record: string[]; raw: string };
        this.#checkSize(bytes);
        this.#take(record, raw, this.#row + 1);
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
    if (error) throw 'code' in error ? this.#badQuote(this.#row + 1, error) : error;
    if (!piece) this.#settleWidth();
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

  #take(fields: string[], raw: string, row: number): void {
    if (fields.every(isBlank)) return;
    const isHeader =
      this.settings.hasHeader &&
      this.#names.every((name) => raw.toLowerCase().includes(name)) &&
      isSecondHeader(fields, row, this.layout);
    const parsed = { row, fields, raw, isHeader };
    if (this.#maxWidth !== undefined) return this.#add(parsed);

    this.#held.push(parsed);
    const isEnough = this.#held.length === MAX_ROWS_TO_SEARCH || this.#rowEnd > MAX_HEAD_BYTES;
    const isUsual = this.#held.length === 1 && fields.length === this.layout.width && !isHeader;
    if (isEnough || isUsual) this.#settleWidth();
  }

  /**
   * Some programs end every row but the header with a separator. A row with a split value and an
   * empty last column looks the same, so most rows must be too long, and none of the header's width.
   */
  #settleWidth(): void {
    const { width } = this.layout;
    const held = this.#held.splice(0);
    const rows = held.filter(({ isHeader }) => !isHeader).map(({ fields }) => fields);
    const widths = (this.#hasEnded ? withoutFooter(rows, width) : rows).map(({ length }) => length);
    const whole = widths.filter((each) => each >= width);
    this.#maxWidth ??= whole.length > widths.length / 2 ? Math.min(...whole) : width;
    for (const parsed of held) this.#add(parsed);
  }

  #add(parsed: ParsedRow): void {
    const { row, fields } = parsed;
    const { places } = this.layout;
    this.#hasSeenSeparator ||= fields.length > 1;
    if (row <= this.settings.after) return;

    const values: Record<string, string> = {};
    this.settings.columns.forEach((column, index) => {
      const field = fields[places[index]!] ?? '';
      values[column] = field.includes('\r') ? field.replace(/\r\n?/g, '\n') : field;
    });
    const item = { row, values };
    const problem = this.#problemOf(parsed);
    this.#page.push(
      problem ? unreadable(row, new CsvRowError(row, problem), { ...item, fields }) : item,
    );
  }

  #problemOf({ row, fields, raw, isHeader }: ParsedRow): string | undefined {
    const { width, namedWidth, places, separator, lastTitleRow } = this.layout;
    if (isHeader) return 'repeats the header.';
    const hasStrayQuote = fields.some((field) => field[0] === '"') && !this.#isWellQuoted(raw);
    // The quote has joined several rows into one, and we cannot tell where they end.
    if (hasStrayQuote && fields.some((field) => /[\r\n]/.test(field))) throw this.#badQuote(row);
    if (hasStrayQuote && places.some((place) => BADLY_QUOTED.test(fields[place] ?? ''))) {
      return 'has a quote inside a quoted value. Write it as two quotes, with no backslash.';
    }

    const hasLateQuote =
      raw.includes(' "') &&
      (fields.some(isSplitAfterSpace) ||
        places.some((place) => QUOTED_AFTER_SPACE.test(fields[place] ?? '')));
    if (hasLateQuote && !this.#isWellQuoted(raw)) {
      return 'has a space before the quote that opens a value. Remove that space.';
    }

    if (row <= lastTitleRow || (!this.settings.hasHeader && width > 1 && !this.#hasSeenSeparator)) {
      return 'has fewer values than the rows below it. It seems to be a title.';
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

  #badQuote(row: number, cause?: Error): Error {
    return new Error(
      `Row ${row} of the CSV file has a quote that is not closed at the end of its ` +
        'value. Close it, and write a quote inside a value as two quotes.',
      cause && { cause },
    );
  }
}
