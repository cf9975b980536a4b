import { invalidOption, parseText, type OptionParser } from 'nestjs-async/internal';
import { DAY, firstWhere, SECOND } from './time.js';

/** A format is slow to make and large, so the schedules of one zone share it. */
const formats = new Map<string, { format: Intl.DateTimeFormat; name: string }>();

const dayOf = (wallTime: number): number => Math.floor(wallTime / DAY);

/**
 * Converts between instants and wall times. A wall time is what a local clock shows, as the
 * milliseconds at which a UTC clock shows the same. No zone changes its offset twice in two days.
 */
export class TimeZone {
  readonly name: string;
  readonly #format: Intl.DateTimeFormat;

  /** @param name `undefined` for the zone of the process */
  constructor(name?: string) {
    // Node follows an assignment to TZ, so the zone of the process is cached under its value.
    const key = name?.toLowerCase() ?? `TZ=${process.env.TZ}`;
    if (!formats.has(key)) {
      const format = new Intl.DateTimeFormat('en-US', {
        timeZone: name,
        timeZoneName: 'longOffset',
      });
      formats.set(key, { format, name: format.resolvedOptions().timeZone });
    }
    const cached = formats.get(key)!;
    this.#format = cached.format;
    this.name = name ?? cached.name;
  }

  offsetAt(instant: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] =
      /GMT([+-])(\d+):(\d+)(?::(\d+))?/.exec(this.#format.format(instant)) ?? [];
    const total = Number(hours) * 3_600 + Number(minutes) * 60 + Number(seconds);
    return (sign === '-' ? -total : total) * SECOND;
  }

  /** The instant in `(from, to]` at which the offset changes. They are at most two days apart. */
  changeBetween(from: number, to: number): number | undefined {
    const offset = this.offsetAt(from);
    const hasChanged = (instant: number): boolean => this.offsetAt(instant) !== offset;
    return hasChanged(to) ? firstWhere(from, to, hasChanged) : undefined;
  }

  /**
   * The one instant that stands for a wall time. A repeated time is its first pass. A skipped one
   * is the jump, or the second before it if the jump lands on the next day. A skipped day has none.
   */
  instantOf(wallTime: number): number | undefined {
    for (const offset of [this.offsetAt(wallTime - DAY), this.offsetAt(wallTime + DAY)]) {
      if (this.offsetAt(wallTime - offset) === offset) return wallTime - offset;
    }
    const jump = this.changeBetween(wallTime - DAY, wallTime + DAY)!;
    return [jump, jump - SECOND].find(
      (instant) => dayOf(instant + this.offsetAt(instant)) === dayOf(wallTime),
    );
  }
}

export const parseZone: OptionParser<TimeZone> = (value, label) => {
  try {
    return new TimeZone(parseText(value, label));
  } catch {
    throw invalidOption(label, "a time zone such as 'Asia/Seoul' or 'UTC'", value);
  }
};
