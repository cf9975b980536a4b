import { AsyncConfigurationError } from './configuration-error.js';
import { invalidOption, type OptionParser } from './parsers.js';

export type ParsedOptions<Parsers> = {
  [Name in keyof Parsers]?: Parsers[Name] extends OptionParser<infer Value> ? Value : never;
};

function entriesOf(value: unknown, label: string): [string, unknown][] {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw invalidOption(label, 'an object', value);
  }
  return Object.entries(value);
}

/** Parses each option that is given, and refuses those that `parsers` does not know. */
export function readOptions<Parsers extends Record<string, OptionParser<unknown>>>(
  given: unknown,
  parsers: Parsers,
  label: string,
): ParsedOptions<Parsers> {
  const parsed: Record<string, unknown> = {};
  for (const [name, value] of entriesOf(given, label)) {
    const parse = Object.hasOwn(parsers, name) ? parsers[name] : undefined;
    if (!parse) {
      const known = Object.keys(parsers).join(', ');
      throw new AsyncConfigurationError(`${label} has no option '${name}'. Use one of: ${known}.`);
    }
    if (value !== undefined) parsed[name] = parse(value, `${label}.${name}`);
  }
  return parsed as ParsedOptions<Parsers>;
}

/** An object whose keys the user chooses, such as executors by name. */
export function mapOf<Value>(parseValue: OptionParser<Value>): OptionParser<Map<string, Value>> {
  return (given, label) =>
    new Map(
      entriesOf(given, label).map(([name, value]) => [name, parseValue(value, `${label}.${name}`)]),
    );
}
