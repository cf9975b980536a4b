import { types } from 'node:util';

/** Where an ORM takes a `timestamp` column to be. */
export interface Zone {
  /** In minutes east of UTC. */
  utcOffset(date: Date): number;
}

/** The members by which values of Day.js, Moment and Luxon are recognised. */
interface LibraryDate {
  toDate?(): Date;
  year?(): number;
  month?(): number;
  date?(): number;
  toJSDate?(): Date;
  toISODate?(): string;
}

const DAY_MILLIS = 86_400_000;

const pad = (part: number, length = 2): string => String(part).padStart(length, '0');

/** PostgreSQL has no year 0 and no negative years. */
function withEra(year: number, month: number, day: number, time = ''): string {
  const text = `${pad(year > 0 ? year : 1 - year, 4)}-${pad(month + 1)}-${pad(day)}${time}`;
  return year > 0 ? text : `${text} BC`;
}

function utcText(date: Date, time?: string): string {
  return withEra(date.getUTCFullYear(), date.getUTCMonth(), date.getUTCDate(), time);
}

export function instantOf(value: object): Date | undefined {
  if (types.isDate(value)) return value;
  const date = value as LibraryDate;
  return date.toJSDate?.() ?? (typeof date.year === 'function' ? date.toDate?.() : undefined);
}

/** The day that a value of a date library shows, in whatever zone it has. */
export function dayOf(value: object): string | undefined {
  const date = value as LibraryDate;
  if (date.toISODate) return date.toISODate();
  return date.date && withEra(date.year!(), date.month!(), date.date());
}

/**
 * @param zone `undefined` for a `timestamptz` column
 * @param original the text that the Date was read from, which has the microseconds
 */
export function timestampText(date: Date, zone: Zone | undefined, original = ''): string {
  const wallClock = new Date(+date + Math.round((zone?.utcOffset(date) ?? 0) * 60_000));
  const micros = /\.\d{3}(\d+)/.exec(original)?.[1] ?? '';
  return utcText(
    wallClock,
    ` ${wallClock.toISOString().slice(-13, -1)}${micros}${zone ? '' : 'Z'}`,
  );
}

/**
 * Tells which day a Date stands for in one `date` column. `new Date(2026, 2, 1)` is midnight here,
 * and `new Date('2026-03-01')` is midnight in UTC, which in New York is 19:00 on the day before.
 * Both mean 1 March. Any other Date means its local day.
 */
export class DayGuess {
  #hasTimesOfDay = false;
  /** A midnight in UTC that is on another day here. */
  #utcMidnight: Date | undefined;

  constructor(private readonly column: string) {}

  /** @param isInstant whether it is known to be a moment in time, as a `timestamptz` is */
  of(date: Date, isInstant: boolean): string {
    const localDay = withEra(date.getFullYear(), date.getMonth(), date.getDate());
    if (isInstant || +new Date(date).setHours(0, 0, 0, 0) === +date) return localDay;
    const day = +date % DAY_MILLIS === 0 ? utcText(date) : undefined;
    if (!day) this.#hasTimesOfDay = true;
    else if (day !== localDay) this.#utcMidnight = date;
    if (!this.#hasTimesOfDay || !this.#utcMidnight) return day ?? localDay;
    throw new RangeError(
      `bulkWriter cannot tell which day ${this.#utcMidnight.toISOString()} means in the column ` +
        `'${this.column}': it is midnight in UTC and another day here, and the column also gets ` +
        "Dates with a time of day. Give it text such as '2026-03-01'.",
    );
  }
}
