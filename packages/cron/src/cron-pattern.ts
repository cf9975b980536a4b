import { inspect } from 'node:util';
import { Cron, CronPattern as CronerFields } from 'croner';
import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, messageOf, type OptionParser } from 'nestjs-async/internal';
import { normalise, type Alternative } from './normalise.js';
import { DAY, HORIZON } from './time.js';

// Croner sees wall times only. What a clock change does to them is decided in CronSchedule.
const CRONER_OPTIONS = { utcOffset: 0, domAndDow: true, sloppyRanges: true };

/** A croner object has a table of 10,000 years, 80 kB, so only the latest few are kept. */
const CACHE_SIZE = 100;
const cache = new Map<string, Cron>();

function cronFor(pattern: string): Cron {
  const cron = cache.get(pattern) ?? new Cron(pattern, CRONER_OPTIONS);
  if (cache.set(pattern, cron).size > CACHE_SIZE) cache.delete(cache.keys().next().value!);
  return cron;
}

/** The wall times that an expression matches. It knows no zone. `'-'` matches none. */
export class CronPattern {
  readonly isDisabled: boolean;
  readonly matchesEveryHour: boolean;
  readonly #alternatives: Alternative[];

  constructor(readonly expression: string) {
    this.isDisabled = expression === '-';
    const all = this.isDisabled ? [] : normalise(expression);
    // It takes a long search to find that a date never comes, so that is done only once.
    this.#alternatives = all.filter((alternative) => nextMatch(alternative, 0) !== Infinity);
    this.matchesEveryHour = all.every(hasEveryHour);
  }

  get hasMatches(): boolean {
    return this.#alternatives.length > 0;
  }

  /** The first match that is strictly later. */
  next(wallTime: number): number | undefined {
    const first = Math.min(...this.#alternatives.map((each) => nextMatch(each, wallTime)));
    return first === Infinity ? undefined : first;
  }
}

function hasEveryHour({ pattern }: Alternative): boolean {
  const hour = pattern.split(' ')[2]!;
  // The two usual cases need no second parse.
  if (/^(\*|\d+)$/.test(hour)) return hour === '*';
  return new CronerFields(pattern, undefined, CRONER_OPTIONS).hour.every(Boolean);
}

function nextMatch({ pattern, daysBeforeLast }: Alternative, wallTime: number): number {
  const cron = cronFor(pattern);
  for (let after = wallTime; after < wallTime + HORIZON;) {
    const match = cron.nextRun(new Date(after))?.getTime();
    if (match === undefined) break;
    if (daysBeforeLast?.includes(daysLeftInMonth(new Date(match))) ?? true) return match;
    after = (Math.floor(match / DAY) + 1) * DAY - 1;
  }
  return Infinity;
}

function daysLeftInMonth(date: Date): number {
  const lastDay = new Date(Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1, 0));
  return lastDay.getUTCDate() - date.getUTCDate();
}

/** Checks the syntax only. It accepts `'-'`, and a date that never comes. */
export const parseCron: OptionParser<CronPattern> = (value, label) => {
  if (typeof value !== 'string') {
    throw invalidOption(label, "a cron expression such as '0 0 3 * * *'", value);
  }
  try {
    return new CronPattern(value.trim());
  } catch (error) {
    const given = inspect(value, { maxStringLength: 80 });
    const reason = messageOf(error).replace(/^CronPattern: |\.$/g, '');
    throw new AsyncConfigurationError(`${label} is ${given}, which is not valid: ${reason}.`);
  }
};
