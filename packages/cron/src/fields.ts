/** The numbers and names that one field of an expression takes. */
export interface Field {
  readonly name: string;
  readonly min: number;
  readonly max: number;
  /** The names of the values from `min` on. */
  readonly names?: readonly string[];
}

/** A date, with what the two day fields can ask about it. */
export interface CalendarDay {
  readonly day: number;
  readonly lastDay: number;
  /** Sunday is 0. */
  readonly weekday: number;
}

export type DayTest = (date: CalendarDay) => boolean;

export const SECONDS: Field = { name: 'second', min: 0, max: 59 };
export const MINUTES: Field = { name: 'minute', min: 0, max: 59 };
export const HOURS: Field = { name: 'hour', min: 0, max: 23 };
export const MONTHS: Field = {
  name: 'month',
  min: 1,
  max: 12,
  names: ['JAN', 'FEB', 'MAR', 'APR', 'MAY', 'JUN', 'JUL', 'AUG', 'SEP', 'OCT', 'NOV', 'DEC'],
};
const DAYS: Field = { name: 'day of the month', min: 1, max: 31 };
const WEEKDAYS: Field = {
  name: 'day of the week',
  min: 0,
  max: 7,
  names: ['SUN', 'MON', 'TUE', 'WED', 'THU', 'FRI', 'SAT'],
};

const anyDay: DayTest = () => true;

/** The values of a list such as `1,10-20/5`, in ascending order. */
export function parseValues(text: string, field: Field): number[] {
  const values = new Set(text.split(',').flatMap((item) => parseRange(item, field)));
  return [...values].sort((left, right) => left - right);
}

export function parseDays(text: string): DayTest {
  return anyOf(text, (item) => {
    if (item === 'LW') return (date) => isNearestWeekday(date, date.lastDay);
    if (item.endsWith('W')) {
      const target = parseValue(item.slice(0, -1), DAYS);
      return (date) => isNearestWeekday(date, target);
    }
    if (/^L(-\d+)?$/.test(item)) {
      const before = Number(item.slice('L-'.length));
      if (item !== 'L' && (before < 1 || before > 30)) throw new Error('L-n takes 1 to 30');
      return ({ day, lastDay }) => day === lastDay - before;
    }
    const days = parseRange(item, DAYS);
    return ({ day }) => days.includes(day);
  });
}

export function parseWeekdays(text: string, isCrontab: boolean): DayTest {
  return anyOf(text, (item) => {
    const [, range = '', nth, last] = /^(.*?)(?:#([1-5])|(L))?$/.exec(item)!;
    const weekdays = parseRange(withBothEnds(range, isCrontab), WEEKDAYS).map((day) => day % 7);
    return ({ day, lastDay, weekday }) =>
      weekdays.includes(weekday) &&
      (!nth || Math.ceil(day / 7) === Number(nth)) &&
      (!last || day + 7 > lastDay);
  });
}

/** Spring's week runs from Monday, 1, to Sunday, 7. A crontab's starts on Sunday, 0. */
function withBothEnds(range: string, isCrontab: boolean): string {
  return range
    .replace(/^7-/, '0-')
    .replace(/^(?!SUN)(\w+)-SUN\b/, '$1-7')
    .replace(/^\*?\//, isCrontab ? '0/' : '1/')
    .replace(/^(0|SUN)\//, '0-6/')
    .replace(/^([1-6]|[A-Z]+)\//, isCrontab ? '$1-6/' : '$1-7/');
}

function anyOf(text: string, parseItem: (item: string) => DayTest): DayTest {
  if (text === '*' || text === '?') return anyDay;
  const tests = text.replaceAll('?', '*').split(',').map(parseItem);
  return tests.length === 1 ? tests[0]! : (date) => tests.some((test) => test(date));
}

/** A Saturday moves to Friday and a Sunday to Monday, unless that would leave the month. */
function isNearestWeekday({ day, lastDay, weekday }: CalendarDay, target: number): boolean {
  if (target > lastDay || weekday === 0 || weekday === 6) return false;
  if (weekday === 5 && (target === day + 1 || (target === day + 2 && target === lastDay))) {
    return true;
  }
  if (weekday === 1 && (target === day - 1 || (target === day - 2 && target === 1))) return true;
  return target === day;
}

function parseRange(item: string, field: Field): number[] {
  const match = /^(?:\*|(\w+)(?:-(\w+))?|(?=\/))(?:\/(\d+))?$/.exec(item);
  if (!match) throw new Error(`'${item}' is not a valid ${field.name}`);
  const [, first, last, stepText] = match;
  const from = first ? parseValue(first, field) : field.min;
  const to = last ? parseValue(last, field) : first && !stepText ? from : field.max;
  if (from > to) throw new Error(`the range '${item}' runs backwards`);
  const step = Number(stepText ?? 1);
  const size = field.max - field.min + 1;
  if (step < 1 || step > size) throw new Error(`a step of the ${field.name} takes 1 to ${size}`);
  const values: number[] = [];
  for (let value = from; value <= to; value += step) values.push(value);
  return values;
}

function parseValue(text: string, { name, min, max, names = [] }: Field): number {
  const value = /^\d+$/.test(text) ? Number(text) : min + names.indexOf(text);
  if (value >= min && value <= max) return value;
  throw new Error(`'${text}' is not a valid ${name}, which takes ${min} to ${max}`);
}
