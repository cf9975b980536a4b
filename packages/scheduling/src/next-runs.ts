import type { Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, readOptions, type OptionParser } from 'nestjs-async/internal';
import { parseCron, CronSchedule, parseZone, TimeZone } from 'nestjs-async/internal/cron';

export interface NextRunsOptions {
  /** Default: the zone of the process. */
  zone?: string;
  /** Every result is later than this. Default: now. */
  from?: Date | string | number;
  /** Default 1, at most 100,000. */
  count?: Numeric;
}

const COUNT_LIMIT = 100_000;

const parseInstant: OptionParser<number> = (value, label) => {
  const instant = value === null ? NaN : new Date(value as Date).getTime();
  if (Number.isNaN(instant)) throw invalidOption(label, 'a date', value);
  return instant;
};

const parseCount: OptionParser<number> = (value, label) => {
  const count = integerFrom(0)(value, label);
  if (count > COUNT_LIMIT) throw invalidOption(label, `at most ${COUNT_LIMIT}`, value);
  return count;
};

/**
 * The instants at which a job with this expression would run. There are none for a date that never
 * comes.
 *
 * @throws AsyncConfigurationError if the expression or an option is invalid
 */
export function nextRuns(expression: string, options: NextRunsOptions = {}): Date[] {
  const parsers = { zone: parseZone, from: parseInstant, count: parseCount };
  const given = readOptions(options, parsers, 'nextRuns');
  const { zone = new TimeZone(), from = Date.now(), count = 1 } = given;
  const schedule = new CronSchedule(parseCron(expression, 'The cron expression'), zone);
  const runs: Date[] = [];
  let tick: number | undefined = from;
  while (runs.length < count && (tick = schedule.next(tick)) !== undefined) {
    runs.push(new Date(tick));
  }
  return runs;
}
