import type { Queryable } from 'nestjs-async/internal/sql';
import type { Zone } from './date-text.js';

const UTC: Zone = { utcOffset: () => 0 };

/** A zone may be at UTC for half of the year. */
const SAMPLES = [new Date('2026-01-01T12:00Z'), new Date('2026-07-01T12:00Z')];

/**
 * An ORM that leaves a Date to pg writes local time, unless `pg.defaults.parseInputDatesAsUTC` is
 * set. We cannot see the application's copy of pg, so we send a Date and look at what arrives.
 *
 * @returns the zone in which Dates are really written, if it is not `assumed`
 */
export async function correctedZone(sql: Queryable, assumed: Zone): Promise<Zone | undefined> {
  const sample = SAMPLES.find((date) => date.getTimezoneOffset() !== 0);
  if (!sample || assumed.utcOffset(sample) !== -sample.getTimezoneOffset()) return undefined;
  const { rows } = await sql.query<{ time: string }>(
    `SELECT to_char($1::timestamp, 'HH24:MI') AS time`,
    [sample],
  );
  return rows[0]!.time === '12:00' ? UTC : undefined;
}
