import { types } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import { DEFAULT_PAGE_LIMIT, invalidOption, listOf, MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import { oneOf, parseDuration, parseFlag, parsePageLimit } from 'nestjs-async/internal';
import { parseText, type OptionParser } from 'nestjs-async/internal';
import { JOB_STATES, type JobState, type PageRequest } from 'nestjs-async/internal/engine';
import type { DurableMethods } from '../durable-methods.js';
import { parseQueueName } from '../durable-options.js';
import { isJobId, isStorable, parseJobId, parseLabel, parseTags } from '../method-options.js';
import type { Selection } from './selection.js';

/** A position may hold an id of the caller's choice, in some encoding. */
const MAX_POSITION_LENGTH = 4_000;

const parsePosition: OptionParser<string> = (value, label) => {
  const text = typeof value === 'string' || typeof value === 'number' ? String(value) : '';
  if (text.trim() !== '' && text.length <= MAX_POSITION_LENGTH && isStorable(text)) return text;
  throw invalidOption(label, 'the next of an earlier page', value);
};

export const pageParsers = { limit: parsePageLimit, after: parsePosition };

export function withDefaultLimit({ limit, after }: Partial<PageRequest>): PageRequest {
  return { limit: limit ?? DEFAULT_PAGE_LIMIT, after };
}

/** A Date, an ISO date as a query string has it, or a duration before now. */
export const parseTime: OptionParser<number> = (value, label) => {
  const isDate = types.isDate(value) || /^\s*\d{4}-\d\d-\d\d/.test(String(value));
  if (!isDate) return Math.max(Date.now() - parseDuration(value, `${label}, if it is no date,`), 0);
  const time = types.isDate(value) ? value.getTime() : Date.parse(parseText(value, label));
  if (!Number.isNaN(time)) return Math.max(time, 0);
  throw invalidOption(label, 'a valid date, or a duration before now', value);
};

const parseIds: OptionParser<string[]> = (value, label) => {
  if (!Array.isArray(value) || value.length <= MAX_PAGE_LIMIT)
    return listOf(parseJobId)(value, label);
  throw invalidOption(label, `at most ${MAX_PAGE_LIMIT} ids`, value.length);
};

/** An empty list would match every job. */
export const parseWantedTags: OptionParser<string[]> = (value, label) => {
  const tags = parseTags(value, label);
  if (tags.length > 0) return tags;
  throw new AsyncConfigurationError(`${label} is an empty list. Give it at least one tag.`);
};

export const filterParsers = {
  ids: parseIds,
  queue: parseQueueName,
  name: parseLabel,
  state: listOf(oneOf(JOB_STATES)),
  tag: parseWantedTags,
  since: parseTime,
  until: parseTime,
  finishedBefore: parseTime,
  parent: parseJobId,
  error: (value: unknown, label: string): string =>
    parseLabel(typeof value === 'function' ? value.name : value, label),
};

/** An action cannot take `join`: it may have to match a job's record, which does not name its join. */
export const countParsers = { ...filterParsers, join: parseLabel };

export const listParsers = {
  ...countParsers,
  ...pageParsers,
  order: oneOf(['newest', 'oldest']),
  withArguments: parseFlag,
};

type ParsedFilter = Omit<Selection, 'states' | 'group'> & {
  state?: JobState[];
  name?: string;
  join?: string;
};

/** @param allowed the states that the operation can act on */
export function toSelection(
  { state, name, join, ...fields }: ParsedFilter,
  methods: DurableMethods,
  allowed: readonly JobState[] = JOB_STATES,
): Selection {
  if (join !== undefined && (fields.parent === undefined || fields.ids)) {
    throw new AsyncConfigurationError(
      "A filter with 'join' needs 'parent', and cannot have 'ids'.",
    );
  }
  const states = allowed.filter((each) => state?.includes(each) ?? true);
  return { ...fields, states, group: join, name: name && methods.namesFor(name) };
}

/** A field that the caller's data happens to lack must not widen what is destroyed. */
export function requireNarrowing(filter: object, action: string): void {
  const fields = Object.entries(filter);
  if (fields.every(([, value]) => value === undefined)) {
    throw new AsyncConfigurationError(
      `${action} was given an empty filter, which would match every job. Give it a queue, name, ` +
        'state, tag, ids, parent, since, until, finishedBefore or error.',
    );
  }
  const [missing] = fields.find(([, value]) => value === undefined) ?? [];
  if (missing) throw invalidOption(`${action}: ${missing}`, 'a value, or left out', undefined);
}

/** `undefined` for what no job can have as its id. */
export function toJobId(given: unknown): string | undefined {
  if (typeof given === 'object' && given !== null) {
    if (!('id' in given)) throw invalidOption("A job's id", 'text', given);
    throw new AsyncConfigurationError(
      "A job's id must be text, but it is an object. Pass its .id.",
    );
  }
  const isText =
    typeof given === 'string' || typeof given === 'number' || typeof given === 'bigint';
  const id = isText ? String(given) : '';
  return isJobId(id) ? id : undefined;
}
