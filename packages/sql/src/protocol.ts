// The few messages of PostgreSQL's protocol that we send. A driver ends each statement with a Sync
// and waits. Writing them here lets BEGIN, settings, a statement and COMMIT share one round trip.
// https://www.postgresql.org/docs/current/protocol-message-formats.html

import { parserOf } from './values.js';

function message(type: string, body = ''): Buffer {
  const bytes = Buffer.from(`${type}\0\0\0\0${body}`);
  bytes.writeInt32BE(bytes.length - 1, 1);
  return bytes;
}

/** Binds text values to the unnamed statement, and asks for text results. */
function bind(values: readonly (string | null)[]): Buffer {
  const size = values.reduce((sum, value) => sum + 4 + Buffer.byteLength(value ?? ''), 13);
  const bytes = Buffer.allocUnsafe(size);
  bytes.write('B');
  bytes.writeInt32BE(size - 1, 1);
  bytes.writeInt32BE(0, 5); // Two empty names, and no format codes.
  let at = bytes.writeUInt16BE(values.length, 9);
  for (const value of values) {
    const length = value === null ? -1 : bytes.write(value, at + 4);
    at = bytes.writeInt32BE(length, at) + Math.max(length, 0);
  }
  bytes.writeUInt16BE(0, at);
  return bytes;
}

const DESCRIBE = message('D', 'P\0');
const EXECUTE = message('E', '\0\0\0\0\0');
export const SYNC = message('S');

const parse = (text: string): Buffer => message('P', `\0${text}\0\0\0`);

export function statement(text: string, values: readonly (string | null)[]): Buffer[] {
  return [parse(text), bind(values), DESCRIBE, EXECUTE];
}

/** A statement that gives no rows. */
export function command(text: string, values: readonly (string | null)[]): Buffer[] {
  return [parse(text), bind(values), EXECUTE];
}

/** Statements that have no values and give no rows. */
export function commands(...texts: string[]): Buffer {
  return Buffer.concat(texts.flatMap((text) => command(text, [])));
}

/** Needs no Sync. */
export function script(text: string): Buffer {
  return message('Q', `${text}\0`);
}

export interface RowDescription {
  readonly fields: readonly { name: string; dataTypeID: number }[];
}

export interface DataRow {
  readonly fields: readonly (string | null)[];
}

/** Collects the rows of one round trip, from messages that pg or PGlite has decoded. */
export class Reply {
  readonly rows: Record<string, unknown>[] = [];
  #columns: { name: string; parse: (text: string) => unknown }[] = [];

  describe({ fields }: RowDescription): void {
    this.#columns = fields.map(({ name, dataTypeID }) => ({ name, parse: parserOf(dataTypeID) }));
  }

  addRow({ fields }: DataRow): void {
    const row: Record<string, unknown> = {};
    this.#columns.forEach(({ name, parse }, index) => {
      const text = fields[index] ?? null;
      row[name] = text === null ? null : parse(text);
    });
    this.rows.push(row);
  }
}

/** A connection that the caller has to itself. */
export interface Wire {
  /** False for PGlite, which does not survive the end of its one session. */
  readonly serverMayTimeOut: boolean;
  /** One round trip. `text` is for tracers. After `timeout`, the connection is given up. */
  send(bytes: Buffer, text: string, timeout: number): Promise<Reply>;
}
