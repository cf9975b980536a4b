/** Days as a pattern in croner's dialect, for their midnights. Its two day fields are ANDed. */
export interface Alternative {
  readonly pattern: string;
  /** From `L-n`: of the days that match, only those this far from the month's end count. */
  readonly daysBeforeLast?: readonly number[];
}

export interface Normalised {
  readonly second: string;
  readonly minute: string;
  readonly hour: string;
  /** A day matches if any one of them does. */
  readonly days: Alternative[];
}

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

/**
 * Rewrites Spring's and crontab's syntax for croner, which checks and reads the fields.
 */
export function normalise(expression: string): Normalised {
  const fields = fieldsOf(expression);
  const isCrontab = fields.length === 5;
  const [second, minute, hour, day, month, weekday] = (
    isCrontab ? ['0', ...fields] : fields
  ) as Fields;
  if ([second, minute, hour, month].join().includes('?')) {
    throw new Error("'?' belongs in the two day fields only");
  }
  if (/\+|#L/.test(weekday)) throw new Error(`'${weekday}' is not a day of the week`);

  const weekdays = weekday
    .split(',')
    .map((item) => normaliseWeekday(item, isCrontab))
    .join();
  const on = (days: string, daysOfWeek: string): Alternative[] =>
    splitDays(days).map(({ days, daysBeforeLast }) => ({
      pattern: `0 0 0 ${days} ${month} ${daysOfWeek}`,
      daysBeforeLast,
    }));
  // In a crontab, a day field that starts with a star does not count as a restriction.
  const isEitherDay = isCrontab && [day, weekday].every((field) => !/^[*?]/.test(field));
  const days = isEitherDay ? [...on(day, '*'), ...on('*', weekdays)] : on(day, weekdays);
  return { second, minute, hour, days };
}

function fieldsOf(expression: string): string[] {
  if (expression.length > LENGTH_LIMIT) {
    throw new Error(`it is longer than ${LENGTH_LIMIT} characters`);
  }
  const text = expression
    .trim()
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

/** Spring's week runs from Monday, 1, to Sunday, 7. Croner's and crontab's starts on Sunday, 0. */
function normaliseWeekday(item: string, isCrontab: boolean): string {
  const fromSunday = item.replace(/^7-/, '0-');
  // Spring reads Sunday to Sunday as a whole week, and a crontab as one day.
  if (isCrontab) return /^(7-7|(0|7|SUN)-SUN)(\/\d+)?$/.test(item) ? '0' : fromSunday;
  return fromSunday
    .replace(/^[*?]?\//, '1/')
    .replace(/^([1-6]|MON|TUE|WED|THU|FRI|SAT)\//, '$1-7/');
}

/** Croner has no `L-n`. It gets the range that those days can be in, in months of any length. */
function splitDays(field: string): { days: string; daysBeforeLast?: number[] }[] {
  const items = field.split(',');
  const isFromLast = (item: string): boolean => /^L-\d+$/.test(item);
  const daysBeforeLast = items.filter(isFromLast).map((item) => Number(item.slice('L-'.length)));
  if (daysBeforeLast.length === 0) return [{ days: field }];

  const [nearest, farthest] = [Math.min(...daysBeforeLast), Math.max(...daysBeforeLast)];
  if (nearest < 1 || farthest > 30) throw new Error('L-n takes 1 to 30');
  const fromLast = { days: `${Math.max(28 - farthest, 1)}-${31 - nearest}`, daysBeforeLast };
  const plain = items.filter((item) => !isFromLast(item));
  return plain.length > 0 ? [{ days: plain.join() }, fromLast] : [fromLast];
}
