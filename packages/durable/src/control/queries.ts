import { types } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import {
  DEFAULT_PAGE_LIMIT,
  invalidOption,
  listOf,
  oneOf,
  parseDuration,
} from 'nestjs-async/internal';
import { parsePageLimit, parseText, type OptionParser } from 'nestjs-async/internal';
import { parseQueueName } from '../durable-options.js';
import { JOB_STATES, type JobState, type StoredJobFilter } from 'nestjs-async/internal/engine';
import type { PageRequest } from 'nestjs-async/internal/engine';
import { parseLabel } from '../method-options.js';

export const pageParsers = { limit: parsePageLimit, after: parseLabel };

export function withDefaultLimit({ limit, after }: Partial<PageRequest>): PageRequest {
  return { limit: limit ?? DEFAULT_PAGE_LIMIT, after };
}

/** A Date, an ISO date as a query string has it, or a duration before now. */
const parseTime: OptionParser<number> = (value, label) => {
  const isDate = types.isDate(value) || /^\s*\d{4}-\d\d-\d\d/.test(String(value));
  if (!isDate) return Math.max(Date.now() - parseDuration(value, `${label}, if it is no date,`), 0);
  const time = types.isDate(value) ? value.getTime() : Date.parse(parseText(value, label));
  if (!Number.isNaN(time)) return Math.max(time, 0);
  throw invalidOption(label, 'a valid date, or a duration before now', value);
};

export const filterParsers = {
  queue: parseQueueName,
  name: parseLabel,
  state: listOf(oneOf(JOB_STATES)),
  tag: parseLabel,
  since: parseTime,
  until: parseTime,
  error: (value: unknown, label: string): string =>
    parseLabel(typeof value === 'function' ? value.name : value, label),
};

/** @param allowed the states that the operation can act on */
export function toStoredFilter(
  { state, ...fields }: Omit<StoredJobFilter, 'states'> & { state?: JobState[] },
  allowed: readonly JobState[] = JOB_STATES,
): StoredJobFilter {
  return { ...fields, states: allowed.filter((each) => state?.includes(each) ?? true) };
}

/** A field that the caller's data happens to lack must not widen what is destroyed. */
export function requireNarrowing(filter: object, action: string): void {
  const fields = Object.entries(filter);
  if (fields.every(([, value]) => value === undefined)) {
    throw new AsyncConfigurationError(
      `${action} was given an empty filter, which would match every job. Give it a queue, name, ` +
        'state, tag, since, until or error.',
    );
  }
  const [missing] = fields.find(([, value]) => value === undefined) ?? [];
  if (missing) throw invalidOption(`${action}: ${missing}`, 'a value, or left out', undefined);
}

/** Text that is no UUID names no job. */
export function toJobId(given: unknown): string | undefined {
  if (typeof given === 'object' && given !== null) throw invalidOption("A job's id", 'text', given);
  const id = String(given).trim().toLowerCase();
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/.test(id) ? id : undefined;
}
