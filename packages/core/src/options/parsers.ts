import { inspect } from 'node:util';
import ms from 'ms';
import { AsyncConfigurationError } from './configuration-error.js';

/** Milliseconds, or text such as `'500ms'`, `'30 s'` or `'30d'`. */
export type Duration = number | string;

/** A number, or the same number as text from the environment. */
export type Numeric = number | string;

/** Checks and converts one option. `label` names the option in an error. */
export type OptionParser<Value> = (value: unknown, label: string) => Value;

export function invalidOption(label: string, expected: string, value: unknown): Error {
  // Objects are not opened and URLs are cut short: they may hold connection secrets.
  const shown = typeof value === 'string' ? value.replace(/(?<=:\/\/).+/s, '…') : value;
  const given = inspect(shown, { depth: -1, maxStringLength: 80 });
  return new AsyncConfigurationError(`${label} must be ${expected}, but it is ${given}.`);
}

function toNumber(value: unknown): number {
  if (typeof value === 'number') return value;
  return typeof value === 'string' && value.trim() !== '' ? Number(value) : NaN;
}

export const parseDuration: OptionParser<number> = (value, label) => {
  let millis = toNumber(value);
  if (Number.isNaN(millis) && typeof value === 'string' && value.trim() !== '') {
    millis = ms(value.trim() as ms.StringValue);
  }
  if (millis >= 0) return millis;
  throw invalidOption(label, "milliseconds or a duration such as '500ms', '30s' or '2h'", value);
};

export const parsePositiveDuration: OptionParser<number> = (value, label) => {
  const millis = parseDuration(value, label);
  if (millis > 0) return millis;
  throw invalidOption(label, 'a duration above zero', value);
};

export const parseNumber: OptionParser<number> = (value, label) => {
  const number = toNumber(value);
  if (!Number.isNaN(number)) return number;
  throw invalidOption(label, 'a number', value);
};

export function numberFrom(minimum: number): OptionParser<number> {
  return (value, label) => {
    const number = toNumber(value);
    if (Number.isFinite(number) && number >= minimum) return number;
    throw invalidOption(label, `a number of at least ${minimum}`, value);
  };
}

export function integerFrom(minimum: number, { orInfinity = false } = {}): OptionParser<number> {
  const expected = `a whole number of at least ${minimum}${orInfinity ? ', or Infinity' : ''}`;
  return (value, label) => {
    const number = toNumber(value);
    const isWhole = Number.isSafeInteger(number) || (orInfinity && number === Infinity);
    if (isWhole && number >= minimum) return number;
    throw invalidOption(label, expected, value);
  };
}

export const parseFlag: OptionParser<boolean> = (value, label) => {
  const word = typeof value === 'string' ? value.trim().toLowerCase() : value;
  if (word === true || word === 'true') return true;
  if (word === false || word === 'false') return false;
  throw invalidOption(label, 'true or false', value);
};

export const parseText: OptionParser<string> = (value, label) => {
  if (typeof value === 'string' && value.trim() !== '') return value.trim();
  throw invalidOption(label, 'text that is not empty', value);
};

/** Accepts any spelling of a choice: `CALLER_RUNS` and `callerRuns` are `'caller-runs'`. */
export function oneOf<const Choice extends string>(
  choices: readonly Choice[],
): OptionParser<Choice> {
  const letters = (text: string): string => text.toLowerCase().replace(/[\s_-]/g, '');
  return (value, label) => {
    const given = typeof value === 'string' ? letters(value) : undefined;
    const choice = choices.find((candidate) => letters(candidate) === given);
    if (choice !== undefined) return choice;
    throw invalidOption(label, `one of ${quoted(choices)}`, value);
  };
}

export function functionOf<Signature>(): OptionParser<Signature> {
  return (value, label) => {
    if (typeof value === 'function') return value as Signature;
    throw invalidOption(label, 'a function', value);
  };
}

/** A single item counts as a list of one. */
export function listOf<Item>(parseItem: OptionParser<Item>): OptionParser<Item[]> {
  return (value, label) =>
    Array.isArray(value)
      ? value.map((item, index) => parseItem(item, `${label}[${index}]`))
      : [parseItem(value, label)];
}

export function quoted(names: Iterable<string>): string {
  return Array.from(names, (name) => `'${name}'`).join(', ');
}
