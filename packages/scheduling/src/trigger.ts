import { type CronSchedule, DAY, HOUR, MINUTE, SECOND } from 'nestjs-async/internal/cron';

// When a schedule is due. These are pure functions of the instants that they are given.

export type Trigger =
  | { readonly kind: 'cron'; readonly schedule: CronSchedule }
  | { readonly kind: 'fixedRate'; readonly period: number; readonly initialDelay: number }
  | { readonly kind: 'fixedDelay'; readonly period: number; readonly initialDelay: number }
  | { readonly kind: 'once'; readonly initialDelay: number };

/** Cron ticks are counted one by one, and a clock can jump by years. */
const COUNT_LIMIT = 10_000;

export function firstTick(trigger: Trigger, now: number): number | undefined {
  return trigger.kind === 'cron' ? trigger.schedule.next(now) : now + trigger.initialDelay;
}

/** `undefined` if there is none, or if it depends on when the run ends. */
export function tickAfter(trigger: Trigger, tick: number): number | undefined {
  if (trigger.kind === 'cron') return trigger.schedule.next(tick);
  return trigger.kind === 'fixedRate' ? tick + trigger.period : undefined;
}

/** The last of the ticks from `due` to `now`. */
export function latestTick(trigger: Trigger, due: number, now: number): number {
  if (trigger.kind === 'cron') return trigger.schedule.latest(now, due) ?? due;
  return trigger.kind === 'fixedRate' ? now - ((now - due) % trigger.period) : due;
}

/** How many ticks there are from `due` up to, but without, `latest`. */
export function ticksBefore(trigger: Trigger, due: number, latest: number): number {
  if (trigger.kind === 'fixedRate') return (latest - due) / trigger.period;
  let count = 0;
  for (let tick = due; tick < latest && count < COUNT_LIMIT; count++) {
    tick = tickAfter(trigger, tick) ?? Infinity;
  }
  return count;
}

/** When the schedule is due, given that its timer has run out and the clock is still short of `due`. */
export function dueAfterSetback(trigger: Trigger, due: number, now: number): number | undefined {
  // The interval has passed in real time. Timers are also early by a millisecond now and then.
  if (trigger.kind !== 'cron') return due - now > SECOND ? now : due;
  // A small correction repeats no tick. After a large one, waiting would silence the schedule.
  const { schedule } = trigger;
  const tolerance = schedule.pattern.matchesEveryHour ? MINUTE : DAY;
  return (schedule.next(now + tolerance) ?? due) < due ? schedule.next(now) : due;
}

export function describeTrigger(trigger: Trigger): string {
  switch (trigger.kind) {
    case 'cron':
      return `cron ${trigger.schedule.pattern.expression} (${trigger.schedule.zone.name})`;
    case 'fixedRate':
      return `every ${describeSpan(trigger.period)}`;
    case 'fixedDelay':
      return `every ${describeSpan(trigger.period)} after a run ends`;
    case 'once':
      return `once, after ${describeSpan(trigger.initialDelay)}`;
  }
}

/** Such as `'1 h 30 min'`. */
function describeSpan(millis: number): string {
  const parts: string[] = [];
  for (const [unit, size] of Object.entries({ d: DAY, h: HOUR, min: MINUTE, s: SECOND, ms: 1 })) {
    if (millis >= size) parts.push(`${Math.floor(millis / size)} ${unit}`);
    millis %= size;
  }
  return parts.join(' ') || '0 s';
}
