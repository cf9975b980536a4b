import type { Numeric } from 'nestjs-async';
import { functionOf, integerFrom, invalidOption, listOf } from 'nestjs-async/internal';
import { parseFlag, parseText, readOptions } from 'nestjs-async/internal';
import type { ItemReader } from '../step/item-reader.js';
import { pagedItems } from '../step/paged-items.js';
import { parseEncoding, utf8Pieces, type CsvSource } from './csv-bytes.js';
import { SEPARATORS } from './csv-layout.js';
import { csvPages, type CsvRow } from './csv-rows.js';

export interface CsvReaderOptions<Column extends string = string> {
  /** Opens the file from its start. It is called again for each retry and restart. */
  open: () => CsvSource | Promise<CsvSource>;
  /** The columns that you need. The file may have others, in any order, case and spacing. */
  columns: readonly Column[];
  /** With `false`, `columns` names the first fields of each row, in order. Default `true`. */
  header?: boolean;
  /** Default: the comma, semicolon, tab or bar that the file has. */
  separator?: string;
  /** A name that `TextDecoder` knows, for a file with no BOM. Default `'utf-8'`. */
  encoding?: string;
  /** The longest row, in bytes. Default 1,048,576. */
  maxRecordSize?: Numeric;
}

/** Not `parseText`, which would trim a tab away. */
function parseSeparator(value: unknown, label: string): string {
  if (typeof value === 'string' && /^[^"\r\n]$/.test(value)) return value;
  throw invalidOption(label, "one character, such as ';'", value);
}

const parsers = {
  open: functionOf<CsvReaderOptions['open']>(),
  columns: listOf(parseText),
  header: parseFlag,
  separator: parseSeparator,
  encoding: parseEncoding,
  maxRecordSize: integerFrom(1),
};

/** Streams the rows of a CSV file. It finds the header and the separator by itself. */
export function csvReader<const Column extends string>(
  given: CsvReaderOptions<Column>,
): ItemReader<CsvRow<Column>, number> {
  const options = readOptions(given, parsers, 'csvReader');
  const { columns, header = true, separator } = options;
  const { encoding = 'utf-8', maxRecordSize = 1_048_576 } = options;
  const open = parsers.open(given.open, 'csvReader.open');
  if (!columns?.length) throw invalidOption('csvReader.columns', 'one or more names', columns);

  const sorted = columns.toSorted() as Column[];

  async function* pages(after: number): ReturnType<typeof csvPages> {
    yield* csvPages(utf8Pieces(await open(), encoding), {
      columns: columns!,
      hasHeader: header,
      separators: separator === undefined ? SEPARATORS : [separator],
      maxRecordSize,
      after,
    });
  }

  return {
    read: (after = 0) => pagedItems(pages(after)),
    positionOf: (item) => item.row,
    contentOf: ({ values }) => sorted.map((column) => values[column]).join('\0'),
    readAhead: true,
  };
}
