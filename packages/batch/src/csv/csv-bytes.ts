import * as util from 'node:util';
import { invalidOption, parseText } from 'nestjs-async/internal';

/** A Node stream, a web stream, or any other source of bytes or text. */
export type CsvSource = AsyncIterable<Uint8Array | string> | Iterable<Uint8Array | string>;

/** A source may give a whole file at once, and the rows of one piece are all held in memory. */
const PIECE_LENGTH = 65_536;

const BOM_LENGTH = 3;
const BOMS = [
  ['efbbbf', 'utf-8'],
  ['fffe', 'utf-16le'],
  ['feff', 'utf-16be'],
] as const;

type Decoder = Pick<util.TextDecoder, 'encoding' | 'decode'>;

export function parseEncoding(value: unknown, label: string): string {
  const name = parseText(value, label);
  try {
    return new util.TextDecoder(name).encoding;
  } catch {
    throw invalidOption(label, "an encoding such as 'utf-8', 'windows-1252' or 'utf-16le'", value);
  }
}

/** The file in small pieces of UTF-8, which is what csv-parse works on. */
export async function* utf8Pieces(source: CsvSource, encoding: string): AsyncGenerator<Buffer> {
  let decoder: Decoder | undefined;
  for await (const piece of piecesOf(source)) {
    if (typeof piece === 'string') yield* slicesOf(Buffer.from(piece));
    else yield decode((decoder ??= await decoderFor(encodingOfBom(piece) ?? encoding)), piece);
  }
  if (decoder) yield decode(decoder);
}

/** The source's chunks, cut to size. The first piece of bytes is long enough to hold a BOM. */
async function* piecesOf(source: CsvSource): AsyncGenerator<Uint8Array | string> {
  const isWholeFile = typeof source === 'string' || ArrayBuffer.isView(source);
  let start: Uint8Array | undefined = new Uint8Array();
  for await (const chunk of isWholeFile ? [source as Uint8Array | string] : source) {
    if (typeof chunk === 'string') {
      yield chunk;
      continue;
    }
    const bytes: Uint8Array = start?.length ? Buffer.concat([start, chunk]) : chunk;
    start = start && bytes.length < BOM_LENGTH ? Uint8Array.from(bytes) : undefined;
    if (!start) yield* slicesOf(bytes);
  }
  if (start) yield start;
}

function* slicesOf<Bytes extends Uint8Array>(bytes: Bytes): Generator<Bytes> {
  for (let start = 0; start < bytes.length; start += PIECE_LENGTH) {
    yield bytes.subarray(start, start + PIECE_LENGTH) as Bytes;
  }
}

/** A BOM is the file's own word on its encoding. As in a browser, it outweighs the option. */
function encodingOfBom(start: Uint8Array): string | undefined {
  const hex = Buffer.from(start.subarray(0, BOM_LENGTH)).toString('hex');
  return BOMS.find(([bom]) => hex.startsWith(bom))?.[1];
}

/**
 * Node's decoder garbles legacy encodings, such as half of what Korean Windows writes. Only those
 * encodings load the library that does not.
 */
async function decoderFor(encoding: string): Promise<Decoder> {
  const library = encoding.startsWith('utf-') ? util : await import('./legacy-decoder.js');
  return new library.TextDecoder(encoding, { fatal: true });
}

/** @param bytes `undefined` at the end of the file */
function decode(decoder: Decoder, bytes?: Uint8Array): Buffer {
  try {
    return Buffer.from(decoder.decode(bytes, { stream: bytes !== undefined }));
  } catch (cause) {
    throw new Error(
      `The CSV file is ${bytes ? '' : 'cut off, or '}not valid ${decoder.encoding}. Set ` +
        "csvReader's 'encoding' to the one that it was saved in, such as 'windows-1252', " +
        "'euc-kr' or 'utf-16le', or save it as UTF-8.",
      { cause },
    );
  }
}
