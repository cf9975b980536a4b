import type { Timer } from 'nestjs-async/internal';
import { SECOND } from 'nestjs-async/internal/cron';
import { ScheduleLock } from '../lock/schedule-lock.js';
import { catchUpRule, ruleFor } from '../lock/tick-rules.js';
import { describeTrigger, dueAfterSetback, firstTick, latestTick } from '../trigger.js';
import { tickAfter, ticksBefore, type Trigger } from '../trigger.js';
import { setAlarm } from './alarm.js';
import type { JobInfo, JobState } from './schedule-info.js';
import type { ScheduleSettings } from './schedule-settings.js';
import type { ScheduleWork } from './schedule-work.js';
import { TickRunner, type ScheduleServices } from './tick-runner.js';

/** One schedule's timer loop. The trigger says when a tick is due, and the runner runs it. */
export class Schedule {
  readonly runner: TickRunner;
  readonly lock: ScheduleLock | undefined;
  #settings: ScheduleSettings;
  #isStarted = false;
  #isPaused: boolean;
  /** Whether the trigger's first tick has been planned. */
  #hasBegun = false;
  /** It is kept through a pause, so that the schedule resumes on its grid. */
  #due: number | undefined;
  #alarm: Timer | undefined;
  #catchUpAlarm: Timer | undefined;
  #missed = 0;
  #hasWarnedOfOverlap = false;

  constructor(
    readonly name: string,
    /** Names the schedule, with its method, in an error. */
    readonly owner: string,
    settings: ScheduleSettings,
    work: ScheduleWork,
    private readonly services: ScheduleServices,
    /** When `add` or `reschedule` asked for the trigger, if that was after boot. */
    private requestedAt: number | undefined,
  ) {
    this.#settings = settings;
    this.#isPaused = settings.options.enabled === false;
    const { locks, runtime, log } = services;
    if (locks && settings.isLocked) {
      this.lock = new ScheduleLock(name, !settings.options.overlap, locks, runtime, log);
    }
    this.runner = new TickRunner(name, settings.options, work, this.lock, services, (hasRun) =>
      this.#onTickEnd(hasRun),
    );
  }

  get settings(): ScheduleSettings {
    return this.#settings;
  }

  info(isModuleEnabled: boolean): JobInfo {
    const pausedInCluster = this.lock?.isPaused ?? false;
    return {
      name: this.name,
      trigger: describeTrigger(this.#trigger),
      state: isModuleEnabled ? this.#state : 'disabled',
      running: this.runner.isRunning,
      locked: this.#settings.isLocked,
      canPauseInCluster: this.lock?.canPause ?? false,
      pausedInCluster,
      lockFailure: this.lock?.failure,
      lastRun: this.runner.lastRun,
      nextRun: this.#alarm && !pausedInCluster ? new Date(this.#due!) : undefined,
      missed: this.#missed,
    };
  }

  start(): void {
    this.#isStarted = true;
    if (this.lock?.canPause) void this.lock.refresh();
    this.#proceed();
  }

  stop(): void {
    this.#isStarted = false;
    this.#plan(this.#due);
  }

  pause(): void {
    this.#isPaused = true;
    this.#plan(this.#due);
  }

  resume(): void {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    this.#proceed();
  }

  /** Only the trigger of `settings` may differ. */
  reschedule(settings: ScheduleSettings): void {
    this.#settings = settings;
    this.#hasBegun = false;
    this.#due = undefined;
    if (this.#isStarted) this.requestedAt = Date.now();
    this.#proceed({ mayCatchUp: false });
  }

  /** A cron tick is an instant on the clock. An interval is elapsed time, which timers do count. */
  onClockJump(): void {
    if (this.#alarm && this.#trigger.kind === 'cron') this.#ring();
  }

  get #trigger(): Trigger {
    return this.#settings.trigger;
  }

  get #isActive(): boolean {
    return this.#isStarted && !this.#isPaused && !this.services.runtime.lifecycle.isShuttingDown;
  }

  get #state(): JobState {
    const trigger = this.#trigger;
    if (trigger.kind === 'cron' && trigger.schedule.pattern.isDisabled) return 'disabled';
    const isSpent = this.#hasBegun && this.#due === undefined;
    if (trigger.kind === 'once' && isSpent && !this.runner.isBusy) return 'finished';
    return this.#isPaused || this.lock?.isPaused ? 'paused' : 'scheduled';
  }

  #proceed({ mayCatchUp = true } = {}): void {
    if (!this.#isActive) return;
    const trigger = this.#trigger;
    const now = Date.now();
    if (!this.#hasBegun) {
      this.#hasBegun = true;
      this.#plan(firstTick(trigger, now));
      if (mayCatchUp) this.#catchUp(now);
    } else if (this.#due !== undefined && this.#due < now) {
      // The ticks of a pause are dropped. A delay that ran out during it is simply over.
      this.#plan(tickAfter(trigger, latestTick(trigger, this.#due, now)) ?? now);
    } else {
      this.#plan(this.#due);
    }
  }

  #catchUp(now: number, { mayRetry = true } = {}): void {
    const { trigger, options, isLocked } = this.#settings;
    if (trigger.kind !== 'cron' || !options.catchUp || !isLocked || this.runner.isBlocked) return;
    void this.runner.runTick({
      scheduledFor: now,
      rule: catchUpRule(trigger.schedule, now),
      isWantedAt: this.#wantedUntil(trigger, this.#due),
      // After a quick restart, the lease of the node that died is still running. If the lock is
      // still held after that, a live node is running it, so there is nothing to catch up on.
      onNextIn: (millis) => {
        if (!mayRetry || !this.#isActive) return;
        const retry = (): void => this.#catchUp(Date.now(), { mayRetry: false });
        this.#catchUpAlarm = setAlarm(Date.now() + millis + SECOND, retry);
      },
    });
  }

  #plan(due: number | undefined): void {
    this.#alarm?.cancel();
    if (!this.#isActive) this.#catchUpAlarm?.cancel();
    this.#due = due;
    this.#alarm =
      due !== undefined && this.#isActive ? setAlarm(due, () => this.#ring()) : undefined;
  }

  #ring(): void {
    const trigger = this.#trigger;
    const now = Date.now();
    const due = now < this.#due! ? dueAfterSetback(trigger, this.#due!, now) : this.#due;
    if (due === undefined || due > now || !this.#isActive) return this.#plan(due);

    const tick = latestTick(trigger, due, now);
    this.#plan(tickAfter(trigger, tick));
    if (tick > due) {
      const count = ticksBefore(trigger, due, tick);
      const cause = 'the process stalled or the clock jumped';
      this.services.log.warn(cause, `${this.name} missed ${count} tick(s): ${cause}.`);
      this.#countMissed(count);
    }
    if (this.runner.isBlocked) return this.#skip(now);
    void this.#run(trigger, tick);
  }

  /** The cluster may hand out an earlier tick. Then those up to `until` follow it. */
  async #run(trigger: Trigger, tick: number, until = tick): Promise<void> {
    const lastTick = this.runner.lastRun?.scheduledFor.getTime();
    const nextDue =
      trigger.kind === 'fixedDelay' ? Date.now() + trigger.period : tickAfter(trigger, until);
    const result = await this.runner.runTick({
      scheduledFor: tick,
      rule: ruleFor(trigger, tick, { requestedAt: this.requestedAt, lastTick }),
      isWantedAt: this.#wantedUntil(trigger, nextDue),
      onNextIn: (millis) => {
        if (trigger === this.#trigger) this.#plan(Date.now() + millis);
      },
    });
    if (result?.isMissed) return this.#missWhile('is locked by another node, which may have died');
    if (result?.isDone) {
      this.services.log.warn(
        'done',
        `${this.name} is skipped: the cluster has had its single run.`,
      );
    }
    this.#hasWarnedOfOverlap = false;
    const ran = result?.scheduledFor;
    if (ran === undefined || ran >= until) return;
    if (this.runner.isBlocked) await this.services.activeRuns.ended(this.name);
    if (!this.#isActive || trigger !== this.#trigger) return;
    await this.#run(trigger, tickAfter(trigger, ran)!, until);
  }

  /** A tick that the lock store holds up may run late, but not once the next one is due. */
  #wantedUntil(trigger: Trigger, nextDue = Infinity): (instant: number) => boolean {
    return (instant) => instant < nextDue && this.#isActive && trigger === this.#trigger;
  }

  #skip(now: number): void {
    const trigger = this.#trigger;
    if (trigger.kind === 'fixedDelay') return this.#plan(now + trigger.period);
    this.#missWhile('is still running');
  }

  #missWhile(obstacle: string): void {
    if (!this.#hasWarnedOfOverlap) {
      const message = `${this.name} ${obstacle}. Its ticks are missed until that run ends.`;
      this.services.log.warn(obstacle, message);
    }
    this.#hasWarnedOfOverlap = true;
    this.#countMissed(1);
  }

  #countMissed(count: number): void {
    this.#missed += count;
    const { events } = this.services.runtime;
    if (events.isObserved) events.publish({ type: 'schedule.missed', job: this.name, count });
  }

  #onTickEnd(hasRun: boolean): void {
    const trigger = this.#trigger;
    if (trigger.kind !== 'fixedDelay' || !this.#hasBegun) return;
    // If the lock was refused, the store has already said when to ask again.
    if (hasRun || this.#due === undefined) this.#plan(Date.now() + trigger.period);
  }
}
