import { MINUTE, parseSchedule, SECOND, type CronSchedule } from 'nestjs-async/internal/cron';
import type { Trigger } from '../trigger.js';
import type { LockState } from './lock-store.js';

export interface Verdict {
  /** The tick to store as claimed. With `undefined`, nothing is stored and nothing runs. */
  readonly record?: number;
  /** The trigger to store with it. */
  readonly trigger?: string;
  /** Stores the record, and runs nothing. */
  readonly isRecordOnly?: boolean;
  /** The tick is refused although no node has claimed it: an earlier run holds the lease. */
  readonly isMissed?: boolean;
  /** A single run is refused because it has taken place. */
  readonly isDone?: boolean;
  /** The instant that the run stands for, if the rule has chosen it. */
  readonly scheduledFor?: number;
  /** Milliseconds until it is worth asking again, such as the next tick of an interval. */
  readonly nextIn?: number;
}

/** Decides from the stored state whether this node may run a tick. The same for every store. */
export type TickRule = (state: LockState) => Verdict;

/** What this node knows of the schedule. */
export interface NodeHistory {
  /** When the application asked for this trigger. `undefined` if it has been there since boot. */
  readonly requestedAt: number | undefined;
  readonly lastTick: number | undefined;
}

/** A tick this far ahead of the store's clock comes from a node whose clock is broken. */
const SKEW_LIMIT = 5 * MINUTE;

/** How soon an interval or a single run that is kept waiting looks again. */
const RECHECK_MILLIS = 10 * SECOND;

const isHeld = ({ leaseEnd, now }: LockState): boolean => leaseEnd > now;

/** For `runNow`, which uses up no tick and ignores a pause. */
export const anyTime: TickRule = (state) => (isHeld(state) ? {} : { record: state.tick });

export function ruleFor(trigger: Trigger, tick: number, node: NodeHistory): TickRule {
  if (trigger.kind === 'cron') {
    const { schedule } = trigger;
    return (state) => ({ ...atTick(schedule, tick, node, state), trigger: storedForm(schedule) });
  }
  const period = trigger.kind === 'once' ? Infinity : trigger.period;
  const decide = (state: LockState): Verdict => {
    if (state.paused) return { nextIn: Math.min(period, RECHECK_MILLIS) };
    if (trigger.kind === 'once') return once(node, state);
    return trigger.kind === 'fixedRate' ? onGrid(period, state) : afterDelay(period, state);
  };
  return (state) => ({ ...decide(state), trigger: trigger.kind });
}

/** Claims the latest tick up to `until` that was scheduled, and that no node has claimed. */
export function catchUpRule(schedule: CronSchedule, until: number): TickRule {
  const trigger = storedForm(schedule);
  return (state) => {
    // A new schedule has missed nothing. Its record shows from when on ticks count as missed.
    if (state.token === 0) return { record: 0, trigger, isRecordOnly: true };
    const tick = schedule.latest(until, state.tick || state.leaseEnd);
    if (tick === undefined && state.trigger === trigger) return {};
    if (isHeld(state)) return { nextIn: state.leaseEnd - state.now };
    if (tick === undefined) return { record: state.tick, trigger, isRecordOnly: true };
    // A tick that must not run is recorded all the same, or the next boot would take it for missed.
    const isRecordOnly = state.paused || !wasScheduled(tick, schedule, state);
    return { record: tick, scheduledFor: tick, trigger, isRecordOnly };
  };
}

/** Taken from the clock, a token goes on growing even if the store loses its data. */
export function nextToken(state: LockState, record: number): number {
  const isSameTick = state.token > 0 && record === state.tick;
  return Math.max(state.token + 1, isSameTick ? 0 : state.now);
}

/** This is part of the stored format. */
function storedForm({ zone, pattern }: CronSchedule): string {
  return `cron ${zone.name} ${pattern.expression}`;
}

/** Whether the trigger that was in force at the time had this tick. A deploy may have changed it. */
function wasScheduled(tick: number, schedule: CronSchedule, state: LockState): boolean {
  // Version 1 stored no trigger. If its last tick fits ours, the trigger is taken to be the same.
  if (!state.trigger) return state.tick === 0 || schedule.next(state.tick - 1) === state.tick;
  const [, zone, expression] = /^cron (\S+) (.*)$/s.exec(state.trigger) ?? [];
  try {
    return parseSchedule(expression, zone, 'The stored trigger').next(tick - 1) === tick;
  } catch {
    // It was an interval, or '-'.
    return false;
  }
}

function atTick(
  schedule: CronSchedule,
  tick: number,
  node: NodeHistory,
  state: LockState,
): Verdict {
  // One claim from the far future must not silence the nodes whose clocks are right.
  const limit = state.now + SKEW_LIMIT;
  if (tick <= state.tick && !(state.tick > limit && tick <= limit)) return {};
  if (isHeld(state)) return { isMissed: !state.paused };
  // The ticks of a pause are recorded, so that `catchUp` does not make up for them.
  if (state.paused) return { record: tick, isRecordOnly: true };
  const isOurs = state.tick === node.lastTick;
  const record = isOurs ? tick : (overtakenTick(schedule, tick, state) ?? tick);
  return { record, scheduledFor: record };
}

/**
 * A node whose clock is ahead may join one that is several ticks behind. Its claim would shut out
 * the ticks in between, which nobody has missed, so it runs those first.
 */
function overtakenTick(schedule: CronSchedule, tick: number, state: LockState): number | undefined {
  const next = schedule.next(state.tick) ?? tick;
  // An estimate of the last claimer's clock: its tick, plus the time since its claim. The token is
  // the store's time of that claim.
  const theirNow = state.tick + (state.now - state.token);
  const isStillTheirs = theirNow < next + SECOND / 2;
  return next < tick && tick - next <= MINUTE && isStillTheirs ? next : undefined;
}

/** The cluster has one grid, on the store's clock. Every node sets its timer by the answer. */
function onGrid(period: number, state: LockState): Verdict {
  const { now } = state;
  const due = state.tick > now + SKEW_LIMIT ? now : state.tick + period;
  if (now < due) return { nextIn: due - now };
  if (isHeld(state)) return { isMissed: true, nextIn: period - ((now - due) % period) };
  // After an outage, the old grid could put the next run right behind this one.
  const record = now - due < period / 2 ? due : now;
  return { record, nextIn: record + period - now };
}

function afterDelay(period: number, state: LockState): Verdict {
  if (isHeld(state)) return { nextIn: period };
  const left = state.token === 0 ? 0 : state.leaseEnd + period - state.now;
  return left > 0 ? { nextIn: left } : { record: state.now };
}

/** Every node repeats what it declares at boot. A later `add` or `reschedule` asks for a new run. */
function once({ requestedAt }: NodeHistory, state: LockState): Verdict {
  const since = requestedAt === undefined ? 1 : state.now - (Date.now() - requestedAt);
  if (state.tick >= since && (state.trigger ?? 'once') === 'once') return { isDone: true };
  return isHeld(state) ? { nextIn: SECOND } : { record: state.now };
}
