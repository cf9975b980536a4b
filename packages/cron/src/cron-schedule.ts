import { AsyncConfigurationError } from 'nestjs-async';
import { parseCron, type CronPattern } from './cron-pattern.js';
import { parseZone, TimeZone } from './time-zone.js';
import { DAY, HORIZON, firstWhere } from './time.js';

/** The instants of a pattern in a zone. */
export class CronSchedule {
  constructor(
    readonly pattern: CronPattern,
    readonly zone: TimeZone,
  ) {}

  /** The first tick that is strictly later. */
  next(after: number): number | undefined {
    return this.pattern.matchesEveryHour ? this.#nextInRealTime(after) : this.#nextFixedTime(after);
  }

  /** The last tick in `(after, until]`. It bisects, so the number of ticks in between is no cost. */
  latest(until: number, after = until - HORIZON): number | undefined {
    const hasNoMore = (from: number): boolean => (this.next(from) ?? Infinity) > until;
    return hasNoMore(after) ? undefined : firstWhere(after, until, hasNoMore);
  }

  /** Each wall time runs once, whether the clock shows it twice or not at all. */
  #nextFixedTime(after: number): number | undefined {
    let wallTime: number | undefined = after + this.zone.offsetAt(after);
    while ((wallTime = this.pattern.next(wallTime)) !== undefined) {
      const instant = this.zone.instantOf(wallTime);
      if (instant !== undefined && instant > after) return instant;
    }
    return undefined;
  }

  /** It runs whenever the clock shows a match, so each stretch of one offset is searched apart. */
  #nextInRealTime(after: number): number | undefined {
    for (let from = after + 1; ;) {
      const offset = this.zone.offsetAt(from);
      const wallTime = this.pattern.next(from - 1 + offset);
      if (wallTime === undefined) return undefined;
      const instant = wallTime - offset;
      const reach = Math.min(instant, from + 2 * DAY);
      const change = this.zone.changeBetween(from, reach);
      if (change === undefined && reach === instant) return instant;
      from = change ?? Math.max(reach, instant - 2 * DAY);
    }
  }
}

/**
 * @param zone `undefined` for the zone of the process
 * @param label names the options in an error, which adds `.cron` or `.zone`
 * @throws AsyncConfigurationError if either is invalid, or if the schedule has no tick
 */
export function parseSchedule(expression: unknown, zone: unknown, label: string): CronSchedule {
  const pattern = parseCron(expression, `${label}.cron`);
  const timeZone = zone === undefined ? new TimeZone() : parseZone(zone, `${label}.zone`);
  if (pattern.hasMatches) return new CronSchedule(pattern, timeZone);
  throw new AsyncConfigurationError(
    `${label}.cron is '${pattern.expression}', whose date never comes.`,
  );
}
