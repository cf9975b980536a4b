import { inspect } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, messageOf, type OptionParser } from 'nestjs-async/internal';
import { HOURS, MINUTES, MONTHS, parseDays, parseValues, parseWeekdays } from './fields.js';
import { SECONDS, type DayTest } from './fields.js';
import { DAY, HORIZON, HOUR, MINUTE, SECOND } from './time.js';

type Fields = [string, string, string, string, string, string];

const LENGTH_LIMIT = 1_000;

const MACROS = new Map([
  ['@YEARLY', '0 0 0 1 1 *'],
  ['@ANNUALLY', '0 0 0 1 1 *'],
  ['@MONTHLY', '0 0 0 1 * *'],
  ['@WEEKLY', '0 0 0 * * 0'],
  ['@DAILY', '0 0 0 * * *'],
  ['@MIDNIGHT', '0 0 0 * * *'],
  ['@HOURLY', '0 0 * * * *'],
]);

/** The wall times that an expression matches. It knows no zone. `'-'` matches none. */
export class CronPattern {
  readonly isDisabled: boolean;
  readonly #seconds: readonly number[] = [];
  readonly #minutes: readonly number[] = [];
  readonly #hours: readonly number[] = [];
  readonly #months: readonly number[] = [];
  readonly #isDay: DayTest = () => false;

  constructor(readonly expression: string) {
    this.isDisabled = expression === '-';
    if (this.isDisabled) return;
    const fields = fieldsOf(expression);
    const isCrontab = fields.length === 5;
    const [second, minute, hour, day, month, weekday] = (
      isCrontab ? ['0', ...fields] : fields
    ) as Fields;
    if ([second, minute, hour, month].join().includes('?')) {
      throw new Error("'?' belongs in the two day fields only");
    }
    this.#seconds = parseValues(second, SECONDS);
    this.#minutes = parseValues(minute, MINUTES);
    this.#hours = parseValues(hour, HOURS);
    this.#months = parseValues(month, MONTHS);
    const [isDay, isWeekday] = [parseDays(day), parseWeekdays(weekday, isCrontab)];
    // In a crontab either day field is enough, unless one of them starts with a star.
    const isEither = isCrontab && [day, weekday].every((field) => !/^[*?]/.test(field));
    this.#isDay = isEither
      ? (date) => isDay(date) || isWeekday(date)
      : (date) => isDay(date) && isWeekday(date);
  }

  get matchesEveryHour(): boolean {
    return this.#hours.length === 24;
  }

  /** The first match that is strictly later. */
  next(wallTime: number): number | undefined {
    if (this.isDisabled) return undefined;
    for (let from = wallTime + 1; from < wallTime + HORIZON;) {
      const date = new Date(from);
      const midnight = Math.floor(from / DAY) * DAY;
      const nextMonth = Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1);
      if (!this.#months.includes(date.getUTCMonth() + 1)) {
        from = nextMonth;
        continue;
      }
      const day = date.getUTCDate();
      const lastDay = day + (nextMonth - midnight) / DAY - 1;
      const isDay = this.#isDay({ day, lastDay, weekday: date.getUTCDay() });
      const time = isDay ? this.#timeOfDayFrom(from - midnight) : undefined;
      if (time !== undefined) return midnight + time;
      from = midnight + DAY;
    }
    return undefined;
  }

  #timeOfDayFrom(earliest: number): number | undefined {
    for (const hour of this.#hours) {
      if ((hour + 1) * HOUR <= earliest) continue;
      for (const minute of this.#minutes) {
        const start = hour * HOUR + minute * MINUTE;
        if (start + MINUTE <= earliest) continue;
        const second = this.#seconds.find((value) => start + value * SECOND >= earliest);
        if (second !== undefined) return start + second * SECOND;
      }
    }
    return undefined;
  }
}

function fieldsOf(expression: string): string[] {
  if (expression.length > LENGTH_LIMIT) {
    throw new Error(`it is longer than ${LENGTH_LIMIT} characters`);
  }
  const text = expression
    .toUpperCase()
    .replace(/\s+/g, ' ')
    .replace(/ ?, ?/g, ',')
    .replaceAll(' - ', '-');
  if (text.includes('@') && !MACROS.has(text)) {
    throw new Error(`the macros are ${[...MACROS.keys()].join(', ').toLowerCase()}`);
  }
  const fields = (MACROS.get(text) ?? text).split(' ');
  if (fields.length === 5 || fields.length === 6) return fields;
  throw new Error('it needs six fields (second minute hour day month weekday), or the last five');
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
    throw new AsyncConfigurationError(
      `${label} is ${given}, which is not valid: ${messageOf(error)}.`,
    );
  }
};
