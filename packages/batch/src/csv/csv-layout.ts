import { parse, type Options } from 'csv-parse/sync';
import { quoted } from 'nestjs-async/internal';

export const SEPARATORS = [',', ';', '\t', '|'];
export const MAX_ROWS_TO_SEARCH = 1000;
const MAX_NAMES_SHOWN = 50;

/** Excel obeys this first line, and does not show it as a row. */
const SEPARATOR_LINE = /^\uFEFF?"?sep=.?"?[,;\t|]*[\r\n]/i;

export const DIALECT: Options = {
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  // Spreadsheets accept a quote inside a field that is not quoted, as in 5" disk.
  relax_quotes: true,
};

/** A row at the start of the file, as one separator splits it. */
interface Line {
  readonly fields: readonly string[];
  readonly row: number;
  /** The offset in bytes at which the next row starts. */
  readonly end: number;
}

/** A row that may be the header. */
interface Candidate extends Line {
  readonly separator: string;
  readonly missing: readonly string[];
}

/** How to read the rows of one file. */
export interface Layout {
  readonly separator: string;
  /** The row that the items follow, and the offset in bytes at which it ends. */
  readonly row: number;
  readonly end: number;
  /** The fields of a whole row. */
  readonly width: number;
  /** The same without those that a separator at the end of the header adds. */
  readonly namedWidth: number;
  /** The fields of the header, if there is one. */
  readonly names: readonly string[];
  /** With no header, the rows up to this number are a title. */
  readonly lastTitleRow: number;
  /** For each wanted column, its place in a row. */
  readonly places: readonly number[];
  /** There are spaces around the separators, so those around a value are layout too. */
  readonly isPadded: boolean;
}

/** `First Name`, `first_name` and `firstName` are one name. */
function comparable(name: string): string {
  return name
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[\s_"-]/g, '');
}

/**
 * Finds the first row that has all the columns.
 *
 * @param head the start of the file, up to the end of a line
 * @param isFinal whether to fail if it is not there. Otherwise the caller reads on and asks again.
 */
export function layoutFromHeader(
  head: Buffer,
  columns: readonly string[],
  separators: readonly string[],
  isFinal: boolean,
): Layout | undefined {
  const [best] = separators
    .flatMap((separator) => candidatesIn(head, separator, columns))
    .sort(
      (left, right) =>
        left.missing.length - right.missing.length ||
        left.row - right.row ||
        right.fields.length - left.fields.length,
    );
  if (best?.missing.length === 0) {
    const { separator, row, end, fields: names } = best;
    return {
      separator,
      row,
      end,
      names,
      lastTitleRow: 0,
      width: names.length,
      namedWidth: names.findLastIndex((name) => name.trim() !== '') + 1,
      places: columns.map((column) => placeOf(column, best)),
      isPadded: hasPadding(best, separator),
    };
  }
  if (!isFinal) return undefined;
  if (!best)
    throw new Error(`The CSV file has no header. It needs the columns ${quoted(columns)}.`);
  const found = best.fields.slice(0, MAX_NAMES_SHOWN).map((name) => name.trim().slice(0, 60));
  const hint = head.includes(0)
    ? " It is not text, or it needs the 'encoding' 'utf-16le'."
    : " If it has no header, give csvReader 'header: false'.";
  throw new Error(
    `The CSV file has no column ${quoted(best.missing)}. Row ${best.row} has ${quoted(found)}.` +
      (best.missing.length === columns.length ? hint : ''),
  );
}

/** With no header to go by, the separator is the only one that gives most rows all their columns. */
export function layoutFromRows(
  head: Buffer,
  columns: readonly string[],
  separators: readonly string[],
): Layout {
  const splits = separators.map((separator) => {
    const asItIs = linesIn(head, separator);
    const split = asItIs.filter(hasContent).filter(({ fields }) => fields.length > 1);
    const isPadded = split.filter((line) => hasPadding(line, separator)).length > split.length / 2;
    const lines = isPadded ? linesIn(head, separator, true) : asItIs;
    const rows = lines.filter(hasContent);
    const widths = rows.map(({ fields }) => fields.length);
    const median = widths.sort((left, right) => left - right)[widths.length >> 1] ?? 0;
    return { separator, rows, median, isPadded, end: lines.find(({ row }) => row === 0)?.end ?? 0 };
  });
  const fitting = splits.filter(({ median }) => median >= Math.max(columns.length, 2));
  const needsChoice = splits.length > 1 && splits.some(({ median }) => median > 0);
  if (needsChoice && (fitting.length > 1 || (fitting.length === 0 && columns.length > 1))) {
    const found = fitting.map(({ separator }) => JSON.stringify(separator)).join(' and ');
    throw new Error(
      `The CSV file has no header, and ${found ? `both ${found} split` : 'no separator splits'} ` +
        `most of its rows into ${columns.length} fields or more. Check csvReader's 'columns', ` +
        "or set its 'separator'.",
    );
  }
  const { separator, rows, median, isPadded, end } = fitting[0] ?? splits[0]!;
  const width = Math.max(median, columns.length);
  const places = [...columns.keys()];
  const lastTitleRow = lastTitleRowOf(rows, width);
  return {
    separator,
    row: 0,
    end,
    names: [],
    lastTitleRow,
    width,
    namedWidth: width,
    places,
    isPadded,
  };
}

/**
 * A title is one value, or a phrase whose commas have split it. A short row can look the same, so
 * the first rows are a title only if they are few, and no later row is like them.
 */
function lastTitleRowOf(rows: readonly Line[], width: number): number {
  const likeTitle = rows.map(({ fields }) => {
    const rest = fields.slice(1).filter((field) => field.trim() !== '');
    return rest.length < width - 1 && rest.every((field) => field.startsWith(' '));
  });
  const count = likeTitle.indexOf(false);
  const isTitle = count > 0 && count <= rows.length / 2 && !likeTitle.includes(true, count);
  return isTitle ? rows[count - 1]!.row : 0;
}

/**
 * Whether a row is the header of a second file that was joined to the first. It throws if the rows
 * below it have the columns in other places.
 */
export function isSecondHeader(
  fields: readonly string[],
  row: number,
  { names, places }: Layout,
): boolean {
  const found = fields.map(comparable);
  const known = names.map(comparable);
  if (!places.every((place) => found.includes(known[place]!))) return false;
  // Some values that equal the names of columns can be chance.
  const named = known.filter((name) => name !== '');
  const filled = found.filter((field) => field !== '');
  const hasAllNames = named.every((name) => found.includes(name));
  const hasOnlyNames = new Set(filled).size > 1 && filled.every((field) => named.includes(field));
  if (!hasAllNames && !hasOnlyNames) return false;
  if (places.every((place) => found[place] === known[place])) return true;
  throw new Error(
    `Row ${row} of the CSV file is a second header, with the columns in other places. ` +
      'Import the files one by one.',
  );
}

function hasPadding({ fields }: Line, separator: string): boolean {
  // After a space a quote is mere text, so a quoted value may have been split.
  const rest = fields
    .slice(1)
    .join(separator)
    .replace(/ "[^"]*"/g, ' ""');
  return fields.length > 1 && rest.split(separator).every((field) => /^ | $/.test(field));
}

function linesIn(head: Buffer, separator: string, trim = false): Line[] {
  const hiddenRows = SEPARATOR_LINE.test(head.toString('utf8', 0, 1000)) ? 1 : 0;
  const lines: Line[] = [];
  parse(head, {
    ...DIALECT,
    delimiter: separator,
    trim,
    bom: true,
    to: MAX_ROWS_TO_SEARCH,
    // The head may end inside quotes, and so may a file that is split by the wrong separator.
    skip_records_with_error: true,
    on_record(fields: string[], { bytes }) {
      lines.push({ fields, row: lines.length + 1 - hiddenRows, end: bytes });
      return fields;
    },
  });
  return lines;
}

function hasContent({ row, fields }: Line): boolean {
  return row > 0 && !/^[\s,;|]*$/.test(fields.join(''));
}

function candidatesIn(head: Buffer, separator: string, columns: readonly string[]): Candidate[] {
  const wanted = columns.map(comparable);
  return linesIn(head, separator)
    .filter(hasContent)
    .map((line) => {
      const present = new Set(line.fields.map(comparable));
      const missing = columns.filter((_, index) => !present.has(wanted[index]!));
      return { ...line, separator, missing };
    });
}

function placeOf(column: string, { fields: names, row }: Candidate): number {
  const alike = [...names.keys()].filter(
    (place) => comparable(names[place]!) === comparable(column),
  );
  const exact = alike.filter((place) => names[place]!.trim() === column);
  const places = alike.length === 1 ? alike : exact;
  if (places.length === 1) return places[0]!;
  throw new Error(
    `Row ${row} of the CSV file has the column '${column}' ${alike.length} times. Keep one of them.`,
  );
}
