import { type CronSchedule, MINUTE, SECOND } from 'nestjs-async/internal/cron';
import type { Trigger } from '../job/trigger.js';
import type { LockState } from './lock-store.js';

export interface Verdict {
  /** The tick to store with the claim. `undefined` refuses the claim. */
  readonly record?: number;
  /** The tick is refused although no node has claimed it: an earlier run holds the lease. */
  readonly isMissed?: boolean;
  /** Stores the record, and runs nothing. */
  readonly isBookkeeping?: boolean;
  /** The instant that the run stands for, if the rule has chosen it. */
  readonly scheduledFor?: number;
  /** Milliseconds until it is worth asking again, such as the next tick of an interval job. */
  readonly nextIn?: number;
}

/** Decides from a job's stored state whether this node may run it. The same for every store. */
export type ClaimRule = (state: LockState) => Verdict;

/** A tick this far ahead of the store's clock comes from a node whose clock is broken. */
const SKEW_LIMIT = 5 * MINUTE;

const isHeld = ({ leaseEnd, now }: LockState): boolean => leaseEnd > now;

/** For `runNow`, which uses up no tick. */
export const anyTime: ClaimRule = (state) => (isHeld(state) ? {} : { record: state.tick });

/** What this node knows of the job. */
interface NodeHistory {
  /** Milliseconds since it began to schedule the job. */
  readonly uptime: number;
  readonly lastTick: number | undefined;
}

export function ruleFor(trigger: Trigger, tick: number, node: NodeHistory): ClaimRule {
  switch (trigger.kind) {
    case 'cron':
      return (state) => {
        if (isClaimed(tick, state)) return {};
        if (isHeld(state)) return { isMissed: true };
        const isOurs = state.tick === node.lastTick;
        const record = isOurs ? tick : (overtakenTick(trigger.schedule, tick, state) ?? tick);
        return { record, scheduledFor: record };
      };
    case 'fixedRate':
      return (state) => onGrid(trigger.period, state);
    case 'fixedDelay':
      return (state) => afterRest(trigger.period, state);
    case 'once':
      return (state) => (state.leaseEnd >= state.now - node.uptime ? {} : { record: state.now });
  }
}

/** Claims the latest tick up to `until` that no node has claimed. */
export function catchUpRule(schedule: CronSchedule, until: number): ClaimRule {
  return (state) => {
    // A new job has missed nothing. Its record shows from when on ticks count as missed.
    if (state.token === 0) return { record: 0, isBookkeeping: true };
    const tick = schedule.latest(until, state.tick || state.leaseEnd);
    if (tick === undefined) return {};
    return isHeld(state)
      ? { nextIn: state.leaseEnd - state.now }
      : { record: tick, scheduledFor: tick };
  };
}

function isClaimed(tick: number, state: LockState): boolean {
  // One claim from the far future must not silence the job for the nodes whose clocks are right.
  const limit = state.now + SKEW_LIMIT;
  return tick <= state.tick && !(state.tick > limit && tick <= limit);
}

/**
 * A node whose clock is ahead may join one that is several ticks behind. Its claim would shut out
 * the ticks in between, which nobody has missed, so it runs those first.
 */
function overtakenTick(schedule: CronSchedule, tick: number, state: LockState): number | undefined {
  const next = schedule.next(state.tick) ?? tick;
  // The token is the store's time at the last claim, when that node's clock showed its tick.
  const theirNow = state.tick + (state.now - state.token);
  const isStillTheirs = theirNow < next + SECOND / 2;
  return next < tick && tick - next <= MINUTE && isStillTheirs ? next : undefined;
}

/** Taken from the clock, a token goes on growing even if the store loses its data. */
export function nextToken(state: LockState, record: number): number {
  const isSameTick = state.token > 0 && record === state.tick;
  return Math.max(state.token + 1, isSameTick ? 0 : state.now);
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

function afterRest(period: number, state: LockState): Verdict {
  if (isHeld(state)) return { nextIn: period };
  const rest = state.token === 0 ? 0 : state.leaseEnd + period - state.now;
  return rest > 0 ? { nextIn: rest } : { record: state.now };
}
