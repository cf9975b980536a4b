export const SECOND = 1_000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** The rarest date, 29 February on a given weekday, is at most 40 years away. */
export const HORIZON = 41 * 366 * DAY;

/** The first whole number in `(from, to]` that passes. `to` must pass, as must all in between. */
export function firstWhere(from: number, to: number, passes: (time: number) => boolean): number {
  while (to - from > 1) {
    const middle = from + Math.floor((to - from) / 2);
    if (passes(middle)) to = middle;
    else from = middle;
  }
  return to;
}
