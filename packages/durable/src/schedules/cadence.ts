import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, parsePositiveDuration, readOptions } from 'nestjs-async/internal';
import { parseSchedule, SECOND, type CronSchedule } from 'nestjs-async/internal/cron';
import { withinACentury } from '../durable-options.js';
import type { Cadence } from 'nestjs-async/internal/engine';

const SHORTEST_INTERVAL = SECOND / 10;

const asGiven = (value: unknown): unknown => value;

export function parseCadence(given: unknown, label: string): Cadence {
  const parsers = { cron: asGiven, zone: asGiven, every: parsePositiveDuration };
  const { cron, zone, every } = readOptions(given, parsers, label);
  if (every === undefined) {
    const schedule = parseSchedule(cron, zone, label);
    return { cron: schedule.pattern.expression, zone: schedule.zone.name };
  }
  if (cron !== undefined || zone !== undefined) {
    throw new AsyncConfigurationError(`${label} has every, and cron or zone. Keep one of the two.`);
  }
  if (every >= SHORTEST_INTERVAL) return { every: Math.round(withinACentury(every)) };
  throw invalidOption(`${label}.every`, `at least ${SHORTEST_INTERVAL} ms`, every);
}

function cronOf({ cron, zone }: { cron: string; zone: string }): CronSchedule {
  return parseSchedule(cron, zone, 'A stored schedule');
}

/** The first tick after `now`. An interval keeps in step with `tick`, which is one of its ticks. */
export function nextTick(cadence: Cadence, tick: number, now: number): number {
  if ('every' in cadence) return latestTick(cadence, tick, now) + cadence.every;
  // A cron expression with no future date is put off for a century.
  return cronOf(cadence).next(now) ?? now + withinACentury(Infinity);
}

/** The last tick from `tick` to `now`. */
export function latestTick(cadence: Cadence, tick: number, now: number): number {
  if ('every' in cadence) return tick + Math.floor((now - tick) / cadence.every) * cadence.every;
  return cronOf(cadence).latest(now, tick) ?? tick;
}
