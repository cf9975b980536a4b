import { TextDecoder } from 'node:util';
import { invalidOption, parseText } from 'nestjs-async/internal';

/** A Node stream, a web stream, or any other source of bytes or text. */
export type CsvSource = AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;

/** A source may give a whole file at once, and the rows of one piece are all held in memory. */
const PIECE_LENGTH = 65_536;

export function parseEncoding(value: unknown, label: string): string {
  const name = parseText(value, label);
  try {
    return new TextDecoder(name).encoding;
  } catch {
    throw invalidOption(label, "an encoding such as 'utf-8', 'windows-1252' or 'utf-16le'", value);
  }
}

/** The file in small pieces of UTF-8, which is what csv-parse works on. */
export async function* utf8Pieces(source: CsvSource, encoding: string): AsyncGenerator<Buffer> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  const decode = (bytes?: Uint8Array): Buffer => {
    try {
      return Buffer.from(decoder.decode(bytes, { stream: bytes !== undefined }));
    } catch (cause) {
      throw new Error(
        `The CSV file is not valid ${encoding}. Set csvReader's 'encoding' to the one that it ` +
          "was saved in, such as 'windows-1252', 'euc-kr' or 'utf-16le', or save it as UTF-8.",
        { cause },
      );
    }
  };

  const isWholeFile = typeof source === 'string' || ArrayBuffer.isView(source);
  for await (const chunk of isWholeFile ? [source as Uint8Array | string] : source) {
    const isText = typeof chunk === 'string';
    const bytes = isText ? Buffer.from(chunk) : chunk;
    for (let start = 0; start < bytes.length; start += PIECE_LENGTH) {
      const piece = bytes.subarray(start, start + PIECE_LENGTH);
      yield isText ? (piece as Buffer) : decode(piece);
    }
  }
  yield decode();
}
