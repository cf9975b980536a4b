import { inspect } from 'node:util';
import { Cron, CronPattern as CronerFields } from 'croner';
import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, messageOf, type OptionParser } from 'nestjs-async/internal';
import { normalise } from './normalise.js';
import { DAY } from './time.js';

/** The rarest date, 29 February on a given weekday, is at most 40 years away. */
const HORIZON = 41 * 366 * DAY;

// Croner sees wall times only. What a clock change does to them is decided in CronSchedule.
const CRONER_OPTIONS = { utcOffset: 0, domAndDow: true, sloppyRanges: true };

interface Matcher {
  readonly cron: Cron;
  readonly daysBeforeLast: readonly number[] | undefined;
}

/** The wall times that an expression matches. It knows no zone. `'-'` matches none. */
export class CronPattern {
  readonly isDisabled: boolean;
  readonly matchesEveryHour: boolean;
  readonly #matchers: Matcher[];

  constructor(readonly expression: string) {
    this.isDisabled = expression === '-';
    const alternatives = this.isDisabled ? [] : normalise(expression);
    this.#matchers = alternatives
      .map(({ pattern, daysBeforeLast }) => ({
        cron: new Cron(pattern, CRONER_OPTIONS),
        daysBeforeLast,
      }))
      // It takes a long search to find that a date never comes, so that is done only once.
      .filter((matcher) => nextMatch(matcher, 0) !== Infinity);
    this.matchesEveryHour = alternatives.every(({ pattern }) =>
      new CronerFields(pattern, undefined, CRONER_OPTIONS).hour.every(Boolean),
    );
  }

  /** The first match that is strictly later. */
  next(wallTime: number): number | undefined {
    const first = Math.min(...this.#matchers.map((matcher) => nextMatch(matcher, wallTime)));
    return first === Infinity ? undefined : first;
  }
}

function nextMatch({ cron, daysBeforeLast }: Matcher, wallTime: number): number {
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
