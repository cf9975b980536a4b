import { isDate } from 'node:util/types';

// A driver's parsers and serializers are the application's to change, so we use none of them.

/** An array becomes an SQL array, and any other object becomes JSON. */
export function toParameter(value: unknown): string | null {
  if (value === null || value === undefined) return null;
  if (typeof value === 'string') return value;
  if (typeof value !== 'object') return (value as number | bigint | boolean).toString();
  if (Array.isArray(value)) return `{${value.map(toElement).join(',')}}`;
  if (Buffer.isBuffer(value)) return `\\x${value.toString('hex')}`;
  // JavaScript writes the year 10000 as +010000, which PostgreSQL reads as a time zone.
  if (isDate(value)) return value.toISOString().replace(/^\+0*/, '');
  return JSON.stringify(value);
}

function toElement(value: unknown): string {
  const text = toParameter(value);
  if (text === null) return 'NULL';
  return Array.isArray(value) ? text : `"${text.replace(/["\\]/g, '\\$&')}"`;
}

type Parser = (text: string) => unknown;

const asText: Parser = (text) => text;
const asBoolean: Parser = (text) => text === 't';
const asJson: Parser = (text) => JSON.parse(text) as unknown;
const asBytes: Parser = (text) => Buffer.from(text.slice(2), 'hex');
const asDate: Parser = (text) =>
  new Date(
    text
      .replace(/^\d{5}-/, '+0$&')
      .replace(' ', 'T')
      .replace(/\+00$/, 'Z'),
  );

/** For one dimension. */
function arrayOf(parse: Parser): Parser {
  return (text) =>
    Array.from(text.matchAll(/"([^"\\]*(?:\\.[^"\\]*)*)"|[^{},]+/gs), ([bare, quoted]) => {
      if (quoted !== undefined) return parse(quoted.replace(/\\(.)/gs, '$1'));
      return bare === 'NULL' ? null : parse(bare);
    });
}

const TYPES: Record<string, [oid: number, arrayOid: number, parse: Parser]> = {
  bool: [16, 1000, asBoolean],
  bytea: [17, 1001, asBytes],
  name: [19, 1003, asText],
  int8: [20, 1016, asText],
  int2: [21, 1005, Number],
  int4: [23, 1007, Number],
  text: [25, 1009, asText],
  json: [114, 199, asJson],
  float4: [700, 1021, Number],
  float8: [701, 1022, Number],
  varchar: [1043, 1015, asText],
  timestamptz: [1184, 1185, asDate],
  numeric: [1700, 1231, asText],
  uuid: [2950, 2951, asText],
  jsonb: [3802, 3807, asJson],
};

const PARSERS = new Map(
  Object.values(TYPES).flatMap(([oid, arrayOid, parse]): [number, Parser][] => [
    [oid, parse],
    [arrayOid, arrayOf(parse)],
  ]),
);

/** A type that is not listed above stays text. */
export function parserOf(oid: number): Parser {
  return PARSERS.get(oid) ?? asText;
}
