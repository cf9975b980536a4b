import { inspect } from 'node:util';
import { Cron, CronPattern as CronerFields } from 'croner';
import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, type OptionParser } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import { normalise, type Alternative } from './normalise.js';
import { DAY, HORIZON, HOUR, MINUTE, SECOND } from './time.js';

// Croner sees wall times only. What a clock change does to them is decided in CronSchedule.
const CRONER_OPTIONS = { utcOffset: 0, domAndDow: true, sloppyRanges: true };

// Each pattern that croner parses gets a table of 10,000 years, 80 kB. Many schedules share their
// days, or one field of their time, so those are parsed apart and the latest are remembered.

const CACHE_SIZE = 200;

function cached<Value>(create: (text: string) => Value): (text: string) => Value {
  const cache = new Map<string, Value>();
  return (text) => {
    const value = cache.get(text) ?? create(text);
    if (cache.set(text, value).size > CACHE_SIZE) cache.delete(cache.keys().next().value!);
    return value;
  };
}

function readField(pattern: string, field: 'second' | 'minute' | 'hour'): readonly number[] {
  const flags = new CronerFields(pattern, undefined, CRONER_OPTIONS)[field];
  return flags.flatMap((isSet, value) => (isSet ? [value] : []));
}

const secondsOf = cached((text) => readField(`${text} * * * * *`, 'second'));
const minutesOf = cached((text) => readField(`* ${text} * * * *`, 'minute'));
const hoursOf = cached((text) => readField(`* * ${text} * * *`, 'hour'));
const cronOf = cached((pattern) => new Cron(pattern, CRONER_OPTIONS));

/** The wall times that an expression matches. It knows no zone. `'-'` matches none. */
export class CronPattern {
  readonly isDisabled: boolean;
  readonly #seconds: readonly number[] = [];
  readonly #minutes: readonly number[] = [];
  readonly #hours: readonly number[] = [];
  readonly #days: readonly Alternative[] = [];

  constructor(readonly expression: string) {
    this.isDisabled = expression === '-';
    if (this.isDisabled) return;
    const { second, minute, hour, days } = normalise(expression);
    this.#seconds = secondsOf(second);
    this.#minutes = minutesOf(minute);
    this.#hours = hoursOf(hour);
    // It takes a long search to find that a date never comes, so that is done only once.
    this.#days = days.filter((alternative) => firstDayFrom(alternative, 0) !== Infinity);
  }

  get hasMatches(): boolean {
    return this.#days.length > 0;
  }

  get matchesEveryHour(): boolean {
    return this.#hours.length === 24;
  }

  /** The first match that is strictly later. */
  next(wallTime: number): number | undefined {
    for (let from = Math.floor(wallTime / DAY) * DAY; ; from += DAY) {
      const day = Math.min(...this.#days.map((alternative) => firstDayFrom(alternative, from)));
      if (day === Infinity) return undefined;
      const time = this.#timeOfDayAfter(wallTime - day);
      if (time !== undefined) return day + time;
    }
  }

  #timeOfDayAfter(after: number): number | undefined {
    for (const hour of this.#hours) {
      if ((hour + 1) * HOUR <= after) continue;
      for (const minute of this.#minutes) {
        const start = hour * HOUR + minute * MINUTE;
        if (start + MINUTE <= after) continue;
        const second = this.#seconds.find((value) => start + value * SECOND > after);
        if (second !== undefined) return start + second * SECOND;
      }
    }
    return undefined;
  }
}

/** A day is given as its midnight. */
function firstDayFrom({ pattern, daysBeforeLast }: Alternative, from: number): number {
  const cron = cronOf(pattern);
  for (let after = from - SECOND; after < from + HORIZON;) {
    const day = cron.nextRun(new Date(after));
    if (!day) break;
    if (daysBeforeLast?.includes(daysLeftInMonth(day)) ?? true) return day.getTime();
    after = day.getTime();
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
