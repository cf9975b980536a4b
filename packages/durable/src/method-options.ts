import { AsyncConfigurationError } from 'nestjs-async';
import { functionOf, integerFrom, invalidOption, listOf, oneOf } from 'nestjs-async/internal';
import { parseDuration, parseNumber, parsePositiveDuration } from 'nestjs-async/internal';
import { parseText, readOptions, type OptionParser } from 'nestjs-async/internal';
import { parseQueueName, withinACentury } from './durable-options.js';

export type OfArguments = (...args: readonly unknown[]) => unknown;

const MAX_PRIORITY = 1_000_000;
const MAX_LIMIT = 1_000_000_000;
const MAX_TAGS = 20;
const MAX_LABEL_LENGTH = 200;

export const isStorable = (text: string): boolean => !/[\0\p{Surrogate}]/u.test(text);

export const parsePriority: OptionParser<number> = (value, label) => {
  const priority = parseNumber(value, label);
  if (Number.isInteger(priority) && Math.abs(priority) <= MAX_PRIORITY) return priority;
  throw invalidOption(label, `a whole number from -${MAX_PRIORITY} to ${MAX_PRIORITY}`, value);
};

/** A tag, a name or the key of a schedule: text that every store can hold and index. */
export const parseLabel: OptionParser<string> = (value, label) => {
  const isNumber = typeof value === 'bigint' || Number.isFinite(value);
  const text = parseText(isNumber ? String(value) : value, label);
  if (text.length <= MAX_LABEL_LENGTH && isStorable(text)) return text;
  throw invalidOption(label, `valid text of at most ${MAX_LABEL_LENGTH} characters`, value);
};

export const parseTags: OptionParser<string[]> = (value, label) => {
  if (Array.isArray(value) && value.length > MAX_TAGS) {
    throw invalidOption(label, `at most ${MAX_TAGS} tags`, value.length);
  }
  return [...new Set(listOf(parseLabel)(value, label))];
};

/** The id of a job is kept exactly as it is given. */
export function isJobId(text: string): boolean {
  const isShort = text.length <= 2 * MAX_LABEL_LENGTH && [...text].length <= MAX_LABEL_LENGTH;
  return text !== '' && isShort && isStorable(text);
}

export const parseJobId: OptionParser<string> = (value, label) => {
  const text = typeof value === 'bigint' || Number.isFinite(value) ? String(value) : value;
  if (typeof text === 'string' && isJobId(text)) return text;
  throw invalidOption(label, `valid text of 1 to ${MAX_LABEL_LENGTH} characters`, value);
};

/** A missing field must not give every call the same key. */
export const parseKey: OptionParser<string> = (value, label) => {
  const isNumber = typeof value === 'bigint' || Number.isFinite(value);
  if (isNumber || (typeof value === 'string' && value !== '')) return String(value);
  throw invalidOption(label, `text or a number${value === '' ? ', and not empty' : ''}`, value);
};

const parseFunction = functionOf<OfArguments>();

function orFunction<Value>(parse: OptionParser<Value>): OptionParser<Value | OfArguments> {
  return (value, label) =>
    typeof value === 'function' ? parseFunction(value, label) : parse(value, label);
}

const parseSpan: OptionParser<number> = (value, label) =>
  withinACentury(parsePositiveDuration(value, label));

const parseWait: OptionParser<number> = (value, label) =>
  withinACentury(parseDuration(value, label));

const parseMax: OptionParser<number> = (value, label) =>
  Math.min(integerFrom(1)(value, label), MAX_LIMIT);

const limitParsers = { max: parseMax, key: parseFunction, name: parseLabel };

const parsers = {
  queue: parseQueueName,
  name: parseLabel,
  formerNames: listOf(parseLabel),
  delay: orFunction(parseDuration),
  dedupeKey: parseFunction,
  priority: orFunction(parsePriority),
  tags: orFunction(parseTags),
  timeout: parsePositiveDuration,
  enqueue: oneOf(['in-transaction', 'after-commit']),

  debounce(given: unknown, label: string): { key?: OfArguments; wait: number; maxWait?: number } {
    const options = readOptions(
      given,
      { key: parseFunction, wait: parseWait, maxWait: parseSpan },
      label,
    );
    const wait = parseWait(options.wait, `${label}.wait`);
    if ((options.maxWait ?? wait) >= wait) return { ...options, wait };
    throw new AsyncConfigurationError(`${label} has a maxWait below its wait. Raise maxWait.`);
  },

  orderKey(given: unknown, label: string): { key: OfArguments; name?: string } {
    if (typeof given !== 'object') return { key: parseFunction(given, label) };
    const { key, name } = readOptions(given, { key: parseFunction, name: parseLabel }, label);
    return { key: parseFunction(key, `${label}.key`), name };
  },

  concurrencyLimit(given: unknown, label: string): LimitOptions {
    const options = readOptions(given, limitParsers, label);
    return { ...options, max: parseMax(options.max, `${label}.max`) };
  },

  rateLimit(given: unknown, label: string): LimitOptions & { per: number } {
    const { max, per, ...options } = readOptions(given, { ...limitParsers, per: parseSpan }, label);
    return { ...options, max: parseMax(max, `${label}.max`), per: parseSpan(per, `${label}.per`) };
  },
};

export interface LimitOptions {
  readonly max: number;
  readonly key?: OfArguments;
  readonly name?: string;
}

export type MethodOptions = {
  readonly [Name in keyof typeof parsers]?: ReturnType<(typeof parsers)[Name]>;
};

const AGAINST_DEBOUNCE = {
  dedupeKey: 'One keeps the first call and the other the last',
  delay: "The debounce's wait is the delay",
  orderKey: 'A debounce merges calls, so they have no order. Its runs never overlap anyway',
} as const;

export function readMethodOptions(given: unknown, owner: string, decorator: string): MethodOptions {
  const options = readOptions(given, parsers, `${owner}: ${decorator}`);
  for (const [name, reason] of Object.entries(AGAINST_DEBOUNCE)) {
    if (!options.debounce || !(name in options)) continue;
    throw new AsyncConfigurationError(`${owner} has debounce and ${name}. ${reason}. Keep one.`);
  }
  return options;
}
