import { parse, type Options } from 'csv-parse/sync';
import { quoted } from 'nestjs-async/internal';

const SEPARATORS = [',', ';', '\t', '|'];
const MAX_ROWS_TO_SEARCH = 1000;
const MAX_NAMES_SHOWN = 50;

/** Excel obeys this first line, and does not show it as a row. */
const SEPARATOR_LINE = /^\uFEFF?"?sep=.?"?[,;\t|]*[\r\n]/i;

export const DIALECT: Options = {
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  // Spreadsheets accept a quote inside a field that is not quoted, as in 5" disk.
  relax_quotes: true,
};

/** A row that may be the header, as one separator splits it. */
interface Candidate {
  readonly separator: string;
  readonly names: readonly string[];
  readonly row: number;
  /** The offset in bytes at which the next row starts. */
  readonly end: number;
  readonly missing: readonly string[];
}

export interface Header extends Candidate {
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
export function findHeader(
  head: Buffer,
  columns: readonly string[],
  isFinal: boolean,
): Header | undefined {
  const [best] = SEPARATORS.flatMap((separator) => candidatesIn(head, separator, columns)).sort(
    (left, right) =>
      left.missing.length - right.missing.length ||
      left.row - right.row ||
      right.names.length - left.names.length,
  );
  if (best?.missing.length === 0) {
    return {
      ...best,
      places: columns.map((column) => placeOf(column, best)),
      isPadded: best.names.length > 1 && best.names.slice(1).every((name) => /^ | $/.test(name)),
    };
  }
  if (!isFinal) return undefined;
  if (!best)
    throw new Error(`The CSV file has no header. It needs the columns ${quoted(columns)}.`);
  const found = best.names.slice(0, MAX_NAMES_SHOWN).map((name) => name.trim().slice(0, 60));
  throw new Error(
    `The CSV file has no column ${quoted(best.missing)}. Row ${best.row} has ${quoted(found)}.` +
      (head.includes(0) ? " It is not text, or it needs the 'encoding' 'utf-16le'." : ''),
  );
}

function candidatesIn(head: Buffer, separator: string, columns: readonly string[]): Candidate[] {
  const hiddenRows = SEPARATOR_LINE.test(head.toString('utf8', 0, 1000)) ? 1 : 0;
  const wanted = columns.map(comparable);
  const candidates: Candidate[] = [];
  let records = 0;
  parse(head, {
    ...DIALECT,
    delimiter: separator,
    bom: true,
    to: MAX_ROWS_TO_SEARCH,
    // The head may end inside quotes, and so may a file that is split by the wrong separator.
    skip_records_with_error: true,
    on_record(names: string[], { bytes }) {
      const row = ++records - hiddenRows;
      const present = new Set(names.map(comparable));
      const missing = columns.filter((_, index) => !present.has(wanted[index]!));
      const isEmpty = /^[\s,;|]*$/.test(names.join(''));
      if (row > 0 && !isEmpty) candidates.push({ separator, names, row, end: bytes, missing });
      return names;
    },
  });
  return candidates;
}

function placeOf(column: string, { names, row }: Candidate): number {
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
